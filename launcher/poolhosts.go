package launcher

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/golaunch/golaunch/internal/control"
	"github.com/golaunch/golaunch/internal/hostlist"
	"github.com/golaunch/golaunch/internal/placement"
	"github.com/golaunch/golaunch/internal/setting"
	"github.com/golaunch/golaunch/internal/words"
)

// poolHosts finds the hosts that a job names among those of its pool.
type poolHosts struct {
	*hostSet // for what is this host
	all      []control.Host
	byKey    map[hostlist.Host]int // as in hostSet.index
	byName   *hostlist.Index
	lists    map[listID][]placement.Host
}

func newPoolHosts(all []control.Host, set *hostSet) *poolHosts {
	p := &poolHosts{hostSet: set, all: all, byKey: make(map[hostlist.Host]int), lists: make(map[listID][]placement.Host)}
	list := make([]hostlist.Host, len(all))
	for i, h := range all {
		list[i], p.byKey[hostKey(h.Host)] = h.Host, i
		if h.Local {
			p.byKey[hostlist.Host{}] = i
		}
	}
	p.byName = hostlist.NewIndex(list, set.names)
	return p
}

func (p *poolHosts) isHead(index int) bool { return p.all[index].Local }

// find returns the number of a host. A user or a port that it names must be the pool's.
func (p *poolHosts) find(h hostlist.Host) (int, bool) {
	if i, ok := p.byKey[hostKey(h)]; ok {
		return i, true
	}
	if i, ok := p.byKey[hostlist.Host{}]; ok && p.isLocal(h) {
		return i, true
	}
	found, ok := p.byName.Find(h.Name)
	return p.byKey[hostKey(found)], ok && fitsLogin(h, found)
}

// has is like find, but looks up no name.
func (p *poolHosts) has(h control.Host) bool {
	return slices.ContainsFunc(p.all, func(ours control.Host) bool {
		return h.Local && ours.Local || strings.EqualFold(h.Name, ours.Name) && fitsLogin(h.Host, ours.Host)
	})
}

func fitsLogin(h, ours hostlist.Host) bool {
	return cmp.Or(h.User, ours.User) == ours.User && cmp.Or(h.Port, ours.Port) == ours.Port
}

// complete gives those of some hosts that the pool has its login, and its slots if they have none.
func (p *poolHosts) complete(hosts []Host) []Host {
	hosts = slices.Clone(hosts)
	for i, h := range hosts {
		if index, ok := p.find(hostlist.Host(h)); ok {
			ours := p.all[index]
			hosts[i] = Host{ours.Name, ours.User, ours.Port, cmp.Or(h.Slots, ours.Slots), h.MaxSlots}
		}
	}
	return hosts
}

// add returns a list in the pool's numbers. No list means all its hosts.
func (p *poolHosts) add(given []Host) (places []placement.Host, err error) {
	if len(given) == 0 {
		for i, h := range p.all {
			places = append(places, placement.Host{Index: i, Slots: h.Slots, MaxSlots: h.MaxSlots})
		}
		return places, nil
	}
	id := listID{&given[0], len(given)}
	if places, known := p.lists[id]; known {
		return places, nil
	}
	at := make(map[int]int)
	var missing []string
	for _, h := range given {
		if err := h.check(); err != nil {
			return nil, err
		}
		index, ok := p.find(hostlist.Host(h))
		if !ok {
			missing = append(missing, h.Name)
			continue
		}
		place := placement.Host{Index: index, Slots: h.Slots, MaxSlots: h.MaxSlots}
		if h.Slots == 0 {
			place.MaxSlots = cmp.Or(h.MaxSlots, p.all[index].MaxSlots)
			place.Slots = min(p.all[index].Slots, cmp.Or(place.MaxSlots, hostlist.MaxSlots))
		}
		if i, again := at[index]; again {
			places[i] = places[i].Plus(place)
		} else {
			at[index], places = len(places), append(places, place)
		}
	}
	if len(missing) > 0 {
		names := make([]string, len(p.all))
		for i, h := range p.all {
			names[i] = h.Name
		}
		return nil, fmt.Errorf("the pool lacks %s, or logs in there as another user; it has %s, so choose from those, use another pool, or end this one with %v",
			words.Hosts(missing), words.Hosts(names), setting.PoolStop)
	}
	p.lists[id] = places
	return places, nil
}
