package lease

import (
	"fmt"
	"slices"
)

// This file is about a relay that is leaving. Its daemon cannot end before those behind
// it, and the host can get no new one until it has. The pool's mutex is held in all of it.

func (h *host) inUse() bool { return h.used > 0 || h.login != nil && h.login.streams > 0 }

func (h *host) isBehind(relay *host) bool {
	return h.relay != nil && (h.relay == relay || h.relay.isBehind(relay))
}

// relaysForJobs reports whether a host that is reached through relay is in use.
func (p *Pool) relaysForJobs(relay *host) bool {
	return slices.ContainsFunc(p.hosts, func(h *host) bool { return h.inUse() && h.isBehind(relay) })
}

// leaveWithRelays ends the daemons behind those that are leaving, unless a job depends on them.
func (p *Pool) leaveWithRelays() {
	if !slices.ContainsFunc(p.hosts, func(h *host) bool { return h.state == leaving }) {
		return
	}
	needed := make(map[*host]bool)
	for _, h := range p.hosts {
		for g := h; g != nil && h.inUse(); g = g.relay {
			needed[g] = true
		}
	}
	for _, h := range p.hosts {
		if relay := h.leavingRelay(); relay != nil && h.state == up && !needed[h] {
			h.state, h.err = leaving, fmt.Errorf("it was reached through %s, which is shutting down", relay.Name)
			p.tend(h)
		}
	}
}

// leavingRelay returns the nearest one that h is behind, or nil.
func (h *host) leavingRelay() *host {
	relay := h.relay
	for relay != nil && relay.state != leaving {
		relay = relay.relay
	}
	return relay
}

// claimBehind keeps later jobs off the hosts behind those of some that are leaving,
// and reports whether a job is to be waited for there.
func (p *Pool) claimBehind(hosts []*host, claimed map[*host]bool) (inUse bool) {
	for _, h := range p.hosts {
		for relay := h.leavingRelay(); relay != nil; relay = relay.leavingRelay() {
			if slices.Contains(hosts, relay) {
				claimed[h], inUse = true, inUse || h.inUse()
			}
		}
	}
	return inUse
}
