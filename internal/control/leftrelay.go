package control

import "slices"

// This file deals with a host that is out of the job, while others are reached through it.
//
// Its daemon can end only with theirs. A job that ships would lose their directories
// by that, so there it stays up, and may join again. Any other job logs in to them afresh.

// neededRelays returns the hosts through which those of the job are reached.
func (r *Run) neededRelays() map[*host]bool {
	needed := make(map[*host]bool)
	for _, h := range r.hosts.all {
		for g := h.relay; h.listed && g != nil && !needed[g]; g = g.relay {
			needed[g] = true
		}
	}
	return needed
}

// dismiss ends the daemons of those of the hosts that are out of the job, but for its relays.
func (r *Run) dismiss(hosts []*host) {
	if len(hosts) == 0 {
		return
	}
	s, needed := &r.restart, r.neededRelays()
	for _, h := range hosts {
		switch {
		case h.listed || h.merged() || slices.Contains(s.relays, h):
		case needed[h] && h.state == hostUp:
			s.relays = append(s.relays, h)
		default:
			r.endIdleDaemon(h)
		}
	}
}

// leftRelays returns the hosts that are out of the job, and that it needs all the same.
func (r *Run) leftRelays() []*host {
	needed := r.neededRelays()
	return r.hosts.where(func(h *host) bool { return needed[h] && !h.current().listed && h.state == hostUp })
}

// endLeftRelays ends those and the daemons behind them, and prepares the attempt again, which
// is no restart. It waits until the job's hosts have passed, since until then it may want them back.
func (r *Run) endLeftRelays() {
	relays := r.leftRelays()
	hosts := r.hosts.where(func(h *host) bool { return h.connected() && h.dependsOn(relays) })
	r.clearAttempt()
	for _, h := range hosts {
		r.attempt.uncleared[h] = true
	}
	r.release(false, hosts...)
	r.watchClearing(hosts, func(h *host) bool { return h.state == hostReleased })
}

// keepFilesBehind has the job's hosts keep their directories when some relays end.
func (r *Run) keepFilesBehind(relays []*host) {
	if !r.Ships || len(relays) == 0 {
		return
	}
	hosts := r.hosts.where(func(h *host) bool { return h.listed && h.state == hostUp && h.dependsOn(relays) })
	for _, h := range hosts {
		h.keepsFiles = true
	}
	r.do(KeepFiles{indexes(hosts)})
}

// dependsOn reports whether h is one of the relays, or is reached through one.
func (h *host) dependsOn(relays []*host) bool {
	for h != nil && !slices.Contains(relays, h) {
		h = h.relay
	}
	return h != nil
}
