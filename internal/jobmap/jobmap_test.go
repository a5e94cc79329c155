package jobmap

import (
	"reflect"
	"testing"

	"github.com/golaunch/golaunch/internal/proto"
)

func TestMapFindsEachRankAndKeepsHostsOfOneNameApart(t *testing.T) {
	p := &proto.Prepare{Layout: proto.NewLayout([]int{7, 2, 5, 7, 2}), Apps: []proto.App{{Ranks: 2}, {Ranks: 3}}}
	m := New(p, proto.Names{}.Add("box").Add("box").Add("box-7"), 2, "box")
	want := []Host{{7, "box-7", []int{0, 3}}, {2, "box", []int{1, 4}}, {5, "box-7-5", []int{2}}}
	if !reflect.DeepEqual(m.Hosts, want) {
		t.Fatalf("the hosts are %v, want %v", m.Hosts, want)
	}
	for rank, app := range []int{0, 0, 1, 1, 1} {
		if h, local := m.HostOf(rank); h.Ranks[local] != rank || m.Named(h.Name) != h || m.AppOf(rank) != app {
			t.Errorf("rank %d is number %d of %v, in program %d", rank, local, h, m.AppOf(rank))
		}
	}
	if !m.Cyclic() {
		t.Error("the ranks are dealt in turn")
	}
}
