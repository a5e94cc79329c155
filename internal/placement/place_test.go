package placement

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/golaunch/golaunch/internal/proto"
)

// request returns one for programs that are each written RANKS or RANKS/MAPBY.
// Host 0 is the head's.
func request(hosts []Host, mapBy, programs string) *Request {
	r := &Request{Hosts: hosts, MapBy: mapBy, IsLocal: func(host int) bool { return host == 0 }}
	for program := range strings.FieldsSeq(programs) {
		ranks, own, _ := strings.Cut(program, "/")
		n, _ := strconv.Atoi(ranks)
		r.Programs = append(r.Programs, Program{App: proto.App{Args: []string{"a"}, Ranks: n}, MapBy: own})
	}
	return r
}

func TestMappingsChooseHosts(t *testing.T) {
	hosts := []Host{{Index: 0, Slots: 2}, {Index: 1, Slots: 2, MaxSlots: 3}, {Index: 2, Slots: 2}}
	for _, test := range []struct{ mapBy, programs, want string }{
		{"ppr:1:node:wrap", "5", "[0 1 2 0 1]"},
		{"ppr:2:node:wrap", "3 10", "[0 0 1 1 2 2 0 0 1 2 2 0 0]"},
		{"ppr:2:node:wrap", "0", "[0 0 1 1 2 2]"},
		{"ppr:1:node:wrap:nolocal", "9", "[1 2 1 2 1 2 2 2 2]"},
		{"ppr:1:node:wrap:nooversubscribe", "4", "room for 3"},
		{"ppr:1:node", "4", "room for 3"},
		{"node:ppn=2", "0", "[0 1 2 0 1 2]"},
		{"node:ppn=2", "4", "[0 1 0 1]"},
		{"socket:ppn=1:wrap", "4", "[0 1 2 0]"},
		{"slot:rankby=node", "3", "[0 1 0]"},
		{"node:rankby=slot", "4", "[0 0 1 2]"},
		{"slot:nolocal", "0", "[1 1 2 2]"},
		{"node:nolocal:nooversubscribe", "5", "room for 4 on 3 host(s); add hosts, or allow more on each (NOLOCAL"},

		{"", "2/node 3/slot", "[0 1 0 1 2]"},
		{"", "1/slot 3/node", "[0 0 1 2]"},
		{"", "2/node 3/node", "[0 1 0 1 2]"},
		{"node", "2 3", "[0 1 2 0 1]"},
		{"node", "2 3/node:pe=2", "[0 1 2 0 1]"},
		{"", "2/ppr:1:node 2/ppr:1:node", "[0 1 0 1]"},
		{"", "2/ppr:2:node 2/ppr:2:node", "[0 0 1 1]"},
		{"", "3/ppr:2:node 3/ppr:2:node", "[0 0 1 1 2 2]"},
		{"", "1/ppr:1:node 2/ppr:2:node", "[0 0 1]"},
		{"", "2/ppr:2:node 4/ppr:3:node", "[0 0 1 1 1 2]"},
		{"", "3/ppr:2:node 4/ppr:2:node", "[0 0 1 1 1 2 2]"},
		{"", "0/ppr:2:node 4/ppr:4:node", "[0 0 1 1 2 2 0 0 0 0]"},
		{"", "4/ppr:3:node 5/ppr:3:node", "[0 0 0 1 1 1 2 2 2]"},
		{"", "5/ppr:3:node 4/ppr:3:node", "[0 0 0 1 1 1 2 2 2]"},
		{"", "2/slot 2/ppr:1:node", "[0 0 1 2]"},
		{"", "2/slot 3/ppr:1:node", "[0 0 0 1 2]"},
		{"", "0/ppr:1:node 0/ppr:2:node", "[0 1 2 0 0 1 1 2 2]"},
		{"", "0/node 0/ppr:1:node", "[0 1 2 0 1 2]"},
		{"", "1 0/slot:nolocal", "[0 1 1 2 2]"},
		{"", "0/node 0", "neither a nor a"},
		{"", "1 4/ppr:1:node", "program 2, a: 4 ranks were asked for"},
		{"", "1 1/shelf", `program 2, a: cannot map by "shelf"`},
		{"ppr:1:node:wrap", "2 1/node 2", "[0 1 0 2 0]"},
		{"", "0/ppr:1:socket 3/ppr:1:gpu", "[0 1 1 2 0 0 2]"},
	} {
		var placed Placement
		plan, err := New(request(hosts, test.mapBy, test.programs))
		if err == nil {
			placed, err = plan.Place(map[int][]int{0: {1, 2}, 1: {2, 0}, 2: {1, 1}})
		}
		if got := fmt.Sprint(placed.HostOf, err); !strings.Contains(got, test.want) {
			t.Errorf("%s by %q gave %s, want %s", test.programs, test.mapBy, got, test.want)
		}
	}
}

func TestHostsCountOnlyWhatTheirProgramsNeed(t *testing.T) {
	hosts := []Host{{Index: 0, Slots: 1}, {Index: 1, Slots: 1}, {Index: 2, Slots: 1}}
	r := request(hosts, "", "1 0/ppr:1:gpu:nolocal 0/ppr:2:socket:pe-list=0-3 0/ppr:2:gpu")
	r.Programs[2].Hosts, r.Programs[3].Hosts = hosts[:1], hosts[2:]
	plan, err := New(r)
	if err != nil {
		t.Fatal(err)
	}
	want := []proto.Count{
		{Units: proto.Units{Unit: "gpu"}, Except: []int{0}},
		{Units: proto.Units{Unit: "socket", CPUSet: "0-3"}, Except: []int{1, 2}},
	}
	if got := plan.Survey(); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestEachProgramGetsWhatTheWholeListWouldGiveIt(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 3000 {
		hosts := make([]Host, 1+rng.IntN(8))
		for i := range hosts {
			hosts[i] = Host{Index: i, Slots: 1 + rng.IntN(3)}
			hosts[i].MaxSlots = rng.IntN(2) * (hosts[i].Slots + rng.IntN(3))
		}
		var (
			programs string
			want     []int
			wantErr  error
		)
		load := make([]int, len(hosts))
		for n := 1 + rng.IntN(6); n > 0 && wantErr == nil; n-- {
			m, ranks := mapping{hostRule: hostRule{cyclic: rng.IntN(2) == 0}}, 1+rng.IntN(5)
			programs += fmt.Sprintf(" %d/%s", ranks, map[bool]string{false: "slot", true: "node"}[m.cyclic])
			var more []int
			more, wantErr = m.deal(hosts, load, ranks)
			for _, host := range more {
				want = append(want, host)
				load[host]++
			}
		}
		plan, err := New(request(hosts, "ppr:1:node", programs)) // so that each is placed by itself
		if err != nil {
			t.Fatal(err)
		}
		if got, err := plan.Place(nil); (err == nil) != (wantErr == nil) || err == nil && !slices.Equal(got.HostOf, want) {
			t.Fatalf("%s on %v gave %v, %v; want %v, %v", programs, hosts, got.HostOf, err, want, wantErr)
		}
	}
}

// Work is measured by the memory that is allocated, and by the looks at a host,
// each of which asks under NOLOCAL whether it is the head's.
func TestWorkIsInProportionToProgramsAndHosts(t *testing.T) {
	const n = 2000
	hosts := make([]Host, n)
	for i := range hosts {
		hosts[i] = Host{Index: i, Slots: 1, MaxSlots: 2}
	}
	for _, test := range []struct {
		mapBy, twoPrograms string
		own                []Host
	}{
		{"", "1/slot:nolocal 2/node:nolocal", nil},
		{"", "1/ppr:1:node:nolocal 2/ppr:2:node:nolocal", nil},
		{"ppr:1:node:wrap:nolocal", "2 1/node:nolocal", nil},
		{"slot:nolocal", "1 2", hosts},
		{"ppr:1:node:wrap:nolocal", "1 2", []Host{{Index: 1, Slots: 1}}},
	} {
		r, looks := request(hosts, test.mapBy, strings.Repeat(test.twoPrograms+" ", n/2)), 0
		for i := range r.Programs {
			r.Programs[i].Hosts = test.own
		}
		r.IsLocal = func(host int) bool { looks++; return host == 0 }
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		plan, err := New(r)
		if err != nil {
			t.Fatal(err)
		}
		place(t, plan)
		runtime.ReadMemStats(&after)
		if bytes := after.TotalAlloc - before.TotalAlloc; looks > 10*n || bytes > 4096*n {
			t.Errorf("%s by %q: %d programs took %d looks and %d bytes", test.twoPrograms, test.mapBy, n, looks, bytes)
		}
	}
}

func TestRankFileRefusesWhatWouldOverruleIt(t *testing.T) {
	for _, test := range []struct{ mapBy, bindTo, want string }{
		{"node", "", "already says where"},
		{"slot:pe-list=0", "", "already gives the ranks their CPUs"},
		{"", "user:0", "already gives the ranks their CPUs"},
		{"slot:nolocal", "", "rank 1 on this host"},
	} {
		r := request(nil, "", "1 1")
		r.Pins = []Pin{{Host: 0, CPUs: "0"}, {Host: 0}}
		r.Programs[1].MapBy, r.Programs[1].BindTo = test.mapBy, test.bindTo
		plan, err := New(r)
		if err == nil {
			_, err = plan.Place(nil)
		}
		if err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%+v gave %v", test, err)
		}
	}
}
