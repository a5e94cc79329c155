package control

import "time"

// A stray is a lost host on which processes of the run may be left. A new
// daemon ends what an old one left, so to reach such a host is to clean it.
type stray struct {
	host *host

	// lasts is how long ranks may run on there, if it cannot be reached. It is
	// zero if they are believed to have ended, and nobody need be warned.
	lasts time.Duration
	dial  bool
}

// strayWait is how long a login to a stray may hold up a restart, or the end.
const strayWait = 15 * time.Second

// findStrays judges a host that is being lost, and those behind it. Ended says
// that its daemon is dead, or has seen the end of its link, and moving that its ranks are to be replaced.
func (r *Run) findStrays(h *host, behind []*host, ended, moving bool) (strays []*stray) {
	for _, g := range append([]*host{h}, behind...) {
		if g.state == hostDialing {
			continue
		}
		// An orphan waits to be reconnected to by a parent that never will.
		orphan := g != h && r.Reconnect > 0
		s, hasRanks := &stray{host: g}, r.attempt.liveOn(g) > 0
		if hasRanks && (!ended || orphan) {
			s.lasts = r.strayTime(g, h.broken && !ended && h.state != hostDropped)
		}
		// Even a dead daemon may have left descendants, if its keeper died too.
		s.dial = orphan || hasRanks && (moving || r.restartsLeft())
		switch a := r.attempt; {
		case s.dial || s.lasts > 0:
			strays = append(strays, s)
		case hasRanks || a.uses[g] == nil || !a.uses[g].started:
		case r.state != Clearing: // only a restart is worth a login for the children of ranks that have ended
			a.uses[g].unswept = true
		case a.uncleared[g] && r.strays[g.index] == nil:
			strays = append(strays, &stray{host: g, dial: true})
		}
	}
	return strays
}

// strayTime returns how long a daemon that hears nothing more keeps its ranks.
// Waited says that the time to reconnect is already over.
func (r *Run) strayTime(h *host, waited bool) time.Duration {
	if waited || h.Local {
		return r.HostTimeout
	}
	return r.HostTimeout + r.Reconnect
}

// cleanStrays dials those that are worth it, and warns of the rest. Lost may be nil.
func (r *Run) cleanStrays(lost *host, strays []*stray) {
	var dialed, others []*stray
	var behind []*host
	for _, s := range strays {
		if !s.dial {
			others = append(others, s)
			continue
		}
		r.strays[s.host.index], dialed = s, append(dialed, s)
		if s.host == lost {
			r.connect(lost) // alone, since it is the least likely to make a relay
		} else {
			behind = append(behind, s.host)
		}
	}
	r.connect(behind...)
	r.warnOfStrays(others)
	if len(dialed) > 0 {
		r.ending.released = false
		r.after(strayWait, func() { r.giveUpStrays(dialed...) })
	}
}

// cleanIdleStrays dials the hosts that were lost after their ranks had ended.
func (r *Run) cleanIdleStrays() {
	var strays []*stray
	for _, h := range r.hosts.all {
		if u := r.attempt.uses[h]; u != nil && u.unswept && h.state == hostDown {
			strays = append(strays, &stray{host: h, dial: true})
		}
	}
	r.cleanStrays(nil, strays)
}

// strayUnreachable is called when a host goes down, which may be a stray's new daemon.
func (r *Run) strayUnreachable(h *host) {
	if s := r.strays[h.index]; s != nil {
		r.giveUpStrays(s)
	}
}

// giveUpStrays stops waiting for those that have not been cleaned.
func (r *Run) giveUpStrays(strays ...*stray) {
	var left []*stray
	for _, s := range strays {
		if r.strays[s.host.index] == s {
			delete(r.strays, s.host.index)
			left = append(left, s)
		}
	}
	r.warnOfStrays(left)
}

func (r *Run) warnOfStrays(strays []*stray) {
	var warning WarnOfStrays
	for _, s := range strays {
		if s.lasts > 0 {
			warning = WarnOfStrays{append(warning.Hosts, s.host.Name), max(warning.For, s.lasts)}
		}
	}
	if len(warning.Hosts) > 0 {
		r.do(warning)
	}
}
