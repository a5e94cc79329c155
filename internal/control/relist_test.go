package control

import (
	"slices"
	"strings"
	"testing"
)

// restartsOn lets the next attempt start, and checks which hosts it has.
func (s *site) restartsOn(t *testing.T, want string) {
	t.Helper()
	s.until(Preparing)
	s.until(Running)
	if got := names(s.run.attempt.worlds[0].hosts); strings.Join(slices.Sorted(slices.Values(got)), " ") != want {
		t.Fatalf("the job runs on %s, want %s", got, want)
	}
}

func TestLostHostTakesNoPlaceWithinTheMostHosts(t *testing.T) {
	s := startSite(t, 1, Config{Hosts: hostsNumbered(0, 1, 2), Listed: hostsNumbered(0, 1, 2), MinHosts: 1, MaxHosts: 3, MaxRestarts: 2})
	lose := func(index int) {
		s.machines[index].failures = 9
		s.lose(s.machines[index].daemon, true)
	}
	s.list = hostsNumbered(0, 1, 2)
	lose(1)
	s.restartsOn(t, "h0 h2")
	s.list = hostsNumbered(0, 1, 2, 3, 4)
	s.machines[1].failures = 0
	s.step(Restart{})
	s.restartsOn(t, "h0 h2 h3")
	lose(2)
	s.restartsOn(t, "h0 h3 h4")
	s.list = hostsNumbered(0, 1, 4)
	s.step(Restart{})
	s.restartsOn(t, "h0 h1 h4")
}

func TestWaitingHostReplacesALostOneAtTheFewestHosts(t *testing.T) {
	for want, hosts := range map[string][]Host{"h3": hostsNumbered(0), "h1 h3": hostsNumbered(0, 1)} {
		s := startSite(t, 1, Config{Hosts: hosts, Listed: hosts, MinHosts: len(hosts), MaxHosts: len(hosts), MaxRestarts: 1})
		s.list = slices.Concat(hosts, hostsNumbered(3, 4))
		s.machines[0].failures = 9
		s.lose(s.machines[0].daemon, true)
		s.restartsOn(t, want)
	}
}

func TestHostThatWasLeftOutIsTriedAgainOnlyIfTooFewWouldRemain(t *testing.T) {
	hosts := hostsNumbered(0, 1, 2, 3)
	s := startSite(t, 1, Config{Hosts: hosts, Listed: hosts, MinHosts: 2, MaxRestarts: 3})
	s.list = hosts
	for index, want := range []string{"h1 h2 h3", "h2 h3"} {
		s.machines[index].failures = 9
		s.lose(s.machines[index].daemon, true)
		s.restartsOn(t, want)
	}
	s.machines[0].failures, s.machines[2].failures = 0, 9
	s.lose(s.machines[2].daemon, true)
	s.restartsOn(t, "h0 h3")
}

func TestHostThatHasLeftTheListIsNotTriedAgain(t *testing.T) {
	hosts := hostsNumbered(0, 1, 2)
	s := startSite(t, 1, Config{Hosts: hosts, Listed: hosts, MinHosts: 2, MaxRestarts: 3})
	s.list, s.machines[2].failures = hostsNumbered(0, 1), 9
	s.lose(s.machines[2].daemon, true)
	s.restartsOn(t, "h0 h1")
	s.machines[2].failures = 0
	s.step(Restart{})
	s.restartsOn(t, "h0 h1")
}

func TestLostHostThatTheListHasReplacedTakesNoSpare(t *testing.T) {
	s := startSite(t, 1, Config{Hosts: hostsNumbered(0, 1, 2), Spares: 1, Listed: hostsNumbered(0, 1), MaxRestarts: 1})
	s.list = hostsNumbered(0, 3)
	s.machines[1].failures = 9
	s.lose(s.machines[1].daemon, true)
	s.restartsOn(t, "h0 h3")
}

func TestRelayThatLeavesTheListEndsOrElseCanJoinAgain(t *testing.T) {
	relayed := 0
	for seed := range uint64(40) { // which shapes the tree
		ships := seed%2 == 0
		s := startSite(t, seed, Config{Hosts: hostsNumbered(0, 1, 2), Listed: hostsNumbered(0, 1, 2), Ships: ships})
		first, second := s.machines[0].daemon, s.machines[1].daemon
		if second.parent != first {
			continue
		}
		relayed++
		s.list = hostsNumbered(1, 2)
		s.step(Restart{})
		s.restartsOn(t, "h1 h2")
		if first.current() != ships || second.current() != ships || len(s.run.restart.causes) != 1 {
			t.Fatalf("seed %d: that the relay's daemon lasts is %v, and that of the host behind it %v", seed, first.current(), second.current())
		}
		s.list = hostsNumbered(0, 1, 2)
		s.step(Restart{})
		s.restartsOn(t, "h0 h1 h2")
	}
	if relayed < 5 {
		t.Errorf("only %d runs had a relay", relayed)
	}
}

func TestNamedSpareStaysOneThoughItLeavesTheList(t *testing.T) {
	s := startSite(t, 1, Config{Hosts: hostsNumbered(0, 1, 2), Listed: hostsNumbered(0, 1), Spares: 1, MinHosts: 1, MaxHosts: 2, MaxRestarts: 2})
	s.list = hostsNumbered(0, 1, 2)
	s.step(Restart{})
	s.restartsOn(t, "h0 h1")
	s.list, s.machines[1].failures = hostsNumbered(0, 1), 9
	s.lose(s.machines[1].daemon, true)
	s.restartsOn(t, "h0 h2")
}
