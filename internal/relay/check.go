package relay

import (
	"fmt"
	"reflect"

	"github.com/golaunch/golaunch/internal/proto"
)

// check says what is wrong with a message that came on c's link, if anything.
// Only the relay can know: further up, it would be the relay that looked bad.
// The caller holds mu.
func (r *Relay) check(c *child, h proto.Header, m proto.Message) error {
	bad := func(format string, args ...any) error {
		return fmt.Errorf("its daemon sent a bad %s message: %s", reflect.TypeOf(m).Elem().Name(), fmt.Sprintf(format, args...))
	}
	const elsewhere = "host %d is not reached through it"
	if !proto.GoesUp(m) {
		return bad("only a parent may send that")
	}
	if r.routes.to(h.From) != c {
		return bad(elsewhere, h.From)
	}
	switch m := m.(type) {
	case *proto.Connected:
		if m.Host < 0 {
			return bad("there is no host %d", m.Host)
		}
		if r.inTree(m.Host) {
			return bad("host %d is in the tree already", m.Host)
		}
	case *proto.Gone:
		// A host that could not be dialed has no route.
		if m.Host == r.Host || r.routes[m.Host] != nil && !r.isChildOf(m.Host, h.From) {
			return bad("host %d is no child of host %d", m.Host, h.From)
		}
	case *proto.Reconnecting:
		if !r.isChildOf(m.Host, h.From) {
			return bad("host %d is no child of host %d", m.Host, h.From)
		}
	case *proto.Fence:
		for _, host := range m.Hosts {
			if r.routes.to(host) != c {
				return bad(elsewhere, host)
			}
		}
		if m.Entered < 1 || m.Entered > m.Members.Size() {
			return bad("%d ranks cannot have entered it", m.Entered)
		}
	}
	return nil
}

func (r *Relay) inTree(host int) bool {
	return host == r.Host || r.routes[host] != nil || r.children[host] != nil
}

func (r *Relay) isChildOf(host, parent int) bool {
	route := r.routes[host]
	return route != nil && route.parent == r.routes[parent]
}
