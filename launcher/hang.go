package launcher

import (
	"errors"
	"fmt"
	"syscall"
	"time"
)

// ErrStalled is wrapped, beside [ErrTimeout], by the error of a job that wrote
// nothing for its StallTimeout.
var ErrStalled = errors.New("no rank has written anything")

// watchTimeout ends the run at its Timeout.
func (r *run) watchTimeout() {
	if limit := r.job.Timeout; limit > 0 {
		r.clock.lasting(limit, func() {
			r.interrupt(fmt.Errorf("%w after %v; raise --timeout if it needs longer", ErrTimeout, limit), syscall.SIGTERM)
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
		written, busy := r.stdio.progress()
		if quiet++; written != last || busy || r.alive == 0 {
			last, quiet = written, 0
		}
		if r.stopping || r.finishing {
			return
		} else if quiet < looks {
			r.clock.after(max(limit/looks, time.Millisecond), look)
			return
		}
		r.fail(fmt.Errorf("%w: %w for %v; raise --stall-timeout if that is normal", ErrTimeout, ErrStalled, limit))
	}
	look()
}
