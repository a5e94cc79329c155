package launcher

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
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
			if h.Slots = 1 + rng.IntN(4); rng.IntN(2) == 0 {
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

func TestUniverseCountsASlotOnceThoughProgramsShareItsHost(t *testing.T) {
	j := Command(t.Context(), "")
	j.Hosts = []Host{{Name: "ash", Slots: 4}, {Name: "elm", Slots: 4}}
	j.Programs = []Program{
		{Args: []string{"boss"}, Ranks: 1, Hosts: j.Hosts[:1]},
		{Args: []string{"worker"}, Ranks: 1, Hosts: j.Hosts[1:]},
	}
	r, err := newRun(j)
	if err != nil {
		t.Fatal(err)
	}
	if got := r.worlds[0].spec.Universe; got != 8 {
		t.Errorf("the universe has %d slots, want 8", got)
	}
}

func TestHeadIsNoSpareForItselfUnderAnotherName(t *testing.T) {
	j := Command(t.Context(), "true")
	j.Hosts, j.SpareHosts, j.MaxRestarts = []Host{{Name: "localhost"}}, []Host{{Name: "127.0.0.1"}}, 1
	if _, err := j.Plan(); err == nil || !strings.Contains(err.Error(), "cannot be a spare") {
		t.Errorf("got %v, want the spare to be refused", err)
	}
}
