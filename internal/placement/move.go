package placement

import "slices"

// A Move gives one host's slots and ranks to another.
type Move struct{ From, To int }

// Move makes some moves, in order. Where a list then has a host twice, its slots
// add up and it keeps its first place, as for a repeated name.
func (p *Plan) Move(moves []Move) {
	if len(moves) == 0 {
		return
	}
	last := make(map[int]int)
	final := func(host int) int {
		if to, moved := last[host]; moved {
			return to
		}
		return host
	}
	for _, m := range slices.Backward(moves) {
		last[m.From] = final(m.To)
	}
	for _, l := range p.lists {
		l.hosts = renumber(l.hosts, final)
	}
	for rank, host := range p.pinned {
		p.pinned[rank] = final(host)
	}
}

func renumber(hosts []Host, number func(int) int) (merged []Host) {
	at := make(map[int]int)
	for _, h := range hosts {
		h.Index = number(h.Index)
		if i, again := at[h.Index]; again {
			merged[i] = merged[i].Plus(h)
		} else {
			at[h.Index], merged = len(merged), append(merged, h)
		}
	}
	return merged
}

// Plus returns h with the slots and the ceiling of another mention of it.
func (h Host) Plus(other Host) Host {
	if h.MaxSlots > 0 || other.MaxSlots > 0 {
		h.MaxSlots = max(h.MaxSlots, h.Slots) + max(other.MaxSlots, other.Slots)
	}
	h.Slots += other.Slots
	return h
}
