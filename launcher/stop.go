package launcher

import (
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/words"
)

const (
	// killWait is how long killed ranks may take to end before their daemons
	// are told to finish anyway, and to say which processes are stuck.
	killWait = 5 * time.Second

	// flushWait is how long a writer may stay blocked once the user has
	// ended the job and the grace period is over.
	flushWait = 500 * time.Millisecond

	// suspendWait is how long Suspend waits for the daemons to confirm.
	suspendWait = 2 * time.Second
)

func (r *run) signal(sig syscall.Signal) {
	r.send(&proto.Signal{Name: words.Signal(sig)}, r.hosts...)
}

// stop asks the ranks to end, and later makes them.
func (r *run) stop(sig syscall.Signal) {
	if r.stopping && sig != syscall.SIGKILL {
		return
	}
	r.stopping = true
	r.resume()
	if r.alive == 0 {
		r.attemptOver()
		return
	}
	r.log.Debug("stopping the ranks", "signal", words.Signal(sig))
	r.send(&proto.Signal{Name: words.Signal(sig), Stop: true}, r.hosts...)
	if sig == syscall.SIGKILL {
		r.clock.after(killWait, r.finish)
	} else {
		r.clock.after(r.grace, func() { r.stop(syscall.SIGKILL) })
	}
}

// interrupt ends the run at the caller's wish, which no blocked writer or
// silent host may hold up for long.
func (r *run) interrupt(cause error, sig syscall.Signal) {
	first := r.interruption == nil
	if first {
		r.interruption = cause // before giveUp, which would otherwise begin a restart
	}
	if w := r.worlds[0]; len(w.refused) > 0 {
		r.giveUp(w) // the user has tired of waiting for the rest of the list
	}
	if first {
		r.failures = append(r.failures, cause)
	}
	if r.stop(sig); r.restart.clearing() {
		r.abandonRestart()
	}
	patience := r.grace
	if sig == syscall.SIGKILL {
		patience = 0
		r.clock.after(killWait/2, r.dialer.drop) // the daemons clean up by themselves
	} else if r.job.Reconnect > 0 {
		r.clock.after(patience+r.timeout, r.dialer.drop) // as long as a silent host would take
	}
	r.clock.after(patience, r.watchWriters)
}

func (r *run) cancel() { r.interrupt(contextError(r.job.ctx), syscall.SIGTERM) }

// An outlet is a way out to the caller's code, which may block.
type outlet interface {
	Progress() (done int64, busy bool)
	Abandon()
}

// watchWriters abandons each outlet as soon as one call has blocked it for long.
func (r *run) watchWriters() {
	for _, o := range []outlet{r.stdio.mergers[0], r.stdio.mergers[1], &r.logQueue, &r.listener} {
		before, wasBusy := o.Progress()
		r.clock.after(flushWait, func() {
			if done, busy := o.Progress(); wasBusy && busy && done == before {
				o.Abandon()
			}
		})
	}
	r.clock.after(flushWait, r.watchWriters)
}

// finish tells the daemons to clean up and end.
func (r *run) finish() {
	if r.finishing {
		return
	}
	r.finishing = true
	r.dialer.cancel()
	r.stdio.stopInput()
	for _, h := range r.hosts {
		if h.parent == nil { // a relay tells its own
			r.send(&proto.Finish{}, h)
		}
	}
}

// A suspension waits for the daemons to confirm that they will be patient.
type suspension struct {
	unconfirmed map[*host]bool
	told        chan struct{}
}

func (r *run) suspend(told chan struct{}) {
	if r.suspension != nil {
		close(told)
		return
	}
	r.suspension = &suspension{make(map[*host]bool), told}
	r.clock.pause()
	for _, h := range r.hosts {
		if h.connected {
			r.suspension.unconfirmed[h] = true
		}
	}
	if len(r.suspension.unconfirmed) == 0 {
		close(told)
	}
	r.send(&proto.Suspend{}, r.hosts...)
}

func (s *suspension) confirm(h *host) {
	if s == nil || !s.unconfirmed[h] {
		return
	}
	if delete(s.unconfirmed, h); len(s.unconfirmed) == 0 {
		close(s.told)
	}
}

func (r *run) resume() {
	if r.suspension != nil {
		r.suspension = nil
		r.clock.resume()
		r.send(&proto.Suspend{Resume: true}, r.hosts...)
	}
}
