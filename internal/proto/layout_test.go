package proto

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestALayoutRemembersAnyPlacement(t *testing.T) {
	const hosts = 5
	rng := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		var hostOf []int
		for range rng.IntN(10) {
			hostOf = append(hostOf, slices.Repeat([]int{rng.IntN(hosts)}, 1+rng.IntN(2))...)
		}
		l := NewLayout(hostOf)
		if l.Size() != len(hostOf) {
			t.Fatalf("%v has size %d", hostOf, l.Size())
		}
		for host := range hosts {
			var want []int
			for rank, h := range hostOf {
				if h == host {
					want = append(want, rank)
				}
			}
			if got := l.RanksOn(host); !slices.Equal(got, want) {
				t.Fatalf("%v puts %v on host %d", hostOf, got, host)
			}
			dense, _, i := l.Dense(host)
			if used := i >= 0; used != (want != nil) || used != l.Has(host) || used && !slices.Equal(dense.RanksOn(i), want) {
				t.Fatalf("%v is %v when dense, with the index %v", hostOf, dense, i)
			}
		}
		for rank, host := range append(hostOf, -1) {
			if got := l.HostOf(rank); got != host {
				t.Fatalf("%v puts rank %d on host %d", hostOf, rank, got)
			}
		}
	}
}

func TestARegularPlacementTakesFewSpans(t *testing.T) {
	var hostOf []int
	for rank := range 8003 {
		hostOf = append(hostOf, rank/8)
	}
	if got, want := NewLayout(hostOf), (Layout{{0, 1000, 8}, {1000, 1, 3}}); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestDenseNumbersHostsByTheirFirstRank(t *testing.T) {
	for host, want := range map[int]int{7: 0, 2: 1, 4: 2, 0: -1} {
		if _, hosts, index := NewLayout([]int{7, 7, 2, 7, 4}).Dense(host); hosts != 3 || index != want {
			t.Errorf("host %d is number %d of %d, want %d of 3", host, index, hosts, want)
		}
	}
}

func TestASetHoldsExactlyItsRanges(t *testing.T) {
	s := Set{{0, 2, 2}, {0, 5, 1}, {1, 0, 1}}
	var members []Proc
	for job := range 3 {
		for rank := range 8 {
			if p := (Proc{job, rank}); s.Has(p) {
				members = append(members, p)
			}
		}
	}
	if want := []Proc{{0, 2}, {0, 3}, {0, 5}, {1, 0}}; !slices.Equal(members, want) || s.Size() != len(want) {
		t.Errorf("the set has %v and size %d, want %v", members, s.Size(), want)
	}
	if !s.Covers(Range{0, 2, 2}) || s.Covers(Range{0, 2, 4}) {
		t.Error("Covers does not respect the gap")
	}
	if a, b := (Set{{1, 11, 1}}), (Set{{11, 1, 1}}); a.String() == b.String() {
		t.Errorf("two sets share the text %s", a)
	}
}
