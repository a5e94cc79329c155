package exchange

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/pmi"
)

func TestBarriersCompleteAmongSurvivorsAndNoSooner(t *testing.T) {
	for seed := range uint64(2000) {
		w := newWorld(t, 3, []int{0, 0, 1, 1, 2})
		w.tolerant, w.random = true, rand.New(rand.NewPCG(seed, 0))
		live := slices.Clone(w.ranks[0])
		entered, left := make(map[*Rank]int), make(map[*Rank]int)
		const rounds = 3
		for range 400 {
			w.step()
			r := live[w.random.IntN(len(live))]
			if len(live) > 1 && w.random.IntN(40) == 0 {
				live = slices.DeleteFunc(live, func(other *Rank) bool { return other == r })
				// The hub hears of the death before the part of a barrier that it completes.
				w.exited = append(w.exited, r.Proc)
				w.hub.Exit(r.Proc)
				r.Exit()
			} else if entered[r] == left[r] && entered[r] < rounds {
				entered[r]++
				r.Fence(nil, "", func(_ uint32, err error) {
					left[r]++
					early := slices.ContainsFunc(live, func(other *Rank) bool { return entered[other] < left[r] })
					if slices.Contains(live, r) && (err != nil || early) {
						t.Fatalf("seed %d: rank %d left barrier %d with error %v; too early: %v", seed, r.Proc.Rank, left[r], err, early)
					}
				})
			}
		}
		w.settle()
		if !slices.ContainsFunc(live, func(r *Rank) bool { return entered[r] == left[r] }) {
			t.Fatalf("seed %d: all survivors are in a barrier for good", seed)
		}
	}
}

func TestSubscriberIsToldOfDeathsBeforeAndAfter(t *testing.T) {
	w := newWorld(t, 1, []int{0, 0, 0, 0})
	r := w.ranks[0][0]
	r.job.spec.FaultTolerant = true
	w.nodes[0].Deliver(&proto.Died{Ranks: proto.Set{{First: 3, Count: 1}, {First: 4, Count: 1 << 40}, {Job: 9, Count: 1}}})
	var told []int
	r.Subscribe(func(p pmi.Proc) { told = append(told, p.Rank) })
	w.nodes[0].Deliver(&proto.Died{Ranks: proto.Set{{First: 1, Count: 2}}})
	if !slices.Equal(told, []int{3, 1, 2}) {
		t.Errorf("it was told of %v", told)
	}
}
