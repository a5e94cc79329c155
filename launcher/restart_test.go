package launcher

import (
	"log/slog"
	"testing"
)

func TestHostsThatOnlyWaitedForASilentParentUseNoSpares(t *testing.T) {
	r := &run{hosts: newHosts(3), layout: new(layout), log: slog.New(slog.DiscardHandler)}
	r.restart.spares = []Host{{Name: "spare1"}, {Name: "spare2"}}
	parent, children := r.hosts[0], r.hosts[1:]
	branch(parent, children, 2)
	parent.dialed = true
	r.replaceLost(&world{hosts: r.hosts, unready: map[*host]bool{parent: true, children[0]: true, children[1]: true}})
	if !parent.replaced || len(r.restart.spares) != 1 {
		t.Errorf("the parent is replaced: %v; the spares left are %v", parent.replaced, r.restart.spares)
	}
}
