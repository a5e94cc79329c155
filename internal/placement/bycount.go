package placement

import "slices"

// This file places the batches that have a count for each host or unit.

// A cursor is how far ranks have got on their way round a list.
type cursor struct {
	round int // from 1; each host may have its count so many times
	place int
}

// count returns the ranks that a mapping gives a host, or 0 if it goes by slots.
func (p *placer) count(m *mapping, h Host) int {
	if m.PerUnit == 0 {
		return m.perHost
	}
	if i, asked := p.surveyed[m.counted()]; asked && i < len(p.units[h.Index]) {
		return m.PerUnit * p.units[h.Index][i]
	}
	return 0
}

// cursorOf returns where a batch goes on, and by host the ranks that its count
// has covered so far.
func (p *placer) cursorOf(b *batch) (*cursor, map[int]int) {
	if b.apart {
		return &cursor{round: 1}, make(map[int]int)
	}
	c := &p.stateOf(b.list).job
	if c.round == 0 {
		c.round = 1
		if b.wraps() { // other lists may have been round these hosts many times
			least := MaxRanks
			for _, h := range b.list.hosts {
				least = min(least, p.counted[h.Index])
			}
			c.round += least / b.perHost
		}
	}
	return c, p.counted
}

func (m *mapping) wraps() bool { return m.wrap && !m.strict }

// room returns how many more ranks a host takes in a round, when it has so many.
func (p *placer) room(b *batch, h Host, round, has int) int {
	if p.avoids(&b.mapping, h) {
		return 0
	}
	return max(0, min(round*p.count(&b.mapping, h)-has, h.ceiling()-p.load[h.Index]))
}

// belowCeiling returns the first place, from a given one, whose host may take
// another rank. If there is none, that is the length of the list.
func (p *placer) belowCeiling(l *hostList, from int) int {
	s := p.stateOf(l)
	if s.next == nil {
		s.next = make([]int, len(l.hosts))
	}
	found := from
	for found < len(l.hosts) && p.load[l.hosts[found].Index] >= l.hosts[found].ceiling() {
		found = max(found+1, s.next[found])
	}
	for from < found {
		next := max(from+1, s.next[from])
		s.next[from], from = found, next
	}
	return found
}

func (p *placer) freeByCount(b *batch) (free int) {
	c, has := p.cursorOf(b)
	if c.round > 1 {
		return 0
	}
	for i := p.belowCeiling(b.list, c.place); i < len(b.list.hosts); i = p.belowCeiling(b.list, i+1) {
		h := b.list.hosts[i]
		free += p.room(b, h, 1, has[h.Index])
	}
	return free
}

// placeApart places a batch that has its own count in the slots that earlier ones
// have left, as mpirun does. If those are too few, it gives hosts their whole count,
// the least overloaded first. It returns nil if that is too few as well.
func (p *placer) placeApart(b *batch, n int) (places []int) {
	free := func(place int) int { return b.list.hosts[place].Slots - p.load[b.list.hosts[place].Index] }
	add := func(place, most int) {
		more := min(most, n-len(places), p.room(b, b.list.hosts[place], 1, 0))
		places = append(places, slices.Repeat([]int{place}, more)...)
	}
	for _, place := range p.nextHosts(b, n, true) {
		h := b.list.hosts[place]
		add(place, free(place)+max(0, p.count(&b.mapping, h)-h.Slots)) // a count above the slots replaces them
	}
	if len(places) < n {
		places = nil
		hosts := p.nextHosts(b, n, false)
		slices.SortStableFunc(hosts, func(x, y int) int { return min(free(y), 1) - min(free(x), 1) })
		for _, place := range hosts {
			add(place, n)
		}
		slices.Sort(places)
	}
	if len(places) < n {
		return nil
	}
	for _, place := range places {
		p.load[b.list.hosts[place].Index]++
	}
	return places
}

func (p *placer) placeByCount(b *batch, n int) (places []int, err error) {
	if b.apart && len(p.load) > 0 {
		if places = p.placeApart(b, n); places != nil {
			return places, nil
		}
	}
	c, has := p.cursorOf(b)
	hosts := b.list.hosts
	for len(places) < n {
		c.place = p.belowCeiling(b.list, c.place)
		if c.place == len(hosts) {
			if !b.wraps() {
				return nil, noRoom(n, len(places), len(hosts))
			}
			c.round, c.place = c.round+1, p.belowCeiling(b.list, 0)
			for c.place < len(hosts) && p.avoids(&b.mapping, hosts[c.place]) {
				c.place = p.belowCeiling(b.list, c.place+1)
			}
			if c.place == len(hosts) {
				return nil, atCeilings(n, len(places))
			}
		}
		h := hosts[c.place]
		more := min(n-len(places), p.room(b, h, c.round, has[h.Index]))
		for range more {
			places = append(places, c.place)
		}
		has[h.Index] += more
		p.load[h.Index] += more
		if len(places) < n {
			c.place++
		}
	}
	return places, nil
}
