package lease

import (
	"fmt"
	"iter"
	"slices"
)

// This file is about a relay that is leaving. Its daemon cannot end before those behind
// it, and the host can get no new one until it has. The pool's mutex is held in all of it.

func (h *host) inUse() bool { return h.used > 0 || h.login != nil && h.login.streams > 0 }

// relays yields those through which h is reached, the nearest first.
func (h *host) relays() iter.Seq[*host] {
	return func(yield func(*host) bool) {
		for relay := h.relay; relay != nil && yield(relay); relay = relay.relay {
		}
	}
}

// needed returns the hosts that are in use, and their relays.
func (p *Pool) needed() map[*host]bool {
	needed := make(map[*host]bool)
	for _, h := range p.hosts {
		if h.inUse() {
			needed[h] = true
			for relay := range h.relays() {
				needed[relay] = true
			}
		}
	}
	return needed
}

// relaysForJobs reports whether a host that is reached through relay is in use.
func (p *Pool) relaysForJobs(relay *host) bool {
	return slices.ContainsFunc(p.hosts, func(h *host) bool { return h.inUse() && slices.Contains(slices.Collect(h.relays()), relay) })
}

// leaveWithRelays ends the daemons behind those that are leaving, unless a job depends on them.
func (p *Pool) leaveWithRelays() {
	if !slices.ContainsFunc(p.hosts, func(h *host) bool { return h.state == leaving }) {
		return
	}
	needed := p.needed()
	for _, h := range p.hosts {
		for relay := range h.relays() {
			if relay.state == leaving && h.state == up && !needed[h] {
				h.state, h.err = leaving, fmt.Errorf("it was reached through %s, which is shutting down", relay.Name)
				p.tend(h)
			}
		}
	}
}

// claimBehind keeps later jobs off the hosts behind those of some that are leaving,
// and reports whether a job is to be waited for there.
func (p *Pool) claimBehind(hosts []*host, claimed map[*host]bool) (inUse bool) {
	for _, h := range p.hosts {
		for relay := range h.relays() {
			if relay.state == leaving && slices.Contains(hosts, relay) {
				claimed[h], inUse = true, inUse || h.inUse()
			}
		}
	}
	return inUse
}
