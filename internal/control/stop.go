package control

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/setting"
	"github.com/golaunch/golaunch/internal/words"
)

// This file stops ranks and ends the run. Every wait in it has a limit.

const (
	// killWait is how long killed ranks may take to end before they count as stuck.
	killWait = 5 * time.Second

	// finishWait is how long a daemon may take to clean up. That lets it wait
	// for processes that are stuck, and name them.
	finishWait = 7 * time.Second

	// idleHostWait is the most time, beyond finishWait, for which the end waits
	// for a silent host that has nothing left to deliver.
	idleHostWait = 30 * time.Second

	// interruptLimit is how long output that keeps coming may put off the end
	// of a run that was interrupted, after the grace period.
	interruptLimit = time.Minute
)

// ending is how far the last steps of a run have come.
type ending struct {
	urgent       bool // an interruption has set its time limits
	watched      bool // and the one on finishing is running
	released     bool // every daemon has been told to end
	aborted      bool
	disconnected bool
	explained    bool // the wait for a broken link has been
}

func stopMessage(sig syscall.Signal) *proto.Signal {
	return &proto.Signal{Name: words.Signal(sig), Stop: true}
}

// stopRanks sends the signal that has been requested, and later SIGKILL.
func (r *Run) stopRanks() {
	a := r.attempt
	if r.state == Running {
		r.enter(Stopping)
	}
	r.setRanksAwake(true)
	a.signalled = a.stopWith
	r.debug("stopping the ranks", "signal", words.Signal(a.signalled))
	m := stopMessage(a.signalled)
	m.Confirm = a.signalled != syscall.SIGKILL && r.Reconnect > 0 && r.Grace > 0 && !r.ending.urgent
	r.send(m, r.hosts.connected()...)
	r.explainBreak()
	switch {
	case a.signalled == syscall.SIGKILL:
		r.afterInAttempt(killWait, func() { a.overdue = true })
	case m.Confirm:
		r.graceByHost()
	default:
		r.afterInAttempt(r.Grace, r.endGrace)
	}
}

// interrupt ends the run at the caller's wish, which no blocked writer, silent
// host or suspension may hold up for long.
func (r *Run) interrupt(cause *Failure, sig syscall.Signal) {
	r.recordInterruption(cause)
	r.resume()
	if r.hostsPaused {
		r.setClock()
	}
	r.requestStop(sig)
	watchWriters := func() { r.do(WatchWriters{}) }
	if sig == syscall.SIGKILL {
		r.dropSilentRelays()
		r.after(0, watchWriters)
		r.after(killWait/2, r.abortUnlessTracing)
	} else if !r.ending.urgent {
		r.after(r.Grace, watchWriters)
		if len(r.attempt.grace.hosts) > 0 {
			r.afterInAttempt(r.Grace, r.endGrace)
		}
		r.afterResults(max(r.Grace, 0)+interruptLimit, r.abort)
		if r.Reconnect > 0 {
			r.afterResults(r.Grace+r.HostTimeout, r.abortAfterRelays) // as long as a silent host would take
			r.after(0, r.explainWait)
		}
	}
	r.ending.urgent = true
}

// abortAfterRelays leaves time to clean the hosts behind any that are silent.
func (r *Run) abortAfterRelays() {
	if r.dropSilentRelays() {
		r.after(strayWait, r.abort)
	} else {
		r.abort()
	}
}

// dropSilentRelays gives up on those that an interrupted run could only wait for, and reports
// whether there were any. The ranks behind them have had no signal, and become strays.
func (r *Run) dropSilentRelays() bool {
	if r.Reconnect == 0 || r.awaitsResults() {
		return false
	}
	a, relays := r.attempt, r.neededRelays()
	silent := r.hosts.where(func(h *host) bool {
		return relays[h] && h.state == hostUp && (h.broken || a.overdue && a.liveOn(h) > 0)
	})
	for _, h := range silent {
		r.drop(h, errors.New("it did not answer when the job was ended"))
	}
	return len(silent) > 0
}

// afterResults is like after, but puts f off for as long as the results of a run that
// is ending keep arriving, or a broken link may be holding them up. Nothing would fetch them later.
func (r *Run) afterResults(d time.Duration, f func()) {
	var seen int64
	var quiet time.Duration
	broken := r.watchLinks()
	var check func()
	check = func() {
		arriving := r.isEnding() && r.output.Collected != seen
		if broke := broken(); arriving || broke {
			seen, quiet = r.output.Collected, 0
		}
		mayBeBreak := r.awaitsResults() && quiet < r.HostTimeout+finishWait // one is known within the host's timeout
		if !arriving && !mayBeBreak {
			f()
			return
		}
		quiet += finishWait
		r.after(finishWait, check)
	}
	r.after(d, check)
}

// explainWait says, once, that an interrupted run waits for results behind a broken link.
// It is for a timer to call, since only those tell whether any are owed.
func (r *Run) explainWait() {
	broken := r.hosts.where(func(h *host) bool { return h.broken })
	if len(broken) == 0 || !r.awaitsResults() || r.ending.explained || r.ending.aborted {
		return
	}
	r.ending.explained = true
	r.warn(fmt.Sprintf("waiting for the results of %s until the connection is back, or has been broken for %v, which is the %v; Ctrl-C, twice at most, gives up on them",
		words.Hosts(names(broken)), r.Reconnect, setting.Reconnect))
}

// explainBreak says, once, that an attempt which has failed cannot end while a link is broken.
func (r *Run) explainBreak() {
	a := r.attempt
	if r.Reconnect == 0 || a.signalled == 0 || len(a.failures) == 0 {
		return
	}
	r.afterInAttempt(culpritWait, func() { // most breaks are repaired sooner
		broken := r.hosts.where(func(h *host) bool { return h.broken && a.liveOn(h) > 0 })
		if len(broken) == 0 || a.explained || r.interruption != nil {
			return
		}
		a.explained = true
		r.do(Log{Level: slog.LevelWarn, Failure: blame(a.failures), Text: fmt.Sprintf(
			"waiting to stop the ranks of %s until the connection is back, or has been broken for %v, which is the %v",
			words.Hosts(names(broken)), r.Reconnect, setting.Reconnect)})
	})
}

func (r *Run) isEnding() bool { return r.state == Finishing || r.ending.urgent }

// awaitsResults reports whether the run is ending, and some host has yet to deliver its results.
func (r *Run) awaitsResults() bool { return r.isEnding() && r.output.Owed }

func (r *Run) recordInterruption(cause *Failure) {
	if r.interruption != nil {
		return
	}
	a := r.attempt
	if r.state == Preparing && len(a.check.refused) > 0 && a.restart == 0 {
		a.failures = append(a.failures, a.check.failure()) // the user has tired of waiting for the rest of the list
	}
	r.interruption, a.failures = cause, append(a.failures, cause)
}

// finish has the daemons clean up and end.
func (r *Run) finish() {
	r.enter(Finishing)
	r.warnOfDead()
	r.do(StopInput{})
	r.send(&proto.Close{}, r.hosts.where(func(h *host) bool { return h.state != hostReleased && r.strays[h.index] == nil })...)

	a, waiting := r.attempt, func() bool { return !r.ending.aborted }
	incomplete := func() bool { return a.incomplete() || r.awaitsResults() }
	r.watchQuiet(quietWatch{limit: r.HostTimeout + finishWait, wanted: waiting, disturbed: r.watchLinks(), expire: r.abort})
	r.watchQuiet(quietWatch{limit: min(r.HostTimeout, idleHostWait) + finishWait, wanted: waiting, disturbed: incomplete, expire: r.abort})
}

// incomplete reports whether a host that is connected has yet to deliver something.
func (a *attempt) incomplete() bool {
	for s := range a.marks {
		if s.host.connected() {
			return a.state != attemptReplaced
		}
	}
	return a.live > 0
}

func (r *Run) advanceFinishing() {
	e := &r.ending
	if e.urgent && !e.watched {
		e.watched = true
		r.watchQuiet(quietWatch{limit: finishWait, wanted: func() bool { return !e.aborted }, disturbed: r.awaitsResults, expire: r.abort})
	}
	if len(r.strays) == 0 && !e.released {
		e.released = true
		r.release(false, r.hosts.all...)
	}
	if r.hosts.notDown == 0 && !e.disconnected {
		e.disconnected = true
		r.do(Disconnect{})
	}
}

// abortUnlessTracing gives a host the time that it allows a debugger after SIGKILL,
// since the report of a crash comes only then.
func (r *Run) abortUnlessTracing() {
	if r.attempt.awaitsStack() {
		r.after(killWait/2, r.abort)
	} else {
		r.abort()
	}
}

// abort stops waiting for the hosts.
func (r *Run) abort() {
	if r.ending.aborted {
		return
	}
	r.ending.aborted = true
	r.do(Abort{})
	a := r.attempt
	var strays []*stray
	for _, index := range slices.Sorted(maps.Keys(r.strays)) {
		strays = append(strays, r.strays[index])
	}
	clear(r.strays)
	for _, h := range r.hosts.where(func(h *host) bool { return h.state != hostDown }) {
		if a.liveOn(h) > 0 {
			strays = append(strays, &stray{host: h, lasts: r.strayTime(h, false)})
		}
		r.hosts.move(h, hostDown)
		r.confirmSuspension(h)
		r.skipInspections(h)
		r.abandonRanks(h)
	}
	r.warnOfStrays(strays)
}
