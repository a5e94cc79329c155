package placement

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestJobFitsTheFreeSlotsOrWaits(t *testing.T) {
	hosts := []Host{{Index: 0, Slots: 2}, {Index: 1, Slots: 2}, {Index: 2, Slots: 2}}
	for _, test := range []struct {
		mapBy, programs string
		free            []int
		want            string
	}{
		{"", "3", []int{2, 1, 2}, "[0 0 1]"},
		{"", "3", []int{1, 0, 2}, "[0 2 2]"},
		{"", "3", []int{1, 0, 1}, "waits"},
		{"", "0", []int{2, 2, 1}, "waits"},
		{"", "7", []int{2, 2, 1}, "waits"},
		{"", "1 1", []int{0, 1, 1}, "[1 2]"},
		{"node", "2", []int{0, 1, 1}, "[1 2]"},
		{"node", "2", []int{0, 2, 0}, "waits"},
		{"ppr:2:node", "2", []int{1, 1, 2}, "[2 2]"},
		{"ppr:3:node", "3", []int{1, 2, 2}, "[1 1 1]"},
		{"slot:nolocal", "2", []int{2, 1, 0}, "waits"},
	} {
		plan, err := New(request(hosts, test.mapBy, test.programs))
		if err != nil {
			t.Fatal(err)
		}
		got := "waits"
		if hostOf, ok := plan.Fit(place(t, plan), nil, func(host int) Room { return Room{2, test.free[host]} }); ok {
			got = fmt.Sprint(hostOf)
		}
		if got != test.want {
			t.Errorf("%+v: got %s", test, got)
		}
	}
}

func TestAnyFitKeepsTheMappingAndStaysInTheRoom(t *testing.T) {
	for seed := range uint64(3000) {
		r := rand.New(rand.NewPCG(seed, 0))
		var hosts []Host
		var rooms []Room
		slots, free := 0, 0
		for i := range 1 + r.IntN(5) {
			n := 1 + r.IntN(4)
			hosts, rooms = append(hosts, Host{Index: i, Slots: n}), append(rooms, Room{n, min(n, r.IntN(n+2))})
			slots, free = slots+n, free+rooms[i].Free
		}
		mapBy := []string{"", "", "node", "ppr:1:node", "ppr:2:node:wrap", "slot:nolocal", "slot:nooversubscribe"}[r.IntN(7)]
		req := request(hosts, mapBy, fmt.Sprint(r.IntN(6), []string{"", "", " 1", " 2"}[r.IntN(4)]))
		ownHosts := len(req.Programs) > 1 && r.IntN(2) == 0
		if ownHosts {
			req.Programs[1].Hosts = hosts[r.IntN(len(hosts)):]
		}
		plan, err := New(req)
		if err != nil {
			t.Fatal(err)
		}
		want, err := plan.Place(nil)
		if err != nil {
			continue
		}
		fail := func(what string, hostOf []int) {
			t.Fatalf("seed %d, %+v in %v: %v in place of %v %s", seed, req, rooms, hostOf, want.HostOf, what)
		}
		if hostOf, ok := plan.Fit(want, nil, func(i int) Room { return Room{hosts[i].Slots, hosts[i].Slots} }); !ok || !slices.Equal(hostOf, want.HostOf) {
			fail("is not the usual placement, in an empty pool", hostOf)
		}

		hostOf, ok := plan.Fit(want, nil, func(i int) Room { return rooms[i] })
		if !ok {
			if mapBy == "" && !ownHosts && len(want.HostOf) <= free {
				fail("leaves enough slots free", nil)
			}
			continue
		}
		has := countRanks(hostOf)
		for host, n := range has {
			if room := rooms[host]; n > room.Free && (room.Free < room.Slots || mapBy == "" && !ownHosts && len(hostOf) <= slots) {
				fail("takes slots that are not free", hostOf)
			}
		}
		sizes := func(ranks map[int]int) []int { return slices.Sorted(maps.Values(ranks)) }
		switch {
		case len(hostOf) != len(want.HostOf):
			fail("has another number of ranks", hostOf)
		case mapBy == "slot:nolocal" && has[0] > 0:
			fail("uses the head", hostOf)
		case ownHosts && slices.Min(hostOf[want.Apps[0].Ranks:]) < req.Programs[1].Hosts[0].Index:
			fail("takes a program off its own hosts", hostOf)
		case slices.Contains([]string{"node", "ppr:1:node", "ppr:2:node:wrap"}, mapBy) && !slices.Equal(sizes(has), sizes(countRanks(want.HostOf))):
			fail("groups the ranks in another way", hostOf)
		}
	}
}
