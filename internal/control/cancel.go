package control

import "github.com/golaunch/golaunch/internal/proto"

// This file ends a spawned job that has failed, while the run goes on. No rank's
// fate counts once its job is cancelled, so that waits until the cause is known.

// A cancellation is what decides when a spawned job is cancelled.
type cancellation struct {
	causes  []*Failure // not empty if it is due
	crashed []*Rank    // those whose stacks may be still to come

	explained bool // the job has had a failure that is no consequence, or the wait for one is over
}

// childFailed tells the job that spawned w, if any did and goes on. If the call
// has had no reply, it fails, and whatever of w has started is killed.
func (r *Run) childFailed(w *world, f *Failure) {
	if w.job == 0 || !r.active() {
		return
	}
	w.cancel.explained = w.cancel.explained || !f.consequence()
	if w.state != worldJoining {
		r.tellParent(w.request, f)
	}
	if w.state == worldJoining || w.failing() {
		r.requestCancel(w, f)
	}
}

// noteCrash has the cancellation of its job wait for the stack of k, unless its cause is known already.
func (k *Rank) noteCrash() {
	if w := k.world; k.Job != 0 && (!w.failing() || !w.cancel.explained) {
		w.cancel.crashed = append(w.cancel.crashed, k)
	}
}

// failing reports whether w is about to be cancelled.
func (w *world) failing() bool { return len(w.cancel.causes) > 0 }

func (r *Run) requestCancel(w *world, f *Failure) {
	c := &w.cancel
	if w.state != worldJoining && w.state != worldRunning {
		return
	}
	if !w.failing() && !c.explained {
		r.afterInAttempt(culpritWait, func() {
			c.explained = true
			r.advanceCancel(w)
		})
	}
	if !w.failing() && (!c.explained || len(c.crashed) > 0) { // a rank whose helpers go on crashing never reports
		r.afterInAttempt(culpritWait+proto.StackTime+killWait, func() {
			c.crashed = nil
			r.advanceCancel(w)
		})
	}
	c.causes = append(c.causes, f)
	r.advanceCancel(w)
}

// advanceCancel cancels w if that is due, and nothing more is to be learnt of the cause.
func (r *Run) advanceCancel(w *world) {
	c := &w.cancel
	for len(c.crashed) > 0 && !c.crashed[0].awaitsStack() {
		c.crashed = c.crashed[1:]
	}
	if !w.failing() || len(c.crashed) > 0 || !c.explained && w.live > 0 {
		return
	}
	cause, unanswered := c.cause(), w.state == worldJoining
	c.causes = nil
	if !r.active() {
		return // all ranks are being stopped
	}
	move(&w.state, worldCancelled, worldTransitions)
	r.send(&proto.Cancel{Job: w.job}, w.hosts...)
	if unanswered {
		r.refuseSpawn(w.request, cause)
	}
}

// cause prefers the first crash, since the others would not have waited for a later one.
func (c *cancellation) cause() *Failure {
	var crash *Failure
	for _, f := range c.causes {
		if f.Kind == RankFailed && !f.consequence() && f.Rank.Rank.place != 0 && (crash == nil || f.Rank.Rank.place < crash.Rank.Rank.place) {
			crash = f
		}
	}
	if crash != nil {
		return crash
	}
	return blame(c.causes)
}
