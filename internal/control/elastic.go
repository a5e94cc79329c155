package control

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/words"
)

// This file lets a restart have other hosts than the attempt before it, and
// decides when a restart comes.

const (
	// maxDoublings bounds the wait before a restart, as a multiple of RestartDelay.
	maxDoublings = 5

	// steadyAfter is how long an attempt must run for the next wait to be the shortest again.
	steadyAfter = 10 * time.Minute
)

// ErrRequested is the cause of a restart that the caller has asked for.
var ErrRequested = errors.New("the restart was asked for")

var byRequest = &Failure{Kind: Requested, Err: ErrRequested}

// CanRestart reports whether a [Restart] would be obeyed now.
func (r *Run) CanRestart() bool {
	a := r.attempt
	return r.state == Running && r.active() && a.state == attemptStarted && r.interruption == nil
}

func (r *Run) requestRestart() {
	if r.CanRestart() {
		r.attempt.requested = true
		r.requestStop(syscall.SIGTERM)
	}
}

// countRequest records a restart that costs none of those allowed.
func (r *Run) countRequest() {
	s := &r.restart
	s.free, s.quick = s.free+1, 0
	s.begin(byRequest)
	r.notify(Restarting{byRequest})
	r.do(Log{Level: slog.LevelWarn, Text: "restarting, as asked", Failure: blame(r.attempt.failures)}) // of which the report will say nothing
	r.warnOfOtherLosses()
	s.returning, s.dropped = s.dropped, nil
}

// delay returns the wait before a restart that has just been counted.
func (r *Run) delay() time.Duration {
	s := &r.restart
	s.quick++
	return max(r.RestartDelay, 0) << min(s.quick-1, maxDoublings)
}

// watchSteady is called as an attempt starts.
func (r *Run) watchSteady() {
	if r.RestartDelay > 0 {
		r.afterInAttempt(steadyAfter, func() { r.restart.quick = 0 })
	}
}

// mayDrop reports whether a restart could go on without a host, once so many others have been dropped.
func (r *Run) mayDrop(h *host, others int) bool {
	left := r.Plan.HostCount() + len(r.reserve()) - others - 1
	if left < r.fewestHosts() {
		left += r.countWaiting()
	}
	return r.Plan.Resizable() && left >= r.fewestHosts() && (r.MinHosts > 0 || h.joining)
}

func (r *Run) fewestHosts() int { return cmp.Or(r.MinHosts, r.FewestHosts, 1) }

// checkHostCount is for the first attempt, whose list may have shrunk since it was counted.
func (r *Run) checkHostCount() error {
	if r.FewestHosts == 0 {
		return nil
	}
	usable := r.hosts.where(func(h *host) bool { return h.listed && (!h.isHead || !r.Plan.AvoidsHead()) })
	if len(usable) < r.fewestHosts() {
		return fmt.Errorf("the job is to have %d hosts, and only %d of the first that are listed can have ranks; list others first", r.fewestHosts(), len(usable))
	}
	return nil
}

// recallIfNeeded has the hosts that were left out earlier tried again, if the job cannot do without
// all that have failed. Only a counted restart does, or dead hosts could take turns for ever.
func (r *Run) recallIfNeeded(old *attempt) {
	s := &r.restart
	failed := filter(old.check.hosts, func(h *host) bool { return h.listed && old.hasFailed(h) })
	if s.mayRecall && r.MinHosts > 0 && len(failed) > 0 && !r.mayDrop(failed[0], len(failed)-1) {
		s.returning, s.dropped = append(s.returning, s.dropped...), nil
	}
	s.mayRecall = false
}

// dropHosts takes those out of the job that have failed in an attempt, and got no spare.
func (r *Run) dropHosts(old *attempt) {
	var dropped []*host
	for _, h := range old.check.hosts {
		if h.listed && old.hasFailed(h) && r.mayDrop(h, len(dropped)) {
			h.listed, dropped = false, append(dropped, h)
		}
	}
	if len(dropped) == 0 {
		return
	}
	r.restart.dropped = append(r.restart.dropped, dropped...)
	r.dropUnlisted()
	r.dismiss(dropped)
	if r.Plan.HostCount() < r.fewestHosts() {
		r.useReserve()
	}
	text := "the job goes on without " + words.Hosts(names(dropped))
	if n := r.Plan.HostCount(); n >= r.fewestHosts() { // or else others are about to join
		text += fmt.Sprintf(", on %d host(s)", n)
	}
	r.warn(text)
}

func (r *Run) dropUnlisted() { r.Plan.Drop(func(index int) bool { return !r.hosts.all[index].listed }) }
