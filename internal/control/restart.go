package control

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/setting"
)

// This file decides whether an attempt is followed by another, and takes the
// run from one to the next.

const (
	// clearWait is how long a daemon may take to clear, beyond the time for
	// which it may be silent.
	clearWait = 10 * time.Second

	// retryPause comes before a restart that has nothing new to try but the time.
	retryPause = time.Second
)

// restarts is what lasts from one attempt to the next.
type restarts struct {
	causes     []*Failure     // of each so far
	spares     []*host        // not in use
	passedOver []*host        // spares that could not be reached, for the next restart
	retried    map[*host]bool // hosts that have been lost within this restart

	headCutOff bool    // and no host has answered since
	displaced  []*host // by spares, during that

	free      int     // how many of them were requested
	quick     int     // how many have followed each other soon
	dropped   []*host // which the job has gone on without
	removed   []*host // which have left the host list since ranks last started
	relays    []*host // which are out of the job, and were still needed to reach others
	returning []*host // dropped ones that this restart tries again
	mayRecall bool    // it has been counted, and has not done that yet
}

func (s *restarts) counted() int { return len(s.causes) - s.free }

func (s *restarts) begin(cause *Failure) {
	s.causes, s.retried = append(s.causes, cause), make(map[*host]bool)
	s.spares, s.passedOver = append(s.spares, s.passedOver...), nil
}

func (r *Run) restartsLeft() bool {
	return r.restart.counted() < r.MaxRestarts && r.interruption == nil && r.state != Finishing
}

// obstacle returns why no attempt can follow one with these failures, or "".
// It looks at them all, and not at the cause, so that their order cannot matter.
func (r *Run) obstacle(failures ...*Failure) string {
	for _, f := range failures {
		switch {
		case f.Kind == HeadFailed:
			return "another attempt would fail in the same way"
		case f.Kind == WriterFailed:
			return "the job's output cannot be written"
		case f.Kind == RankFailed && f.Rank.Kind == kindStart:
			return "the program cannot be started"
		}
		for _, hf := range f.Hosts {
			switch h := hf.host; {
			case errors.Is(hf.Err, ErrRevoked):
				return "the job's allocation has ended"
			case h.spareOf != nil, h.joining, f.Spawner == "" && (hf.how != unfit || r.attempt.restart > 0) && r.mayDrop(h, 0):
			case hf.how == unfit && (r.attempt.restart == 0 || f.Spawner != "" || len(r.restart.spares) == 0):
				return "host " + h.Name + " cannot run the job"
			case hf.how == unreachable && !h.reached && f.Spawner == "" && len(r.restart.spares)+len(r.restart.dropped) == 0:
				return fmt.Sprintf("host %s could not be reached at launch, and there is no spare for it; name one with %v", h.Name, setting.SpareHosts)
			}
		}
	}
	switch {
	case r.restartsLeft() || r.sameRestart(failures) || r.attempt.requested:
		return ""
	case r.MaxRestarts == 0:
		return fmt.Sprintf("no restart after a failure is allowed; allow some with %v", setting.MaxRestarts)
	}
	return fmt.Sprintf("the %d restart(s) that %v allows are used up", r.MaxRestarts, setting.MaxRestarts)
}

// sameRestart reports whether failures only keep a restart from starting its
// ranks, which then goes on at no cost. Two hosts that are lost a moment apart
// thus cost what they do together. Each time uses up a spare, a host, or a host's one
// chance, so this cannot go on for ever.
func (r *Run) sameRestart(failures []*Failure) bool {
	if r.state != Preparing || r.attempt.restart == 0 {
		return false
	}
	keepsAll := r.hasNoHostLeft()
	for _, f := range failures {
		if f.Kind != HostsFailed || slices.ContainsFunc(f.Hosts, func(hf HostFailure) bool { return r.costsARestart(hf, keepsAll) }) {
			return false
		}
	}
	return true
}

func (r *Run) costsARestart(f HostFailure, keepsAll bool) bool {
	if f.host.spareOf != nil || f.how == lostBehind || len(r.restart.spares) > 0 || !keepsAll && r.mayDrop(f.host, 0) {
		return false
	}
	return f.how == unreachable || r.restart.retried[f.host]
}

// wouldRetry reports whether another attempt would follow if c ended as it stands.
func (r *Run) wouldRetry(c *hostCheck) bool {
	if c.retried != len(c.refused) && r.mayRestart() && r.obstacle(c.failure()) == "" {
		c.retried = len(c.refused) // to ask for each answer of thousands would take too long
	}
	return c.retried == len(c.refused)
}

// mayRestart reports whether the caller has allowed, or asked for, any restart.
func (r *Run) mayRestart() bool {
	return r.MaxRestarts > 0 || r.restart.free > 0 || r.attempt.requested
}

func (r *Run) explainNoRestart(why string) {
	if r.mayRestart() && r.interruption == nil {
		r.warn("not restarting: " + why)
	} else if r.state == Preparing && r.ReplaceRanks > 0 && len(r.restart.spares) > 0 && !r.attempt.check.onlyUnfit() && r.interruption == nil {
		r.warn(fmt.Sprintf("before the ranks have started, a spare takes a host's place only with %v", setting.MaxRestarts))
	}
}

// endAttempt is called when no rank is left to wait for.
func (r *Run) endAttempt() {
	a := r.attempt
	r.judgeDeaths()
	if len(a.failures) == 0 && !a.requested || r.interruption != nil {
		r.finish()
		return
	}
	if why := r.obstacle(a.failures...); why != "" {
		r.explainNoRestart(why)
		r.finish()
		return
	}
	var pause time.Duration
	if r.state == Preparing && len(r.restart.spares) == 0 {
		pause = retryPause
	}
	same := r.sameRestart(a.failures)
	switch {
	case same:
		r.retryHosts(a.failures[0].Hosts)
	case a.requested:
		r.countRequest()
	default:
		r.countRestart()
		pause = max(pause, r.delay())
	}
	r.clearAttempt()
	a.pausing = true
	resume := func() {
		if a.pausing = false; !same {
			r.askForHosts() // only now, so that an edit during the wait counts
		}
	}
	if pause > 0 {
		r.debug("waiting before the restart", "time", pause)
		r.afterInAttempt(pause, resume)
	} else {
		resume()
	}
}

// clearAttempt begins to remove the attempt, to make way for the next.
func (r *Run) clearAttempt() {
	a := r.attempt
	r.enter(Clearing)
	move(&a.state, attemptReplaced, attemptTransitions)
	clear(a.timers)
	a.failures, a.deaths, a.spawns = nil, nil, nil
	r.do(StopInput{})
	r.setRanksAwake(false)

	// The next attempt waits only for hosts that could confuse it with this one.
	a.uncleared = make(map[*host]bool)
	for _, h := range r.hosts.connected() {
		if u := a.uses[h]; u != nil && (!u.cleared || h.clearing > 0) {
			a.uncleared[h] = true
		}
	}
	r.clearHosts(r.hosts.where(func(h *host) bool { return h.state == hostUp && (a.uses[h] == nil || !a.uses[h].cleared) })...)
	r.endLeavers()
	r.cleanIdleStrays()
}

func (r *Run) countRestart() {
	s, failures := &r.restart, r.attempt.failures
	for _, f := range failures {
		if f.Kind == Stalled && f.Hang.Ranks != nil {
			r.do(ExplainStall{f.Hang.Ranks})
		}
	}
	s.begin(blame(failures))
	s.mayRecall = true
	r.notify(Restarting{blame(failures)})
	r.do(Log{Level: slog.LevelWarn, Text: fmt.Sprintf("restart %d of %d", s.counted(), r.MaxRestarts), Failure: blame(failures)})
	r.warnOfOtherLosses()
}

// warnOfOtherLosses names the hosts that an attempt has lost besides its cause, which alone the report keeps.
func (r *Run) warnOfOtherLosses() {
	a, cause := r.attempt, blame(r.attempt.failures)
	others := slices.DeleteFunc(slices.Concat(a.failures, a.idleLosses), func(f *Failure) bool { return f.Kind != HostsFailed || f == cause })
	for _, f := range others[:min(len(others), maxDeathsShown)] {
		r.do(Log{Level: slog.LevelWarn, Text: "also before the restart", Failure: f})
	}
}

func (r *Run) retryHosts(failures []HostFailure) {
	for _, f := range failures {
		switch {
		case f.how == lostBehind:
		case f.host.spareOf != nil:
			r.warn("the spare "+f.Name+" is passed over", "error", f.Err)
		default:
			r.restart.retried[f.host] = true
			r.warn("the restart goes on, though host "+f.Name+" has failed in it", "error", f.Err)
		}
	}
}

// endLeavers ends the daemons that are leaving, even those that still relay:
// the next attempt must not depend on them.
func (r *Run) endLeavers() {
	a := r.attempt
	leavers := r.hosts.where(func(h *host) bool { return h.state == hostLeaving || h.state == hostReleased && h.loss != nil })
	a.leavers = nil
	for _, h := range leavers {
		a.uncleared[h] = true
	}
	r.keepFilesBehind(leavers)
	r.release(false, leavers...)
	r.watchClearing(leavers, func(h *host) bool { return h.state == hostReleased })
}

// clearHosts has hosts kill and remove all that they have of the run.
func (r *Run) clearHosts(hosts ...*host) {
	for _, h := range hosts {
		h.clearing++
	}
	r.send(&proto.Clear{}, hosts...)
	r.watchClearing(hosts, func(h *host) bool { return h.clearing > 0 })
}

// watchClearing drops those of the hosts that stay busy for too long. A silent
// host is lost before that, so these are daemons that are alive but stuck.
func (r *Run) watchClearing(hosts []*host, busy func(*host) bool) {
	if len(hosts) == 0 {
		return
	}
	daemons := make(map[*host]int)
	for _, h := range hosts {
		daemons[h] = h.daemons
	}
	limit := r.HostTimeout + clearWait
	r.watchQuiet(quietWatch{
		limit: limit, disturbed: r.watchLinks(),
		wanted: func() bool {
			hosts = filter(hosts, func(h *host) bool { return h.connected() && h.daemons == daemons[h] && busy(h) })
			return len(hosts) > 0
		},
		expire: func() {
			for _, h := range hosts {
				r.drop(h, fmt.Errorf("its daemon did not remove the last attempt within %v; look for a hung device or file system", limit))
			}
		},
	})
}

// handleStuckRanks deals with ranks that SIGKILL has not ended. They are stuck, or
// their host is silent and about to be lost. A restart waits to learn which.
func (r *Run) handleStuckRanks() {
	a := r.attempt
	r.judgeDeaths()
	if r.interruption != nil {
		r.dropSilentRelays()
		r.finish()
	} else if why := r.obstacle(a.failures...); why != "" {
		r.explainNoRestart(why)
		r.finish()
	} else {
		hosts := r.hosts.where(func(h *host) bool { return h.connected() && a.liveOn(h) > 0 && !a.uses[h].cleared })
		for _, h := range hosts {
			a.uses[h].cleared = true
		}
		r.clearHosts(hosts...)
	}
}

func (r *Run) cleared(h *host, m *proto.Cleared) {
	if m.Err != "" {
		r.drop(h, errors.New(m.Err))
		return
	}
	h.clearing--
	delete(r.strays, h.index)
	if h.clearing > 0 {
		return
	}
	if u := r.attempt.uses[h]; u != nil && u.cleared {
		r.abandonRanks(h)
	}
	if h.state == hostUp {
		delete(r.attempt.uncleared, h)
	}
}

func (r *Run) advanceClearing() {
	old := r.attempt
	if len(old.failures) > 0 { // an interruption, or a failure of the head
		r.debug("the restart is abandoned")
		r.explainNoRestart(r.obstacle(old.failures...))
		r.finish()
		return
	}
	if len(old.leavers) > 0 {
		r.endLeavers()
	}
	if len(old.uncleared) > 0 || len(r.strays) > 0 || old.pausing || old.listing != 0 {
		return
	}
	r.forgiveBreak(old)
	keepsAll := r.hasNoHostLeft() // before spares come or go, which would pass for idle hosts
	r.forgetRemoved(old.listed, &r.restart.spares, &r.restart.passedOver)
	for _, h := range r.mergeHosts() {
		r.useSpare(h, false)
	}
	r.useSpares(old)
	r.Plan.Move(r.merges.moves)
	r.merges.moves = nil
	if r.Plan.Resizable() {
		r.recallIfNeeded(old)
		if !keepsAll {
			r.dropHosts(old)
		}
		r.followList(old.listed)
	}
	next, err := r.newAttempt()
	if err != nil {
		old.failures = append(old.failures, &Failure{Kind: HeadFailed, Err: err})
		r.explainNoRestart("the job no longer fits its hosts")
		r.finish()
		return
	}
	r.earlier.takeOver(old)
	r.attempt = next
	r.enter(Preparing)
	r.beginAttempt()
}

// useSpares gives the ranks of each host that failed in an attempt to a spare.
// With none left, the host is tried again, since it may be only its daemon that died.
func (r *Run) useSpares(old *attempt) {
	failed := func(h *host) bool { return h.listed && old.hasFailed(h) }
	hosts := filter(old.check.hosts, failed)
	spawnedOn := r.hosts.where(func(h *host) bool { return failed(h) && !old.check.has(h) && old.uses[h] != nil && len(old.worlds) > 1 })
	for _, h := range append(hosts, spawnedOn...) {
		if r.isReplacedInList(h, old.listed) {
			continue
		}
		if s := &r.restart; s.headCutOff && old.cutOff[h] && h.spareOf == nil && len(s.spares) > 0 {
			s.displaced = append(s.displaced, h)
		}
		r.useSpare(h, old.failed[h])
	}
}

// useSpare gives the place of h to the next spare. With none left, a spare gives
// it back. Failed says that h was lost or unreachable, and so may yet recover.
func (r *Run) useSpare(h *host, failed bool) {
	s := &r.restart
	original, next := h, h
	if h.spareOf != nil {
		original, next, h.spareOf = h.spareOf, h.spareOf.current(), nil
		next.joining = next.joining || original.joining && (next == h || !next.listed) // under whichever name
		if failed {
			s.passedOver = append(s.passedOver, h)
		}
	}
	if spare := r.takeSpare(); spare != nil {
		next, spare.spareOf = spare, original
		r.warn(fmt.Sprintf("%s takes the place of %s", next.Name, original.Name))
	}
	if next != h {
		r.replace(h, next)
	}
}

// takeSpare returns the next that is not one of the job's hosts, or nil.
func (r *Run) takeSpare() *host {
	s := &r.restart
	for len(s.spares) > 0 {
		spare := s.spares[0]
		s.spares = s.spares[1:]
		if spare.current().aboutToEnd() {
			s.passedOver = append(s.passedOver, spare)
			continue
		}
		if !spare.current().listed {
			return spare.current()
		}
		r.warn("the spare "+spare.Name+" is passed over", "error", errors.New("it is one of the job's hosts"))
	}
	return nil
}
