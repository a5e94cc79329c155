//go:build linux

package test

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/test/internal/cluster"
	"github.com/golaunch/golaunch/test/internal/proc"
	"github.com/golaunch/golaunch/test/internal/tools"
)

// A slurm is a real Slurm on two hosts that have no sshd.
type slurm struct {
	*cluster.Slurm
	first, second *cluster.Host
}

// The subtests take turns, since each job fills the nodes.
func TestSlurm(t *testing.T) {
	t.Parallel()
	for _, name := range cluster.SlurmPrograms {
		testenv.Program(t, name)
	}
	s := slurm{first: newHost(t), second: newHost(t)}
	check(t, s.first.StopSSH())
	check(t, s.second.StopSSH())
	var err error
	s.Slurm, err = cluster.StartSlurm([]*cluster.Host{s.first, s.second})
	check(t, err)

	t.Run("BatchJobNeedsNoFlagsAndNoSSH", s.batchJobNeedsNoFlags)
	t.Run("ScancelLeavesNothing", s.scancelLeavesNothing)
	t.Run("ScancelLetsRanksSaveTheirWork", s.scancelLetsRanksSave)
	t.Run("DaemonHasAllOfTheJobsCPUsAndGPUs", s.daemonHasAllResources)
	t.Run("BytesPassUnchanged", s.bytesPassUnchanged)
	t.Run("RefusalOfSrunIsReported", s.refusalIsReported)
	if t.Failed() {
		t.Log(s.Logs())
	}
}

// command prepares one of Slurm's commands, to run on the first node. The job's
// directory has golaunch, and is on its PATH.
func (s slurm) command(t *testing.T, args ...string) *job {
	t.Helper()
	j := golaunch(t)
	// A process copies it, so that no child forked meanwhile holds the file open.
	check(t, tools.Run(exec.Command("install", j.Path, j.path("golaunch"))))

	id := strconv.Itoa(int(j.SysProcAttr.Credential.Uid))
	become := []string{"--reuid", id, "--regid", id, "--clear-groups", "env", "--chdir", j.Dir}
	enter := s.first.Command("setpriv", append(become, args...)...)
	j.Path, j.Args, j.SysProcAttr.Credential = enter.Path, enter.Args, nil
	return j.setenv(s.Variable, "PATH="+j.Dir+":"+binDir()+":/usr/bin:/bin")
}

// salloc prepares a script to run in an allocation of both nodes.
func (s slurm) salloc(t *testing.T, flags, text string) *job {
	t.Helper()
	return s.command(t, with("salloc --quiet --nodes=2 "+flags, script(text))...)
}

// sbatch submits a script, and returns the id of its Slurm job. The script's
// output goes to the file "out", and its exit status to "status".
func (s slurm) sbatch(t *testing.T, prepare func(*job), text string) (*job, string) {
	t.Helper()
	j := s.command(t, with("sbatch --parsable --nodes=2 --ntasks-per-node=2 --output=out", []string{"job.sh"})...)
	j.write("job.sh", "#!/bin/sh\n"+text+"\necho $? >ending; mv ending status\n")
	prepare(j)
	j.start().until("the job's id", func() bool { return strings.HasSuffix(j.stdout.String(), "\n") })
	return j, strings.TrimSpace(j.stdout.String())
}

func slurmFile(j *job, name string) string {
	text, _ := os.ReadFile(j.path(name)) // absent until the job has started
	return string(text)
}

func (s slurm) batchJobNeedsNoFlags(t *testing.T) {
	for _, lib := range oneOfEachFamily {
		t.Run(lib.name, func(t *testing.T) {
			needFiles(t, lib.Header, lib.File)
			spinning.Lock()
			defer spinning.Unlock()
			j, _ := s.sbatch(t, func(j *job) { check(t, os.Symlink(lib.program(t, "allreduce"), j.path("a.out"))) }, "golaunch ./a.out")
			j.eventually("the batch job to end", func() bool { return j.has("status") })
			var want []string
			for rank := range 4 {
				want = append(want, fmt.Sprintf("rank %d of 4: sum 10, 2 on this host\n", rank))
			}
			if out := slurmFile(j, "out"); slurmFile(j, "status") != "0\n" || !slices.Equal(slices.Sorted(strings.Lines(out)), want) {
				j.fatalf("status %q, and output:\n%s", slurmFile(j, "status"), out)
			}
			j.succeeds()
		})
	}
}

func (s slurm) scancelLeavesNothing(t *testing.T) {
	j, id := s.sbatch(t, func(*job) {}, `golaunch sh -c '(setsid sleep 3600 &); echo ready; `+forever+`'`)
	j.eventually("the ranks to start", func() bool { return strings.Count(slurmFile(j, "out"), "ready") == 4 })
	s.command(t, "squeue", "--noheader", "--steps", "--name=job.sh", "--format=%j %N").succeeds().
		prints("batch "+s.first.Name, "golaunch "+s.second.Name)
	s.command(t, "scancel", id).succeeds()
	j.succeeds() // the daemons under srun have the job's environment too
	j.eventually("Slurm's own processes to end", func() bool {
		return !slices.ContainsFunc(append(s.first.Processes(), s.second.Processes()...), func(p proc.Process) bool {
			return strings.Contains(strings.Join(p.Args(), " "), "slurmstepd")
		})
	})
	for _, h := range []*cluster.Host{s.first, s.second} {
		for _, dir := range []string{"/tmp", "/dev/shm"} {
			if left, _ := os.ReadDir(h.Path(dir)); len(left) > 0 {
				t.Errorf("%s has %v in %s", h.Name, left, dir)
			}
		}
	}
}

// Slurm sends SIGTERM to every process of the job, the daemons included.
func (s slurm) scancelLetsRanksSave(t *testing.T) {
	const rank = `trap 'trap "" TERM; sleep 1; : >saved$GOLAUNCH_RANK; exit' TERM; echo ready; while :; do sleep 0.1; done`
	j, id := s.sbatch(t, func(j *job) { j.write("rank.sh", rank) }, "golaunch sh rank.sh")
	j.eventually("the ranks to start", func() bool { return strings.Count(slurmFile(j, "out"), "ready") == 4 })
	s.command(t, "scancel", id).succeeds()
	j.succeeds()
	for rank := range 4 {
		if !j.has(fmt.Sprint("saved", rank)) {
			t.Errorf("rank %d had no time to save its work; output:\n%s", rank, slurmFile(j, "out"))
		}
	}
}

func (s slurm) daemonHasAllResources(t *testing.T) {
	// Left to itself, srun gives the daemon one task's share, or asks one node for the whole job's.
	for _, gpus := range []string{"--gpus-per-task=1", "--gpus=4", "--gres=gpu:2"} {
		want := fmt.Sprintf("%d CPUs, GPUs 0,1", min(2, runtime.NumCPU()))
		s.salloc(t, "--ntasks-per-node=2 --cpus-per-task=1 "+gpus,
			`SRUN_CPUS_PER_TASK=1 SLURM_LABELIO=1 golaunch sh -c '[ $GOLAUNCH_RANK -lt 2 ] || echo $(nproc) CPUs, GPUs $CUDA_VISIBLE_DEVICES'`).
			succeeds().prints(want, want)
	}
}

// Srun relays through a terminal, which must not take any byte for a command.
func (s slurm) bytesPassUnchanged(t *testing.T) {
	const size = "3000000"
	built(t)
	data, err := exec.Command(binDir()+"/probe", "random", size).Output()
	check(t, err)
	s.salloc(t, "", "probe random "+size+" | golaunch --stdin 1 cat | sha256sum").
		succeeds().prints(fmt.Sprintf("%x  -", sha256.Sum256(data)))
}

func (s slurm) refusalIsReported(t *testing.T) {
	s.salloc(t, "", "SLURM_JOB_ID=9999 golaunch true").exits(125).
		reports("golaunch: host "+s.second.Name+": ", "srun: error: ", "check that Slurm job 9999 still runs")
}
