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

func TestSpareIsNoReasonToShrinkDuringABreakAtTheHead(t *testing.T) {
	s := startSite(t, 1, Config{Hosts: hostsNumbered(0, 1, 2, 3), Spares: 1, MinHosts: 1, MaxRestarts: 9})
	s.loseForGood(3)
	s.machines[3].failures = 1 << 20
	for s.run.restart.counted() < 3 {
		s.until(Preparing)
		s.until(Clearing)
	}
	for _, m := range s.machines {
		m.failures = 0
	}
	if s.until(Running); len(s.run.attempt.worlds[0].hosts) != 3 {
		t.Errorf("the job runs on %s", names(s.run.attempt.worlds[0].hosts))
	}
}

// loseForGood cuts off the first hosts, which no login reaches again.
func (s *site) loseForGood(count int) {
	for _, m := range s.machines[:count] {
		if m.failures = 1 << 20; m.daemon != nil && m.daemon.parent == nil {
			s.lose(m.daemon, false)
		}
	}
}

func TestJobThatReachesNoHostUsesUpItsRestarts(t *testing.T) {
	s := startSite(t, 1, Config{Hosts: hostsNumbered(0, 1, 2), MinHosts: 1, MaxRestarts: 3})
	s.loseForGood(3)
	for steps := 0; s.run.state != Finishing; steps++ {
		if steps > 10_000 || !s.move() && !s.tick() {
			t.Fatalf("the run is still %s, after %d restarts", s.run.state, s.run.restart.counted())
		}
	}
}

func TestWaitingHostsReplaceAllThatWereCutOff(t *testing.T) {
	hosts := hostsNumbered(0, 1)
	s := startSite(t, 1, Config{Hosts: hosts, Listed: hosts, MinHosts: 2, MaxHosts: 2, MaxRestarts: 1})
	s.list = hostsNumbered(0, 1, 2, 3)
	s.loseForGood(2)
	s.restartsOn(t, "h2 h3")
}

func TestHostsWhoseLoginsFellInTheBreakGetAnother(t *testing.T) {
	for seed := range uint64(400) {
		spares := int(seed % 2)
		s := startSite(t, seed, Config{Hosts: hostsNumbered(0, 1, 2, 3)[:3+spares], Spares: spares, MinHosts: 1, MaxRestarts: 99})
		s.loseForGood(3 + spares)
		s.until(Clearing)
		for range seed / 2 {
			_ = s.move() || s.tick()
		}
		for _, m := range s.machines {
			m.failures = 0
		}
		s.until(Running)
		restart := s.run.restart
		if hosts := s.run.attempt.worlds[0].hosts; len(hosts) != 3 || len(restart.spares)+len(restart.passedOver) != spares {
			t.Errorf("seed %d: the job runs on %s, with the spares %s and %s", seed, names(hosts), names(restart.spares), names(restart.passedOver))
		}
	}
}

func TestHostThatStaysDownAfterABreakIsLeftOut(t *testing.T) {
	s := startSite(t, 1, Config{Hosts: hostsNumbered(0, 1, 2), MinHosts: 1, MaxRestarts: 1})
	s.loseForGood(3)
	s.machines[0].failures, s.machines[1].failures = 0, 0
	s.restartsOn(t, "h0 h1")
}

func TestHostThatLeavesTheListIsNoLongerASpare(t *testing.T) {
	s := startSite(t, 1, Config{Hosts: hostsNumbered(0, 1, 2, 3), Listed: hostsNumbered(0, 1), Spares: 2, MinHosts: 2, MaxRestarts: 9})
	lose := func(index int, ended bool) {
		m := s.machines[index]
		s.kill(m.daemon)
		m.daemon, m.failures = nil, 9
		s.events = append(s.events, HostLost{Host: index, Err: errSite, Ended: ended}) // s.lose may blame a relay
	}
	s.list = hostsNumbered(0, 1)
	lose(0, false)
	lose(1, false)
	s.restartsOn(t, "h2 h3")
	s.machines[0].failures, s.machines[1].failures, s.list = 0, 0, hostsNumbered(1)
	lose(2, true)
	s.restartsOn(t, "h1 h3")
}
