package placement

import (
	"fmt"
	"strings"
	"testing"
)

func TestSpawnedRanksFollowTheirMapping(t *testing.T) {
	// Host 7 runs two ranks, of which one is the spawn's own.
	hosts := []Host{{Index: 7, Slots: 4}, {Index: 8, Slots: 2, MaxSlots: 2}}
	load, own := map[int]int{7: 2}, map[int]int{7: 1}
	for _, test := range []struct {
		mapBy string
		ranks int
		want  string
	}{
		{"", 3, "[7 7 8]"},
		{"", 6, "[7 7 7 7 8 8]"},
		{"node", 3, "[7 8 7]"},
		{"node:nooversubscribe", 4, "[7 8 7 8]"},
		{"slot:nooversubscribe", 5, "room for 4"},
		{"ppr:2:node", 3, "[7 8 8]"},
		{"PPR:4:NODE", 5, "[7 7 7 8 8]"},
		{"ppr:4:node", 6, "room for 5"},
		{"ppr:4:node:nooversubscribe", 5, "room for 4"},
		{"ppr:1:socket", 1, "on one host only"},
	} {
		var s Spawn
		if err := s.MapBy(test.mapBy); err != nil {
			t.Fatal(err)
		}
		got := fmt.Sprint(s.Place(hosts, func(h int) int { return load[h] }, func(h int) int { return own[h] }, test.ranks))
		if !strings.Contains(got, test.want) {
			t.Errorf("%d ranks by %q gave %s, want %s", test.ranks, test.mapBy, got, test.want)
		}
	}
}
