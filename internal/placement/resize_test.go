package placement

import "testing"

// withoutSecondHost returns a shrinkable plan that has been placed, and has then lost host 2.
func withoutSecondHost(t *testing.T, hosts []Host, mapBy, ranks string) *Plan {
	t.Helper()
	p, err := New(request(hosts, mapBy, ranks))
	if err != nil {
		t.Fatal(err)
	}
	p.Shrinkable()
	if _, err := p.Place(nil); err != nil {
		t.Fatal(err)
	}
	p.Drop(func(index int) bool { return index == 2 })
	return p
}

func TestWideRanksThatAreDealtShrinkWithTheSlots(t *testing.T) {
	for _, c := range []struct {
		mapBy, ranks string
		want         int
	}{{"node", "8", 8}, {"slot:PE=2", "8", 8}, {"node:PE=2", "8", 4}, {"node:PE=2", "2", 2}, {"node:PE=8", "3", 2}} {
		p := withoutSecondHost(t, []Host{{Index: 1, Slots: 8}, {Index: 2, Slots: 8}}, c.mapBy, c.ranks)
		if placed, err := p.Place(nil); len(placed.HostOf) != c.want || err != nil {
			t.Errorf("%+v: %d ranks are left, %v", c, len(placed.HostOf), err)
		}
	}
}

func TestJobShrinksWithinTheCeilingsThatRemain(t *testing.T) {
	p := withoutSecondHost(t, []Host{{Index: 1, Slots: 3, MaxSlots: 4}, {Index: 2, Slots: 1, MaxSlots: 4}}, "", "8")
	if placed, err := p.Place(nil); len(placed.HostOf) != 4 || err != nil {
		t.Errorf("%d ranks are left, %v", len(placed.HostOf), err)
	}
}

func TestWideRanksDoNotPileUpBesideASmallHost(t *testing.T) {
	p := withoutSecondHost(t, []Host{{Index: 1, Slots: 2}, {Index: 2, Slots: 8}, {Index: 3, Slots: 8}}, "node:PE=2", "8")
	placed, err := p.Place(nil)
	load := make(map[int]int)
	for _, h := range placed.HostOf {
		load[h]++
	}
	if err != nil || load[3] != 4 {
		t.Errorf("ranks by host: %v, %v; want 4 on the last", load, err)
	}
}
