package placement

import "testing"

func TestWideRanksThatAreDealtShrinkWithTheSlots(t *testing.T) {
	for mapBy, want := range map[string]int{"node": 8, "slot:PE=2": 8, "node:PE=2": 4} {
		p, err := New(request([]Host{{Index: 1, Slots: 8}, {Index: 2, Slots: 8}}, mapBy, "8"))
		if err != nil {
			t.Fatal(err)
		}
		p.Shrinkable()
		if _, err := p.Place(nil); err != nil {
			t.Fatal(err)
		}
		p.Drop(func(index int) bool { return index == 2 })
		if placed, err := p.Place(nil); len(placed.HostOf) != want || err != nil {
			t.Errorf("%s: %d ranks are left, %v; want %d", mapBy, len(placed.HostOf), err, want)
		}
	}
}
