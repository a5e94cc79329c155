package control

import "testing"

func TestBreakAtTheHeadCostsNoHostAndNoSpare(t *testing.T) {
	for seed := range uint64(60) { // which shapes the tree
		spares, failures := int(seed%2), 0
		if spares == 0 {
			failures = int(seed / 2 % 4) // of each host's logins, until the network is back
		}
		s := startSite(t, seed, Config{Hosts: hostsNumbered(0, 1, 2, 3)[:3+spares], Spares: spares, MinHosts: 1, MaxRestarts: 9})
		var direct []*daemon
		for _, m := range s.machines[:3] {
			if m.failures = failures; m.daemon.parent == nil {
				direct = append(direct, m.daemon)
			}
		}
		for _, d := range direct {
			s.lose(d, false)
		}
		s.restartsOn(t, "h0 h1 h2")
	}
}
