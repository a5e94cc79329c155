package control

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestCrashesCountFromWhenTheyWereAnnounced(t *testing.T) {
	for seed := range uint64(500) {
		random, a := rand.New(rand.NewPCG(seed, 0)), new(attempt)
		var want []*Failure
		var waiting []*Rank
		for len(want) < 8 || len(waiting) > 0 {
			switch event := random.IntN(3); {
			case event == 0 && len(want) < 8:
				want = append(want, new(Failure))
				a.failures = append(a.failures, want[len(want)-1])
			case event == 1 && len(want) < 8:
				k := &Rank{Failure: new(Failure)}
				want, waiting = append(want, k.Failure), append(waiting, k)
				a.keepPlace(k)
			case len(waiting) > 0:
				i := random.IntN(len(waiting))
				a.failures = append(a.failures, waiting[i].Failure)
				a.takePlace(waiting[i])
				waiting = slices.Delete(waiting, i, i+1)
			}
		}
		if !slices.Equal(a.failures, want) {
			t.Fatalf("seed %d: the failures are %p, want %p", seed, a.failures, want)
		}
	}
}
