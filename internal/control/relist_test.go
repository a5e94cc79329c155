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
