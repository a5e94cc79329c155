package placement

import (
	"maps"
	"slices"

	"github.com/golaunch/golaunch/internal/proto"
)

// This file places a job among others, in a pool.

// Room is a host's slots in the pool, and how many of them a job may take.
type Room struct{ Slots, Free int }

// takes reports whether the host can take n ranks now. More ranks than slots take them all.
func (r Room) takes(n int) bool { return r.Free > 0 && r.Free >= min(n, r.Slots) }

// Hosts returns those that ranks could be placed on, in order.
func (p *Plan) Hosts() (hosts []int) {
	seen := make(map[int]bool)
	add := func(host int) {
		if !seen[host] {
			hosts, seen[host] = append(hosts, host), true
		}
	}
	for _, host := range p.pinned {
		add(host)
	}
	listed := make(map[*hostList]bool)
	for _, b := range p.batches {
		if p.pinned != nil || listed[b.list] {
			continue
		}
		listed[b.list] = true
		for _, h := range b.list.hosts {
			add(h.Index)
		}
	}
	return hosts
}

// Fit returns the host of each rank, such that all have room. Want is the result
// of Place, and is kept if it can be. Otherwise ranks that only fill slots take
// any that are free, and others take hosts that leave as many of them together.
func (p *Plan) Fit(want Placement, units map[int][]int, room func(host int) Room) (hostOf []int, ok bool) {
	need := countRanks(want.HostOf)
	fits := func(need map[int]int) bool {
		for host, n := range need {
			if !room(host).takes(n) {
				return false
			}
		}
		return true
	}
	if fits(need) || p.pinned != nil {
		return want.HostOf, fits(need)
	}
	loose, most := p.onlyFillsSlots(need), slices.Max(slices.Collect(maps.Values(need)))
	narrow, ok := p.narrowed(want.Apps, func(h *Host) bool {
		if !loose {
			return room(h.Index).takes(most)
		}
		h.Slots = min(h.Slots, room(h.Index).Free)
		h.MaxSlots = h.Slots
		return h.Slots > 0
	})
	if !ok {
		return nil, false
	}
	got, err := narrow.Place(units)
	if err != nil {
		return nil, false
	}
	has := countRanks(got.HostOf)
	return got.HostOf, fits(has) && (loose || slices.Equal(slices.Sorted(maps.Values(has)), slices.Sorted(maps.Values(need))))
}

func countRanks(hostOf []int) map[int]int {
	ranks := make(map[int]int)
	for _, host := range hostOf {
		ranks[host]++
	}
	return ranks
}

// onlyFillsSlots reports whether no mapping says how ranks share hosts, and no
// host has more of them than slots.
func (p *Plan) onlyFillsSlots(ranks map[int]int) bool {
	if slices.ContainsFunc(p.batches, func(b *batch) bool { return b.counts() || b.cyclic }) {
		return false
	}
	over := maps.Clone(ranks)
	for _, l := range p.lists {
		for _, h := range l.hosts {
			if ranks[h.Index] <= h.Slots {
				delete(over, h.Index)
			}
		}
	}
	return len(over) == 0
}

// narrowed returns a plan with the given numbers of ranks, and the hosts that keep
// accepts, as it leaves them. It reports whether every program still has some.
func (p *Plan) narrowed(apps []proto.App, keep func(*Host) bool) (*Plan, bool) {
	q := *p
	q.Apps, q.lists, q.batches = apps, nil, nil
	copies := make(map[*hostList]*hostList)
	for _, l := range p.lists {
		kept := new(hostList)
		for _, h := range l.hosts {
			if keep(&h) {
				kept.hosts = append(kept.hosts, h)
			}
		}
		q.lists, copies[l] = append(q.lists, kept), kept
	}
	for _, b := range p.batches {
		c := *b
		if c.list = copies[b.list]; len(c.list.hosts) == 0 {
			return nil, false
		}
		q.batches = append(q.batches, &c)
	}
	return &q, true
}

// Pin settles how many ranks each program has, and the host of each rank, by
// numbers that replace those of the request. The bindings stay.
func (p *Plan) Pin(ranks, hostOf []int) {
	all := &batch{list: new(hostList)}
	for i := range p.Apps {
		p.Apps[i].Ranks, all.programs = ranks[i], append(all.programs, i)
	}
	p.lists, p.batches, p.pinned, p.surveyed = []*hostList{all.list}, []*batch{all}, hostOf, nil
	p.isLocal = func(int) bool { return false }
}
