package placement

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/golaunch/golaunch/internal/proto"
)

func TestRanksFillHostsInOrderAndTheExcessIsSpread(t *testing.T) {
	for name, c := range map[string]struct {
		hosts      []Host
		load, want []int
		ranks      int
	}{
		"too few for all": {[]Host{{Slots: 2}, {Slots: 2}, {Slots: 2}}, []int{0, 0, 0}, []int{2, 1, 0}, 3},
		"one per slot":    {[]Host{{Slots: 1}, {Slots: 3}}, []int{0, 0}, []int{1, 3}, 4},
		"excess":          {[]Host{{Slots: 1}, {Slots: 4}}, []int{0, 0}, []int{3, 5}, 8},
		"a ceiling":       {[]Host{{Slots: 1, MaxSlots: 2}, {Slots: 1}}, []int{0, 0}, []int{2, 5}, 7},
		"slots in use":    {[]Host{{Slots: 2}, {Slots: 2}}, []int{2, 1}, []int{0, 1}, 1},
		"one overfull":    {[]Host{{Slots: 1}, {Slots: 1}}, []int{4, 1}, []int{1, 3}, 4},
	} {
		if got, err := share(c.hosts, c.load, c.ranks); err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, %v; want %v", name, got, err, c.want)
		}
	}
}

func TestTooManyRanksForTheCeilingsSaysHowManyFit(t *testing.T) {
	_, err := share([]Host{{Slots: 1, MaxSlots: 2}, {Slots: 3, MaxSlots: 3}}, []int{0, 0}, 6)
	if err == nil || !strings.Contains(err.Error(), "room for 5") {
		t.Errorf("the error is %v", err)
	}
}

func TestAnyPlacementIsCompleteEvenAndWithinCeilings(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		hosts, ranks, room := make([]Host, 1+rng.IntN(5)), 1+rng.IntN(30), 0
		for i := range hosts {
			h := &hosts[i]
			h.Slots = 1 + rng.IntN(4)
			if rng.IntN(2) == 0 {
				h.MaxSlots = h.Slots + rng.IntN(3)
				room += h.MaxSlots
			} else {
				room += ranks
			}
		}
		counts, err := share(hosts, make([]int, len(hosts)), ranks)
		if (err == nil) != (ranks <= room) {
			t.Fatalf("%d ranks on %v gave the error %v", ranks, hosts, err)
		} else if err != nil {
			continue
		}
		hostOf := inBlocks(counts)
		ok := len(hostOf) == ranks && slices.IsSorted(hostOf)
		for i, h := range hosts {
			excess, full := counts[i]-h.Slots, h.MaxSlots > 0 && counts[i] >= h.MaxSlots
			ok = ok && (!full || counts[i] == h.MaxSlots)
			for j, other := range hosts {
				skipped := excess < 0 && (j > i && counts[j] > 0 || counts[j] > other.Slots)
				uneven := excess >= 0 && !full && counts[j]-other.Slots > excess+1
				ok = ok && !skipped && !uneven
			}
		}
		if !ok {
			t.Fatalf("%d ranks on %v were placed as %v", ranks, hosts, counts)
		}
	}
}

func place(t *testing.T, plan *Plan) Placement {
	t.Helper()
	placed, err := plan.Place(nil)
	if err != nil {
		t.Fatal(err)
	}
	return placed
}

func TestASlotCountsOnceThoughProgramsShareItsHost(t *testing.T) {
	hosts := []Host{{Index: 0, Slots: 4}, {Index: 1, Slots: 4}}
	one := proto.App{Args: []string{"a"}, Ranks: 1}
	plan, err := New(&Request{Hosts: hosts, Programs: []Program{{App: one, Hosts: hosts[:1]}, {App: one, Hosts: hosts[1:]}}})
	if err != nil {
		t.Fatal(err)
	}
	if got := place(t, plan).Slots; got != 8 {
		t.Errorf("there are %d slots, want 8", got)
	}
}

func TestReplacementGetsTheSameRanks(t *testing.T) {
	hosts, all := []Host{{Index: 0, Slots: 2}, {Index: 1, Slots: 1}}, proto.App{Args: []string{"a"}}
	for name, request := range map[string]*Request{
		"listed":    {Hosts: hosts, Programs: []Program{{App: all}}},
		"own hosts": {Programs: []Program{{App: all, Hosts: hosts}}},
		"pinned":    {Programs: []Program{{App: all}}, Pins: []Pin{{Host: 0}, {Host: 0}, {Host: 1}}},
	} {
		plan, err := New(request)
		if err != nil {
			t.Fatal(err)
		}
		before := place(t, plan)
		plan.Move([]Move{{0, 7}})
		if after := place(t, plan); !slices.Equal(before.HostOf, []int{0, 0, 1}) || !slices.Equal(after.HostOf, []int{7, 7, 1}) {
			t.Errorf("%s: the hosts were %v, and are now %v", name, before.HostOf, after.HostOf)
		}
	}
}
