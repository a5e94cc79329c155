package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/cli"
	"github.com/golaunch/golaunch/internal/cli/call"
	"github.com/golaunch/golaunch/internal/cli/status"
	"github.com/golaunch/golaunch/internal/cli/store"
	"github.com/golaunch/golaunch/internal/cli/stray"
	"github.com/golaunch/golaunch/internal/proc"
	"github.com/golaunch/golaunch/launcher"
)

const (
	defaultGrace = 10 * time.Second // as in the library

	// headWait is how long a head may take to end after its grace period.
	// All its own waits have run out well before that, unless results keep arriving.
	headWait = 3 * time.Minute
)

func graceOf(job *launcher.Job) time.Duration { return max(cmp.Or(job.Grace, defaultGrace), 0) }

// trackHosts begins the record by which --stop finds a job's ranks without its head.
func trackHosts(opts *cli.Options) *stray.Tracker {
	job := opts.Job
	r := stray.Record{Grace: graceOf(job).Seconds(), RemoteShell: opts.RemoteShell()}
	if r.RemoteShell != nil {
		r.Dir, _ = os.Getwd() // without it, only relative names are not found
	}
	if _, signed := job.Transport.(*call.Transport); job.Transport != nil && r.RemoteShell == nil && !signed {
		r.SlurmJob = cmp.Or(os.Getenv("SLURM_JOB_ID"), os.Getenv("SLURM_JOBID"))
	}
	return stray.Track(opts.Hooks, r)
}

// stop ends a job whose head is, or was, on this host.
func (q *query) stop() error {
	defer status.Tidy()
	if j := q.kept; j != nil {
		if j.HeadRuns() {
			hosts := new(stray.Record)
			_, _ = j.ReadHosts(hosts) // only for the time that it may take
			if err := stopHead(j.Pid, j.Birth, hosts.GracePeriod()); err != nil {
				return err
			}
		}
		return q.endKeptStrays()
	}

	number := q.ref.Number
	pid, err := status.Head(number)
	records := status.Records(number)
	if errors.Is(err, status.ErrNoJob) && slices.ContainsFunc(records, (*status.Record).HeadRuns) {
		pid, err = number, nil
	}
	switch {
	case err == nil:
		grace := defaultGrace
		for _, r := range records {
			grace = max(grace, r.GracePeriod())
		}
		if err := stopHead(pid, proc.Birth(pid), grace); err != nil {
			return err
		}
		records = status.Records(number) // none, unless it was killed meanwhile
	case !errors.Is(err, status.ErrNoJob) || len(records) == 0:
		return fmt.Errorf("job %d: %w", number, err)
	}
	for _, r := range records {
		if err := q.endStrays(&r.Record, true); err != nil {
			return err
		}
		r.Remove()
	}
	return nil
}

func stopHead(pid int, birth string, grace time.Duration) error {
	if !proc.Runs(pid, birth) {
		return nil
	}
	if err := syscall.Kill(pid, syscall.SIGTERM); err != nil && !errors.Is(err, syscall.ESRCH) {
		return fmt.Errorf("cannot signal the head, process %d: %w", pid, err)
	}
	syscall.Kill(pid, syscall.SIGCONT) // it may be suspended
	for deadline := time.Now().Add(grace + headWait); proc.Runs(pid, birth); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			return fmt.Errorf("the head has not ended %v after SIGTERM; if it is waiting for results, kill -INT %d gives up on them; or else end it with kill -KILL %[2]d, and then its ranks with --stop again", grace+headWait, pid)
		}
	}
	return nil
}

// endKeptStrays ends what the head of a detached job has left, if anything.
func (q *query) endKeptStrays() error {
	j := q.kept
	if hosts, err := stray.RecordOf(j); err != nil {
		return err
	} else if hosts != nil {
		if err := q.endStrays(hosts, j.IsHere()); err != nil {
			return err
		}
	}
	if !j.IsHere() { // its head may yet be running
		return nil
	}
	j.ForgetHosts()
	if state, _, _ := j.Look(); state == store.Killed {
		_ = j.MarkKilled() // it reads the same without, and is pruned later
	}
	return nil
}

func (q *query) endStrays(hosts *stray.Record, atHead bool) error {
	if q.opts.NamesLogin() {
		hosts.RemoteShell = nil
	}
	err := q.opts.PrepareLogin()
	if err == nil {
		err = hosts.End(context.Background(), q.settings(), atHead)
	}
	if err != nil {
		return fmt.Errorf("job %v has no head any more, and %w\n  try --stop again when they can be reached", q.ref, err)
	}
	return nil
}
