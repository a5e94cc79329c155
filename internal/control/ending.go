package control

import (
	"errors"
	"slices"
)

// This file deals with daemons that end by themselves when their ranks have.

// daemonsMayEnd reports whether a host has no use once its ranks have succeeded.
// The end of a link that can reconnect needs an answer anyway.
func (r *Run) daemonsMayEnd() bool { return r.MaxRestarts == 0 && r.Reconnect == 0 }

var errEndedEarly = errors.New("its daemon ended without being told to")

func (r *Run) hostEnding(h *host) {
	a := r.attempt
	idle := a.state == attemptStarted && a.liveOn(h) == 0 && !a.awaitsStart(h)
	crossedRestart := h.clearing > 0 && a.requested // which will log in again
	switch {
	case h.state == hostReleased:
		return
	case h.state == hostDropped:
	case h.state == hostUp && r.daemonsMayEnd() && (idle || crossedRestart):
		r.hosts.move(h, hostReleased)
	default:
		r.drop(h, errEndedEarly)
	}
	h.ending = true
}

// awaitsStart reports whether h has said that it can run a spawn which has yet to start.
func (a *attempt) awaitsStart(h *host) bool {
	return slices.ContainsFunc(a.spawns, func(w *world) bool { return w.replies[h.index] != nil })
}

func (r *Run) hostEndedUnasked(h *host) {
	if h.state == hostDropped {
		r.hostLost(h, HostLost{Host: h.index, Err: errEndedEarly, Ended: true})
		return
	}
	r.forgetDaemon(h)
	r.abandonRanks(h) // any whose ends came while it was to clear, and so were not taken
	if r.active() && slices.ContainsFunc(r.attempt.spawns, func(w *world) bool { return w.check.pending[h] }) {
		r.connect(h)
	}
}
