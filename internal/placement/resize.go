package placement

import "slices"

// Resizable reports whether the job can have other hosts: it is one program on one list.
func (p *Plan) Resizable() bool { return p.pinned == nil && len(p.Apps) == 1 && len(p.lists) == 1 }

// HostCount returns how many hosts a resizable job has.
func (p *Plan) HostCount() int { return len(p.lists[0].hosts) }

// Drop takes hosts out of a resizable job's list.
func (p *Plan) Drop(gone func(index int) bool) {
	l := p.lists[0]
	l.hosts = slices.DeleteFunc(l.hosts, func(h Host) bool { return gone(h.Index) })
}

// Put gives hosts of a resizable job other slots, or adds them at the end of its list.
func (p *Plan) Put(hosts []Host) {
	l, at := p.lists[0], make(map[int]int)
	for i, h := range l.hosts {
		at[h.Index] = i
	}
	for _, h := range hosts {
		if i, listed := at[h.Index]; listed {
			l.hosts[i] = h
		} else {
			at[h.Index], l.hosts = len(l.hosts), append(l.hosts, h)
		}
	}
}

// Shrinkable makes the number of ranks that a resizable job has asked for a
// ceiling. With fewer slots than at first, it gets as many fewer as keeps them as full.
func (p *Plan) Shrinkable() { p.shrinks = true }

// shrink is the part of a placement that Shrinkable asks for.
func (p *placer) shrink() {
	app := &p.apps[0]
	if !p.shrinks || app.Ranks == 0 {
		return
	}
	slots := p.slots()
	if p.firstSlots == 0 {
		p.firstSlots, p.firstLoad = slots, p.load // which the placement goes on to fill
	}
	if slots == 0 || slots >= p.firstSlots {
		return
	}
	ceiling := 0
	for _, h := range p.lists[0].hosts {
		if !p.avoids(&p.mapping, h) {
			ceiling += h.ceiling()
		}
	}
	app.Ranks = min(app.Ranks, max(slots, app.Ranks*slots/p.firstSlots), p.roomForWide(app.Ranks), ceiling)
}

// roomForWide returns how many ranks can be dealt over the hosts, if each takes GPUs or several cores.
// Slots may count cores, so a host is only known to fit as many as it has had, or as it has slots for the cores of.
func (p *placer) roomForWide(ranks int) int {
	m, room := p.batches[0], ranks
	width := max(m.Width, m.BindCount)
	if !m.cyclic || width <= 1 && m.GPUs == 0 {
		return room
	}
	counted := make(map[int]bool) // of hosts that fit as many, the first is the first to overflow
	for i, h := range p.lists[0].hosts {
		fits, known := p.firstLoad[h.Index]
		if !known { // a spare, or a host that had no rank or has joined
			fits = max(ranks/max(len(p.firstLoad), 1), 1)
		}
		if m.GPUs == 0 {
			fits = max(fits, h.Slots/width)
		}
		if fits < h.Slots && !counted[fits] {
			room, counted[fits] = min(room, p.dealtBefore(i, fits)), true
		}
	}
	return room
}

// dealtBefore returns how many ranks are dealt before the host at that place in the list
// gets more than it fits. Hosts that are full are passed over.
func (p *placer) dealtBefore(place, fits int) (n int) {
	for i, h := range p.lists[0].hosts {
		if i < place {
			n += min(h.Slots, fits+1)
		} else {
			n += min(h.Slots, fits)
		}
	}
	return n
}
