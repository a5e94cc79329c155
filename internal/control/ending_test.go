package control

import "testing"

func TestDaemonWithShippedFilesOutlastsItsRanks(t *testing.T) {
	for _, ships := range []bool{false, true} {
		s := startSite(t, 1, Config{Hosts: hostsNumbered(0, 1), Ships: ships})
		s.withoutMPI, s.machines[0].daemon.hung = 100, true
		for s.move() {
		}
		if lasts := s.machines[1].daemon != nil; lasts != ships {
			t.Errorf("that the job ships is %v, and that a finished host keeps its daemon is %v", ships, lasts)
		}
	}
}
