package control

import (
	"slices"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/proto"
)

// leftoverWait is more than the time that daemons give the children which ranks have left.
const leftoverWait = 2 * time.Second

// watchTimeout ends the run for good at its Timeout.
func (r *Run) watchTimeout() {
	if r.Timeout <= 0 {
		return
	}
	r.afterResults(r.Timeout, func() {
		if r.state == Finishing { // the ranks were in time, and our own wait must not fail them
			r.afterResults(leftoverWait, r.timeOut)
		} else {
			r.timeOut()
		}
	})
}

func (r *Run) timeOut() {
	f := &Failure{Kind: TimedOut}
	if c := r.attempt.check; r.state == Preparing && c != nil {
		f.Silent = names(filter(c.hosts, func(h *host) bool { return c.pending[h] }))
	}
	if r.state != Running || !r.active() || r.interruption != nil {
		r.interrupt(f, syscall.SIGTERM)
		return
	}
	// It is recorded first, so that nothing that happens during the
	// inspection takes the blame or leads to a restart.
	f.Hang = new(Hang)
	r.recordInterruption(f)
	r.inspect(r.Stacks, func(ranks []RankActivity) {
		if r.attempt.stopWith == 0 { // or else it shows our own signals at work
			f.Hang.Ranks = ranks
		}
		r.interrupt(f, syscall.SIGTERM)
	})
}

// watchStall ends the attempt when its ranks have been silent for StallTimeout.
// A rank that waits for a slow reader is not silent, nor is one behind a broken link,
// one whose stack gdb is taking, one that is being replaced, or one whose spawn waits for its hosts.
// MayBeBreak allows for a break that has yet to be noticed.
func (r *Run) watchStall(mayBeBreak bool) {
	if r.StallTimeout <= 0 {
		return
	}
	a, written := r.attempt, r.output.Written
	broken := r.watchLinks()
	wanted := func() bool { return r.attempt == a && r.active() && r.interruption == nil }
	places, renewals := a.places, a.renewals
	disturbed := func() bool {
		broke, crashed := broken(), a.places != places || a.awaitsStack()
		replacing := a.renewals != renewals || len(a.moves) > 0
		places, renewals = a.places, a.renewals
		mayBeBreak = mayBeBreak || broke || r.output.Written != written
		spawning := slices.ContainsFunc(a.open, func(w *world) bool { return w.state == worldChecking })
		return broke || crashed || replacing || spawning
	}
	r.watchQuiet(quietWatch{limit: r.StallTimeout, wanted: wanted, disturbed: disturbed, expire: func() {
		if r.Reconnect == 0 || !mayBeBreak {
			r.stall()
			return
		}
		r.inspect(false, func(ranks []RankActivity) {
			switch {
			case !wanted():
			case disturbed():
				r.watchStall(true)
			case slices.ContainsFunc(ranks, func(k RankActivity) bool { return k.Activity == Unknown }):
				// If that is a break, it is known within the host's timeout.
				r.afterInAttempt(r.HostTimeout, func() { r.watchStall(false) })
			default:
				r.confirmStall(wanted)
			}
		})
	}})
}

// confirmStall looks at the output once more, since that of a host whose link
// has just come back may have arrived with its answer.
func (r *Run) confirmStall(wanted func() bool) {
	written := r.output.Written
	r.after(0, func() {
		switch {
		case !wanted():
		case r.output.Busy || r.output.Written != written || r.attempt.awaitsStack():
			r.watchStall(true)
		default:
			r.stall()
		}
	})
}

func (r *Run) stall() {
	a, f := r.attempt, &Failure{Kind: Stalled, Hang: new(Hang)}
	a.failures = append(a.failures, f)
	r.inspect(r.Stacks, func(ranks []RankActivity) {
		if r.attempt == a && r.active() {
			f.Hang.Ranks = ranks
			r.requestStop(syscall.SIGTERM)
		}
	})
}

// Activities besides those that a daemon reports, such as [proto.Running].
const (
	Pending = "pending"
	Exited  = "exited"
	Unknown = "unknown"
)

// A RankActivity is what a rank was doing. See launcher.RankActivity.
type RankActivity struct {
	proto.RankSample
	Host                         string
	Initialized, Finalized, Late bool
	Stack, NoStack               string
}
