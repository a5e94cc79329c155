//go:build linux

package test

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

var sayWhere = script(`echo $GOLAUNCH_RANK $(uname -n)`)

func TestSchedulersVariablesNameTheHosts(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		variables []string
		file      string
	}{
		"PBS":                  {[]string{"PBS_NODEFILE=nodes"}, "node2\nnode1\nnode2\n"},
		"Cobalt":               {[]string{"COBALT_NODEFILE=nodes"}, "node2\nnode1\nnode2\n"},
		"LSF":                  {[]string{"LSB_MCPU_HOSTS=node2 2 node1 1 ", "LSB_HOSTS=node3"}, ""},
		"LSF's list":           {[]string{"LSB_HOSTS=node2 node2 node1"}, ""},
		"LSF's file":           {[]string{"LSB_DJOB_HOSTFILE=nodes"}, "node2\nnode2\nnode1\n"},
		"Grid Engine":          {[]string{"PE_HOSTFILE=nodes"}, "node2 1 a.q@node2 UNDEFINED\nnode1 1 a.q@node1 UNDEFINED\nnode2 1 b.q@node2 0,1\n"},
		"Slurm with no job id": {[]string{"SLURM_JOB_NODELIST=node[2,1]", "SLURM_TASKS_PER_NODE=2,1"}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			needHosts(t)
			golaunch(t, sayWhere...).setenv(c.variables...).write("nodes", c.file).
				succeeds().prints("0 node2", "1 node2", "2 node1")
		})
	}
}

func TestBrokenAllocationIsNamed(t *testing.T) {
	t.Parallel()
	golaunch(t, "true").setenv("PE_HOSTFILE=nodes").write("nodes", "node1 1\nnode2 many\n").
		exits(125).reports(`PE_HOSTFILE="nodes"`, "line 2", `"many"`)
}

func TestSlurmsOwnNodeNeedsNoSrun(t *testing.T) {
	t.Parallel()
	golaunch(t, "/bin/echo", "here").
		setenv("SLURM_JOB_ID=7", "SLURM_JOB_NODELIST=localhost", "SLURM_TASKS_PER_NODE=2", "PATH=/nowhere").
		succeeds().prints("here", "here")
}

func TestSlurmMayKnowTheHeadByAnotherName(t *testing.T) {
	t.Parallel()
	golaunch(t, "-H", "localhost:1,c1:1", "/bin/sh", "-c", "echo $LOCAL_RANK").
		setenv("SLURM_JOB_ID=7", "SLURM_JOB_NODELIST=c[1-2]", "SLURMD_NODENAME=c1", "PATH=/nowhere").
		succeeds().prints("0", "1")
}

func TestMissingSrunIsExplained(t *testing.T) {
	t.Parallel()
	golaunch(t, "/bin/true").setenv("SLURM_JOB_ID=7", "SLURM_JOB_NODELIST=node1", "PATH=/nowhere").
		exits(125).reports("golaunch: host node1: cannot run srun", "--remote-shell ssh")
}

func TestGridEnginesQrshStartsTheDaemons(t *testing.T) {
	t.Parallel()
	needHosts(t)
	j := golaunch(t, "--launcher", "sge", "-H", "node1", "hostname")
	j.write("qrsh", "#!/bin/sh\n[ $1 = -inherit ] && shift && touch "+j.path("used")+" && exec ssh \"$@\"\n")
	check(t, os.Chmod(j.path("qrsh"), 0o755))
	if j.setenv("PATH="+j.Dir+":/usr/bin:/bin", "OMPI_MCA_plm_rsh_agent=ssh", "OMPI_MCA_plm_rsh_args=-Z").succeeds().prints("node1"); !j.has("used") {
		j.fatalf("qrsh was not used")
	}
	golaunch(t, "--launcher", "sge", "--launcher-exec", j.path("qrsh"), "-H", "node1", "hostname").succeeds().prints("node1")
}

func TestSchedulersWarningSparesTheSSHProgram(t *testing.T) {
	t.Parallel()
	needHosts(t)
	j := golaunch(t, with("--remote-shell ./ssh -H node1", script("echo up; probe await go; echo done"))...)
	j.write("ssh", "#!/bin/sh\necho $$ >pid; exec ssh \"$@\"\n").setenv("SGE_JOB_SPOOL_DIR=/spool", "JOB_ID=7")
	check(t, os.Chmod(j.path("ssh"), 0o755))
	j.start().await(1, "up")
	text, err := os.ReadFile(j.path("pid"))
	check(t, err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	check(t, err)
	check(t, unix.Kill(pid, unix.SIGUSR2))
	j.write("go", "").succeeds().prints("up", "done")
}
