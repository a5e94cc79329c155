package launcher

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/golaunch/golaunch/internal/scheduler"
	"github.com/golaunch/golaunch/internal/setting"
	"github.com/golaunch/golaunch/internal/sshlogin"
)

// Allocation returns the hosts and slots that Slurm, PBS, LSF, Grid Engine or Cobalt
// has given this process, or nil outside an allocation.
//
// Under Slurm, a [Job] with t as its Transport runs as one step, on the caller's
// own node too, with all the CPUs and GPUs that the allocation has on each. The
// nodes connect to a port that the caller opens for as long. Each direct call of
// t's Start is a step of its own. Otherwise t is nil, which means SSH.
func Allocation() (hosts []Host, t Transport, err error) {
	list, err := scheduler.Hosts(os.Getenv)
	if list == nil {
		return nil, nil, err
	}
	if job := scheduler.NewSlurmJob(os.Environ()); job != nil {
		t = srun{job}
	}
	return publicHosts(list), t, nil
}

// srun is a Transport that makes each script a step of a Slurm job. A pool
// does not call it, and starts one step for all its hosts.
type srun struct{ job *scheduler.SlurmJob }

func (s srun) Start(ctx context.Context, host Host, script string, stderr io.Writer) (io.ReadWriteCloser, error) {
	if host.User != "" || host.Port != 0 {
		return nil, fmt.Errorf("srun cannot use another user or port; leave them out, or log in with %v", setting.RemoteShellSSH)
	}
	argv, err := s.job.Srun(ctx, host.Name)
	if err != nil {
		return nil, fmt.Errorf("%w; %s", err, s.job.Advice())
	}
	return sshlogin.Program{
		// Unbuffered, or Slurm holds output back until a newline.
		Args:   func(script string) []string { return append(argv, "--unbuffered", "/bin/sh", "-c", script) },
		Env:    s.job.Env,
		Advice: s.job.Advice(),
	}.Start(ctx, script, stderr)
}

// slurmJob returns the job in which t starts steps, or nil.
func slurmJob(t Transport) *scheduler.SlurmJob {
	s, _ := t.(srun)
	return s.job
}
