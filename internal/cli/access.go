package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/golaunch/golaunch/launcher"
)

// access is how the user wants hosts to be reached.
type access struct {
	launcher    string
	shell, args []string
	byScheduler bool // the outcome
	forSSH      bool // the shell stands in for ssh, and not for a scheduler
}

// podWait is how long hosts get to come up when ssh's options ask for several
// attempts, as Kubeflow's do. Its pods appear in DNS late, which ssh never retries.
const podWait = time.Minute

// setShell takes Open MPI's list of alternatives too, as in "ssh : rsh" or "ssh:rsh".
func (o *Options) setShell(v string) error {
	if o.fromEnv && (o.access.launcher == "slurm" || o.access.launcher == "sge") {
		return nil
	}
	command, err := splitWords(v)
	if err != nil {
		return err
	}
	if len(command) == 1 && strings.Contains(v, ":") && !exists(command[0]) { // a colon in a path or an argument stays
		command = strings.Fields(strings.ReplaceAll(command[0], ":", " : "))
	}
	for i := slices.Index(command, ":"); i > 0; i = slices.Index(command, ":") {
		if _, err := exec.LookPath(command[0]); err == nil {
			command = command[:i]
		} else {
			command = command[i+1:]
		}
	}
	if len(command) == 0 {
		return errors.New("it names no command; give one such as ssh")
	}
	o.access.shell = command
	return nil
}

func (o *Options) setShellArgs(v string) (err error) {
	// Slurm puts this option of srun into Hydra's variables, in every job.
	if v != "--external-launcher" && (!o.fromEnv || o.access.launcher != "sge") {
		o.access.args, err = splitWords(v)
	}
	return err
}

func (o *Options) setLauncher(v string) error {
	if o.fromEnv {
		// Schedulers set these variables themselves, to what is our default.
		// Only a wish for SSH is news, and Open MPI calls that rsh.
		if v == "ssh" || v == "rsh" || v == "^slurm" {
			o.access.launcher = "ssh"
		}
		return nil
	}
	o.access.launcher = strings.ToLower(v)
	if !slices.Contains([]string{"ssh", "rsh", "slurm", "sge", "fork"}, o.access.launcher) {
		return fmt.Errorf("%q is not supported; choose ssh, rsh, slurm, sge or fork, or name a command with --remote-shell", v)
	}
	return nil
}

// chooseTransport prefers a named remote shell to the scheduler's way, if it
// has one, and that to SSH. Options for ssh need the ssh program.
func (o *Options) chooseTransport(scheduler launcher.Transport) error {
	a := o.access
	if a.forSSH && scheduler != nil && a.launcher == "" {
		a.shell = nil
	}
	switch {
	case a.launcher == "slurm" && (scheduler == nil || a.shell != nil):
		return errors.New("--launcher slurm needs the hosts of a Slurm allocation, and no remote shell; run under sbatch or salloc, or drop it")
	case a.launcher == "sge":
		command := slices.Concat(a.shell, a.args)
		if a.shell == nil {
			command = slices.Insert(command, 0, "qrsh")
		}
		if !slices.Contains(command, "-inherit") { // without which it would submit another job
			command = append(command, "-inherit")
		}
		o.Job.Transport = launcher.RemoteShell(command...)
	case a.shell != nil:
		o.Job.Transport = launcher.RemoteShell(slices.Concat(a.shell, a.args)...)
	case scheduler != nil && (a.launcher == "" || a.launcher == "slurm"):
		o.Job.Transport, o.access.byScheduler = scheduler, true
	case len(a.args) > 0 || a.launcher == "rsh":
		o.Job.Transport = launcher.RemoteShell(append([]string{cmp.Or(a.launcher, "ssh")}, a.args...)...)
	}
	_, wait := o.firstSet([]string{"GOLAUNCH_WAIT_FOR_HOSTS"})
	if !o.given["wait-for-hosts"] && wait == "" && slices.ContainsFunc(slices.Concat(a.shell, a.args), asksForRetries) {
		o.Job.WaitForHosts = podWait
	}
	return nil
}

func asksForRetries(option string) bool {
	_, rest, _ := strings.Cut(strings.ToLower(option), "connectionattempts")
	var n int
	_, _ = fmt.Sscanf(strings.TrimLeft(rest, "= \t"), "%d", &n) // it may be part of a script
	return n > 1
}
