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

// Allocation returns the hosts and slots that Slurm, PBS, LSF or Grid Engine
// has given this process, or nil outside an allocation.
//
// Under Slurm, t starts each daemon through srun, with all the CPUs and GPUs
// that the job has on its node. Otherwise t is nil, which means SSH.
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

// srun is a Transport that makes each script a step of a Slurm job.
type srun struct{ job *scheduler.SlurmJob }

func (s srun) Start(ctx context.Context, host Host, script string, stderr io.Writer) (io.ReadWriteCloser, error) {
	if host.User != "" || host.Port != 0 {
		return nil, fmt.Errorf("srun cannot use another user or port; leave them out, or log in with %v", setting.RemoteShellSSH)
	}
	advice := "check that Slurm job " + s.job.ID + " still runs and has this node, or log in with " + setting.RemoteShellSSH.String()
	argv, err := s.job.Srun(ctx, host.Name)
	if err != nil {
		return nil, fmt.Errorf("%w; %s", err, advice)
	}
	return sshlogin.Program{
		Args:   func(script string) []string { return append(argv, "/bin/sh", "-c", script) },
		Env:    s.job.Env,
		Advice: advice,
	}.Start(ctx, script, stderr)
}
