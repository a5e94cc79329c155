package lease

import (
	"testing"

	"github.com/golaunch/golaunch/internal/control"
)

func TestJobThatWaitsForARelayClaimsTheHostsBehindAnotherThatIsLeaving(t *testing.T) {
	p := new(Pool)
	for i, state := range []hostState{leaving, leaving, up, up} {
		p.hosts = append(p.hosts, newHost(control.Host{}, i, false))
		p.hosts[i].state = state
	}
	top, middle, leaf, apart := p.hosts[0], p.hosts[1], p.hosts[2], p.hosts[3]
	middle.relay, leaf.relay, leaf.used = top, middle, 1
	claimed := make(map[*host]bool)
	if waits := p.claimBehind([]*host{top}, claimed); !waits || !claimed[leaf] || claimed[apart] {
		t.Errorf("it waits: %v; it claims the host behind: %v, and the other: %v", waits, claimed[leaf], claimed[apart])
	}
}
