package launcher

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/golaunch/golaunch/internal/control"
	"github.com/golaunch/golaunch/internal/pool"
)

// A HostInfo is what [Job.Check] has found out about a host.
type HostInfo struct {
	Host string

	// Err is a [*HostError] if the job could not run there.
	Err error

	// User is whom the login gave. If it failed, this and the rest are zero.
	User string

	Arch   string   // as uname -m prints it
	CPUs   int      // that the login may use
	GPUs   []string // the model of each; empty if unknown
	Memory int64    // in bytes

	// The hard limit on open files, and the soft ones, in bytes, on locked
	// memory and the stack. No limit is -1.
	OpenFiles, LockedMemory, StackSize int64

	// ClockOffset is how far its clock is ahead of the caller's, give or take
	// half a round trip.
	ClockOffset time.Duration

	// Digests holds the SHA-256, in hex, of each of the job's programs, by
	// its name in Args. It is empty for one that is missing or unreadable.
	// Programs that would run only on other hosts are left out.
	Digests map[string]string
}

// placeholder is checked in place of no program. Every login has run it already.
const placeholder = "/bin/sh"

// Check tries the job's hosts, spares included, and starts no rank. The
// program's name may be empty. Unlike Start, it waits for every host even when
// some have failed, and it returns them all, in order, along with an error that
// wraps each one's Err, or else ErrTimeout. A host that has several names comes once, under the first.
func (j *Job) Check() ([]HostInfo, error) {
	j, err := j.withoutPool()
	if err != nil {
		return nil, err
	}
	programs := slices.Clone(j.programs())
	nameless := len(programs[0].Args) == 0 || programs[0].Args[0] == ""
	if nameless {
		programs[0].Args = nil // so that nothing is shipped for it
	}
	_, programs, err = j.listFiles(programs)
	if err != nil {
		return nil, printable(err)
	}
	if nameless {
		programs[0].Args = []string{placeholder}
	}
	config, err := j.runConfig(programs)
	if err != nil {
		return nil, printable(err)
	}
	ctx := j.ctx
	if j.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, j.Timeout)
		defer cancel()
	}
	reports, err := j.checkHosts(ctx, &config)
	timedOut := ctx.Err() != nil
	if j.ctx.Err() != nil {
		return nil, contextError(j.ctx)
	} else if err != nil {
		return nil, printable(err)
	}
	var infos []HostInfo
	var errs hostErrors
	var silent []string
	for i, r := range reports {
		if r.Merged {
			continue
		}
		info := HostInfo{
			Host: config.Hosts[i].Name, User: oneLine(r.User), Arch: oneLine(r.Arch), CPUs: r.CPUs, Memory: r.Memory,
			OpenFiles: r.OpenFiles, LockedMemory: r.LockedMemory, StackSize: r.StackSize, ClockOffset: r.ClockOffset,
		}
		for _, model := range r.GPUs {
			info.GPUs = append(info.GPUs, oneLine(model))
		}
		if !nameless {
			info.Digests = r.Digests
		}
		if errors.Is(r.Failure, pool.ErrUnanswered) {
			silent = append(silent, info.Host)
		}
		if r.Failure != nil {
			errs = append(errs, &HostError{info.Host, printable(r.Failure)})
			info.Err = errs[len(errs)-1]
		}
		infos = append(infos, info)
	}
	if timedOut {
		err := j.timeoutError(silent)
		errs = slices.DeleteFunc(errs, func(e *HostError) bool { return errors.Is(e, pool.ErrUnanswered) })
		if len(errs) > 0 { // as text, which leaves the exit status that of a timeout
			err = fmt.Errorf("%w\n%s", err, errs.Error())
		}
		return infos, err
	} else if len(errs) == 0 {
		return infos, nil
	}
	// The first decides the exit status, and a bad host is worse than a bad program.
	slices.SortStableFunc(errs, func(a, b *HostError) int { return ExitCode(a) - ExitCode(b) })
	return infos, errs
}

func (j *Job) checkHosts(ctx context.Context, config *control.Config) ([]pool.HostReport, error) {
	log, queue := queuedLogger(j.Logger)
	c := j.poolConfig(config)
	c.Log = log
	reports, err := pool.Check(ctx, c, config)
	defer context.AfterFunc(ctx, queue.Abandon)()
	queue.wait()
	return reports, err
}
