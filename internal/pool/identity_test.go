package pool

import (
	"testing"

	"github.com/golaunch/golaunch/internal/control"
	"github.com/golaunch/golaunch/internal/proto"
)

func TestIdentityOutlastsADaemonUntilTheNextGivesAnother(t *testing.T) {
	f := newFixture(t, 0)
	relay := f.up()
	relay.send(0, 2, &proto.Identity{ID: "a"})
	relay.send(0, 1, &proto.Gone{Host: 2, Err: "killed"})
	f.expectLoss(2, "killed")
	relay.send(0, 1, &proto.Identity{ID: "a"})
	f.expect(control.SameHost{Host: 1, Other: 2})

	f.session.Do(control.Connect{Hosts: []int{2}})
	moved := <-f.logins[2]
	moved.send(0, 2, &proto.Identity{ID: "b"})
	moved.send(1, 2, new(proto.Suspended))
	f.expect(control.HostUp{Host: 2}, control.Message{Host: 2, Message: new(proto.Suspended)})
	relay.send(0, 0, &proto.Identity{ID: "a"})
	f.expect(control.SameHost{Host: 0, Other: 1})

	moved.send(0, 2, &proto.Identity{ID: "a"})
	f.expectLoss(2, "one identity")
}
