package placement

import (
	"fmt"
	"slices"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/setting"
)

// A Placement is where the ranks of a job run.
type Placement struct {
	Apps   []proto.App // with their numbers of ranks
	HostOf []int       // by rank
	Slots  int         // of all the hosts
}

// A placer is a placement under way. A batch costs it time in proportion to its
// ranks and not to its hosts, since a job may have thousands of both.
type placer struct {
	*Plan
	units map[int][]int
	apps  []proto.App

	load    map[int]int // by host, its ranks
	counted map[int]int // and those of them that the job's own count is for
	states  map[*hostList]*listState
}

// Place places the ranks. The units are each host's answers to the survey.
func (p *Plan) Place(units map[int][]int) (Placement, error) {
	pl := &placer{
		Plan: p, units: units, apps: slices.Clone(p.Apps),
		load: make(map[int]int), counted: make(map[int]int), states: make(map[*hostList]*listState),
	}
	if p.pinned != nil {
		return pl.placePinned()
	}
	pl.shrink()
	// later is the ranks on the shared list that are yet to be placed.
	later, err := pl.sizeSharing()
	if err != nil {
		return Placement{}, err
	}
	placed, total := make([][]int, len(p.Apps)), 0
	for _, b := range p.batches {
		open, n, err := pl.findOpen(b.programs)
		if err != nil {
			return Placement{}, err
		}
		reserved := 0
		if b.list == p.lists[0] {
			later -= n
			if !b.counts() {
				reserved = later
			}
		}
		if open != nil {
			open.Ranks = max(1, pl.free(b)-n-reserved)
			n += open.Ranks
		}
		total += n
		if total > MaxRanks {
			return Placement{}, tooMany(total)
		}
		places, err := pl.placeBatch(b, n)
		if err != nil {
			return Placement{}, pl.explain(b, err)
		}
		for _, a := range b.programs {
			for _, i := range places[:pl.apps[a].Ranks] {
				placed[a] = append(placed[a], b.list.hosts[i].Index)
			}
			places = places[pl.apps[a].Ranks:]
		}
	}
	return Placement{Apps: pl.apps, HostOf: slices.Concat(placed...), Slots: pl.slots()}, nil
}

func tooMany(ranks int) error {
	return fmt.Errorf("cannot run %d ranks; the limit is %d", ranks, MaxRanks)
}

func (p *placer) placePinned() (Placement, error) {
	var programs []int
	for _, b := range p.batches {
		programs = append(programs, b.programs...)
	}
	open, n, err := p.findOpen(programs)
	if err != nil {
		return Placement{}, err
	}
	if open != nil {
		open.Ranks = max(1, len(p.pinned)-n)
		n += open.Ranks
	}
	if n > len(p.pinned) {
		return Placement{}, fmt.Errorf("%d ranks were asked for, but the rank file places only %d", n, len(p.pinned))
	}
	rank := 0
	for _, b := range p.batches {
		for _, a := range b.programs {
			for range p.apps[a].Ranks {
				if b.noLocal && p.isLocal(p.pinned[rank]) {
					return Placement{}, fmt.Errorf("the rank file puts rank %d on this host, which %v forbids; change one of them", rank, setting.NoLocal)
				}
				rank++
			}
		}
	}
	return Placement{Apps: p.apps, HostOf: slices.Clone(p.pinned[:n])}, nil
}

// findOpen returns the one of some programs that has no number of ranks, if
// there is one, and the ranks that the others have together.
func (p *placer) findOpen(programs []int) (open *proto.App, ranks int, err error) {
	for _, a := range programs {
		switch app := &p.apps[a]; {
		case app.Ranks > 0:
			ranks += app.Ranks
		case open != nil:
			return nil, 0, fmt.Errorf("neither %s nor %s has a number of ranks; give one with %v", open.Args[0], app.Args[0], setting.Ranks)
		default:
			open = app
		}
	}
	return open, ranks, nil
}

// sizeSharing gives a number of ranks to each program on the shared list whose
// own mapping implies one. It returns the ranks that are then known for that
// list, on which one program at most may be left without a number.
func (p *placer) sizeSharing() (ranks int, err error) {
	var programs []int
	implied := 0
	for _, b := range p.batches {
		if b.list != p.lists[0] {
			continue
		}
		if app := &p.apps[b.programs[0]]; b.apart && b.counts() && app.Ranks == 0 {
			app.Ranks = max(1, p.free(b))
			implied += app.Ranks
			if implied > MaxRanks {
				return 0, tooMany(implied)
			}
		}
		programs = append(programs, b.programs...)
	}
	_, ranks, err = p.findOpen(programs)
	return ranks, err
}

// free returns how many more ranks of a batch fit its hosts' slots, or its count.
func (p *placer) free(b *batch) int {
	if b.counts() {
		return p.freeByCount(b)
	}
	return p.freeSlots(b)
}

// placeBatch returns the host of each of n ranks, as its place in the list.
func (p *placer) placeBatch(b *batch, n int) (places []int, err error) {
	if b.counts() {
		places, err = p.placeByCount(b, n)
	} else {
		places, err = p.placeBySlots(b, n)
	}
	return b.numbering.apply(places), err
}

// avoids reports whether a mapping keeps its ranks off a host.
func (p *placer) avoids(m *mapping, h Host) bool { return m.noLocal && p.isLocal(h.Index) }

// noRoom returns the error for ranks beyond what a mapping allows.
func noRoom(asked, room, hosts int) error {
	return fmt.Errorf("%d ranks were asked for, but the mapping leaves room for %d on %d host(s); add hosts, or allow more on each", asked, room, hosts)
}

// explain adds what else bears on a batch's lack of room.
func (p *placer) explain(b *batch, err error) error {
	isAvoided := func(h Host) bool { return p.avoids(&b.mapping, h) }
	switch hosts := b.list.hosts; {
	case len(hosts) == 1 && isAvoided(hosts[0]):
		err = fmt.Errorf("%v keeps ranks off this host, and there is no other; name some with %v", setting.NoLocal, setting.Hosts)
	case slices.ContainsFunc(hosts, isAvoided):
		err = fmt.Errorf("%w (%v keeps ranks off this host)", err, setting.NoLocal)
	}
	if a := b.programs[0]; b.apart {
		err = fmt.Errorf("program %d, %s: %w", a+1, p.apps[a].Args[0], err)
	}
	return err
}

// slots returns those of all hosts, by the job's own mapping.
func (p *placer) slots() (n int) {
	offered := make(map[int]int) // lists may overlap, and a slot counts once
	for _, l := range p.lists {
		for _, h := range l.hosts {
			if count := p.count(&p.mapping, h); count > 0 {
				h.Slots = min(count, h.ceiling())
			}
			if !p.avoids(&p.mapping, h) {
				offered[h.Index] = max(offered[h.Index], h.Slots)
			}
		}
	}
	for _, slots := range offered {
		n += slots
	}
	return n
}

// ceiling returns the most ranks that h may have.
func (h Host) ceiling() int {
	if h.MaxSlots > 0 {
		return h.MaxSlots
	}
	return 2 * MaxRanks
}

// A listState is what a placer remembers of a list from one batch to the next.
type listState struct {
	queue *hostQueue // for batches that go by slots
	next  []int      // for the others: by place, a later one, such that all up to that are at their ceilings
	job   cursor     // of those that go by the job's count
}

func (p *placer) stateOf(l *hostList) *listState {
	if p.states[l] == nil {
		p.states[l] = new(listState)
	}
	return p.states[l]
}
