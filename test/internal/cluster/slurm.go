//go:build linux

package cluster

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// SlurmPrograms are what [StartSlurm] and its users run.
var SlurmPrograms = []string{"munged", "slurmctld", "slurmd", "salloc", "sbatch", "scancel", "scontrol", "sinfo", "squeue", "srun", "setpriv"}

// Each node has two CPUs and two GPUs, for which
// any device file will do. Jobs start without the usual pauses.
const slurmConfig = `ClusterName=test
SlurmctldHost=@CONTROLLER@
SlurmUser=root
AuthInfo=socket=@DIR@/munge.socket
StateSaveLocation=@DIR@/state
SlurmdSpoolDir=@DIR@/spool-%n
SlurmctldPidFile=@DIR@/slurmctld.pid
SlurmdPidFile=@DIR@/%n.pid
SlurmctldLogFile=@DIR@/slurmctld.log
SlurmdLogFile=@DIR@/%n.log
MailProg=/bin/true
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
GresTypes=gpu
SlurmdParameters=config_overrides
SchedulerParameters=bf_interval=1,batch_sched_delay=0,sched_min_interval=0,sched_interval=1
ReturnToService=2
@SETTINGS@
NodeName=@NODES@ CPUs=2 Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES State=UP
`

// A Slurm is a running Slurm. Its commands work on its nodes, with Variable in
// their environment. From the head they would find the firewall in their way.
type Slurm struct {
	Variable string

	dir   string
	hosts []*Host
}

// StartSlurm makes hosts the nodes of a Slurm cluster, with the controller on
// the first, and returns once they are idle. Settings are further lines of slurm.conf.
func StartSlurm(hosts []*Host, settings ...string) (*Slurm, error) {
	dir := root + "/slurm-" + hosts[0].Name
	if !slices.ContainsFunc(settings, func(s string) bool { return strings.HasPrefix(s, "ProctrackType=") }) {
		settings = append(settings, "ProctrackType=proctrack/linuxproc") // which needs no cgroups
	}
	s := &Slurm{Variable: "SLURM_CONF=" + dir + "/slurm.conf", dir: dir, hosts: hosts}
	var names []string
	for _, h := range hosts {
		names = append(names, h.Name)
	}
	config := strings.NewReplacer(
		"@DIR@", dir, "@CONTROLLER@", names[0], "@NODES@", strings.Join(names, ","), "@SETTINGS@", strings.Join(settings, "\n"),
	).Replace(slurmConfig)
	err := errors.Join(
		os.MkdirAll(dir+"/state", 0o755),
		os.WriteFile(dir+"/slurm.conf", []byte(config), 0o644),
		os.WriteFile(dir+"/gres.conf", []byte("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n"), 0o644),
		// Slurmd insists on a cgroup plugin. This one does nothing until it is used.
		os.WriteFile(dir+"/cgroup.conf", []byte("CgroupPlugin=cgroup/v1\n"), 0o644),
		os.WriteFile(dir+"/munge.key", []byte(rand.Text()+rand.Text()), 0o600),
	)
	if err != nil {
		return nil, err
	}

	// One munged does for all, since they share its socket. Each of these
	// programs returns once it is in the background.
	starts := []*exec.Cmd{
		hosts[0].Command(program("munged"), "--force", "--socket="+dir+"/munge.socket", "--key-file="+dir+"/munge.key",
			"--pid-file="+dir+"/munge.pid", "--log-file="+dir+"/munge.log", "--seed-file="+dir+"/munge.seed"),
		hosts[0].Command(program("slurmctld"), "-c"),
	}
	for _, h := range hosts {
		starts = append(starts, h.Command(program("slurmd")))
	}
	for _, cmd := range starts {
		if out, err := s.run(cmd); err != nil {
			return nil, fmt.Errorf("%v: %w\n%s%s", cmd, err, out, s.Logs())
		}
	}
	return s, s.AwaitIdle()
}

// AwaitIdle returns once all nodes are idle, so that the next job gets the first ones.
func (s *Slurm) AwaitIdle() error {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		out, _ := s.run(s.hosts[0].Command("sinfo", "--noheader", "--Node", "--format=%T")) // fails until the controller is up
		if out == strings.Repeat("idle\n", len(s.hosts)) {
			return nil
		}
	}
	return fmt.Errorf("gave up waiting for Slurm's nodes\n%s", s.Logs())
}

func (s *Slurm) run(cmd *exec.Cmd) (string, error) {
	cmd.Env = []string{s.Variable, "PATH=/usr/bin:/bin"}
	out, err := cmd.CombinedOutput()
	return string(out), err
}

// Control runs scontrol as root.
func (s *Slurm) Control(args ...string) error {
	if out, err := s.run(s.hosts[0].Command("scontrol", args...)); err != nil {
		return fmt.Errorf("scontrol %q: %w: %s", args, err, out)
	}
	return nil
}

// Logs returns all that Slurm's servers have logged.
func (s *Slurm) Logs() string {
	var b strings.Builder
	files, _ := filepath.Glob(s.dir + "/*.log")
	for _, file := range files {
		if filepath.Base(file) == "munge.log" { // it complains of each message that goes to two nodes
			continue
		}
		text, _ := os.ReadFile(file)
		fmt.Fprintf(&b, "%s:\n%s", filepath.Base(file), text)
	}
	return b.String()
}
