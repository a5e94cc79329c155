package exchange

import (
	"strings"
	"testing"
)

func TestGatheredDataIsKeptByBarrierUntilThereIsTooMuch(t *testing.T) {
	w := newWorld(t, 2, []int{0}, []int{1})
	a, b := w.ranks[0][0], w.ranks[1][0]
	members := procs(a, b)
	gather := func(data string) (unique uint32) {
		a.Gather(members, "tag", data, func(n uint32, err error) { unique = n; w.must(err) })
		b.Fence(members, "tag", func(uint32, error) {})
		w.settle()
		return unique
	}
	first, second := gather("one"), gather("two")
	for unique, want := range map[uint32]string{first: "one", second: "two"} {
		if got, _ := b.Gathered(unique, members[0]); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	var last uint32
	for range maxGathered/maxCommit + 1 {
		last = gather(strings.Repeat("x", maxCommit))
	}
	_, hasFirst := b.Gathered(first, members[0])
	if _, hasLast := b.Gathered(last, members[0]); hasFirst || !hasLast || b.node.gatheredSize > maxGathered {
		t.Errorf("the first is kept: %v; the last: %v; %d bytes in all", hasFirst, hasLast, b.node.gatheredSize)
	}
}
