package placement

import (
	"slices"
	"strings"
	"testing"

	"github.com/golaunch/golaunch/internal/proto"
)

func TestEveryDialectReachesTheHosts(t *testing.T) {
	type binding = proto.Binding
	for _, test := range []struct {
		mapBy, bindTo string
		want          binding
	}{
		{"L3cache", "L2", binding{Unit: "l3cache", BindTo: "l2cache"}},
		{"ppr:2:l3:PE=4", "", binding{Unit: "l3cache", PerUnit: 2, Width: 4}},
		{"numanode:2", "l1dcache:3", binding{Unit: "numa", MapCount: 2, BindTo: "l1cache", BindCount: 3}},
		{"machine", "board", binding{BindTo: "none"}},
		{"socket:PE=2,OVERSUBSCRIBE", "core:if-supported,overload-allowed", binding{Unit: "socket", Width: 2, BindTo: "core", Overload: true}},
		{"PE-LIST=4,0-1:ORDERED:HWTCPUS", "hwt", binding{CPUSet: "4,0-1", Ordered: true, Threads: true, ThreadSet: true, BindTo: "hwthread"}},
		{"package:pe-list=0,2,nolocal:rankby=fill", "", binding{Unit: "socket", CPUSet: "0,2", Fill: true}},
		{":pe-list=1,0", "cpu-list", binding{CPUSet: "1,0"}},
		{":pe-list=1,0", "cpulist:ordered", binding{CPUSet: "1,0", Width: 1}},
		{"", "user:0+2,1x2", binding{BindTo: "user", UserCPUs: "0+2,1x2"}},
	} {
		if m, err := parseMapping(test.mapBy, test.bindTo, 0); m.Binding != test.want || err != nil {
			t.Errorf("%q and %q gave %+v, %v; want %+v", test.mapBy, test.bindTo, m.Binding, err, test.want)
		}
	}
}

func TestWhatIsNotHonouredIsRefusedWithAnEquivalent(t *testing.T) {
	for _, test := range []struct{ mapBy, bindTo, want string }{
		{"socket:span", "", `SPAN is not supported; Job.MapBy = "node"`},
		{"seq", "", "Job.Pins"},
		{"dist:span", "", "with gpu"},
		{"device=mlx5_0", "", "with gpu"},
		{"slot:inherit", "", "keys map_by and bind_to"},
		{"slot:display", "", `"display" is not supported; the options are`},
		{"l4cache", "", "choose slot, node, hwthread"},
		{"node:wrap", "", "needs a count"},
		{"ppr:1:socket:ppn=2", "", "give only one"},
		{"pe-list=a", "", "not a list of CPUs"},
		{"slot:ordered", "", "needs a list"},
		{"pe-list=0:ordered", "socket", "conflicts with ORDERED"},
		{"slot:pe=2", "core:2", "conflicts with PE=2"},
		{"core:2:pe=2", "", "conflicts with PE=2"},
		{"slot:pe=2:hwtcpus", "core", "counts hardware threads"},
		{"", "ib0", "choose none, hwthread"},
		{"", "gpu:2", "Job.GPUsPerRank"},
		{"", "core:0", "from 1 to"},
		{"", "core:report", "the options are"},
		{"", "cpu-list:ordered", "without a list"},
		{"", "user:", "as in user:0+2"},
	} {
		if _, err := parseMapping(test.mapBy, test.bindTo, 0); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%q and %q gave %v, want an error with %q", test.mapBy, test.bindTo, err, test.want)
		}
	}
}

func FuzzAnyMappingPlacesEveryRankOrNone(f *testing.F) {
	f.Add("ppr:1:node:wrap:nolocal", "node:ppn=2:rankby=slot", "core:2")
	f.Add("pe-list=0,1:ordered", "ppr:2:l3:pe=2,nooversubscribe", "")
	f.Add("socket:2", ":", "user:0x2,1+2")
	f.Fuzz(func(t *testing.T, job, own, bindTo string) {
		r := request([]Host{{Index: 0, Slots: 1}, {Index: 1, Slots: 2, MaxSlots: 3}}, job, "2 3 1")
		r.BindTo, r.Programs[1].MapBy = bindTo, own
		plan, err := New(r)
		if err != nil {
			return
		}
		placed, err := plan.Place(map[int][]int{0: {2, 2}, 1: {2, 2}})
		if err != nil {
			return
		}
		onSecond := slices.DeleteFunc(slices.Clone(placed.HostOf), func(host int) bool { return host != 1 })
		if len(placed.HostOf) != 6 || len(onSecond) > 3 {
			t.Errorf("the ranks are on %v", placed.HostOf)
		}
	})
}
