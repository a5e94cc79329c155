package launcher

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/output"
)

// ErrStalled is wrapped, beside [ErrTimeout], by the error of a job that wrote
// nothing for its StallTimeout.
var ErrStalled = errors.New("no rank has written anything")

// A HangError reports that Timeout or StallTimeout ended a job whose ranks were running.
type HangError struct {
	Err error // wraps ErrTimeout

	// Snapshot is what the ranks were doing before they were stopped.
	// It is nil if they ended while they were being looked at.
	Snapshot *Snapshot
}

func (e *HangError) Error() string { return e.Err.Error() }
func (e *HangError) Unwrap() error { return e.Err }

// watchTimeout ends the run at its Timeout.
func (r *run) watchTimeout() {
	if limit := r.job.Timeout; limit > 0 {
		r.clock.lasting(limit, func() {
			r.timeOut(fmt.Errorf("%w after %v; raise --timeout if it needs longer", ErrTimeout, limit))
		})
	}
}

// watchStall ends the attempt when its ranks have been silent for StallTimeout.
// A rank that waits for a slow reader is not silent.
func (r *run) watchStall() {
	const looks = 10
	limit := r.job.StallTimeout
	if limit <= 0 {
		return
	}
	var look func()
	last, quiet := int64(-1), 0
	look = func() {
		written, busy := output.Progress(r.stdio.mergers[:]...)
		if quiet++; written != last || busy || r.alive == 0 {
			last, quiet = written, 0
		}
		if r.stopping || r.finishing {
			return
		} else if quiet < looks {
			r.clock.after(max(limit/looks, time.Millisecond), look)
			return
		}
		r.stall(fmt.Errorf("%w: %w for %v; raise --stall-timeout if that is normal", ErrTimeout, ErrStalled, limit))
	}
	look()
}

// timeOut ends the run for good. The cause is recorded before the look, so that
// nothing that happens meanwhile takes the blame or leads to a restart.
func (r *run) timeOut(err error) {
	if r.alive == 0 || r.stopping {
		r.interrupt(err, syscall.SIGTERM)
		return
	}
	hang := &HangError{Err: err}
	r.interruption = hang
	r.explain(hang, func() { r.interrupt(hang, syscall.SIGTERM) })
}

// stall ends the attempt.
func (r *run) stall(err error) {
	hang := &HangError{Err: err}
	r.explain(hang, func() {
		// The report of a job that goes on to succeed is never printed.
		if s := hang.Snapshot; s != nil && r.worthRetrying(hang) {
			for line := range strings.Lines(s.String()) {
				r.log.Warn(strings.TrimSuffix(line, "\n"))
			}
		}
		r.stop(syscall.SIGTERM)
	})
}

// explain records hang as a failure and completes it with a look at the ranks.
// It then calls stop, unless the attempt has been left behind.
func (r *run) explain(hang *HangError, stop func()) {
	r.failures = append(r.failures, hang)
	attempt := len(r.restart.causes)
	r.look(r.job.Stacks, func(s *Snapshot) {
		if len(r.restart.causes) != attempt {
			return
		}
		if !r.stopping { // or else it shows our own signals at work
			hang.Snapshot = s
		}
		stop()
	})
}
