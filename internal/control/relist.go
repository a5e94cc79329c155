package control

import (
	"errors"
	"fmt"
	"slices"

	"github.com/golaunch/golaunch/internal/hostlist"
	"github.com/golaunch/golaunch/internal/placement"
	"github.com/golaunch/golaunch/internal/setting"
	"github.com/golaunch/golaunch/internal/words"
)

// This file has a restart follow the job's host list as it is now.

// askForHosts has the host list read again, and the restart wait a while for that.
func (r *Run) askForHosts() {
	a := r.attempt
	if r.Listed == nil || !r.Plan.Resizable() {
		return
	}
	r.lastID++
	a.listing = r.lastID
	r.do(ListHosts{a.listing})
	r.afterInAttempt(r.HostTimeout, func() {
		r.hostsListed(HostsListed{ID: a.listing, Err: errors.New("that takes too long; look for a hung file system")})
	})
}

func (r *Run) hostsListed(e HostsListed) {
	a := r.attempt
	if e.ID != a.listing || e.ID == 0 {
		return
	}
	a.listing, a.listed = 0, e.Hosts
	if e.Err != nil {
		a.listed = nil
		r.warn("the job keeps its hosts, since their list cannot be used", "error", e.Err)
	}
}

// followList makes the changes by which a list differs from the last. So a spare keeps
// its place, and a host that was dropped stays out, though the list still names them.
func (r *Run) followList(list []Host) {
	if list == nil {
		list = r.Listed
	}
	was, named := r.namesIn(r.Listed), make(map[*host]bool)
	var changed []*host
	before, now := r.placesIn(r.Listed), r.placesIn(list)
	for _, entry := range list {
		h := r.hostNamed(entry).current()
		if place := now[h]; !named[h] && (h.waiting || before[h] != place) {
			h.Slots, h.MaxSlots, changed = place.Slots, place.MaxSlots, append(changed, h)
		}
		named[h] = true
	}
	for _, h := range r.restart.returning {
		if !h.listed && !h.merged() && (named[h] || !was[h]) && !slices.Contains(changed, h) {
			changed = append(changed, h)
		}
	}
	leaving := make(map[*host]bool)
	for h := range was {
		if h = h.current(); h.spareOf != nil && r.isNamedSpare(h) {
			named[h] = true
		} else if h.listed && !named[h] {
			leaving[h] = true
		}
	}
	r.forgetRemoved(list, &r.restart.dropped, &r.restart.displaced)
	r.enlist(r.givePlaces(changed, len(leaving)))
	r.restart.returning = nil
	r.Listed = slices.Concat(list, r.keepOnly(named))
}

// forgetRemoved takes the hosts that a new list no longer names out of sets that are kept for
// later use. Their names may be those of others by then.
func (r *Run) forgetRemoved(list []Host, sets ...*[]*host) {
	if list == nil {
		return
	}
	was, now := r.namesIn(r.Listed), r.placesIn(list)
	for _, set := range sets {
		*set = slices.DeleteFunc(*set, func(h *host) bool {
			_, named := now[h.current()]
			return was[h] && !named && !r.isNamedSpare(h)
		})
	}
}

// namesIn returns the hosts of a list's entries, whether or not they have merged.
func (r *Run) namesIn(list []Host) map[*host]bool {
	names := make(map[*host]bool)
	for _, entry := range list {
		names[r.hostNamed(entry)] = true
	}
	return names
}

// placesIn returns the slots that a list gives each host, under all of its names.
func (r *Run) placesIn(list []Host) map[*host]placement.Host {
	places := make(map[*host]placement.Host)
	for _, entry := range list {
		h := r.hostNamed(entry).current()
		places[h] = places[h].Plus(placement.Host{Slots: entry.Slots, MaxSlots: entry.MaxSlots})
	}
	return places
}

// isNamedSpare reports whether the caller has named h as a spare. No list takes
// that back, unless it has first made h join the job.
func (r *Run) isNamedSpare(h *host) bool {
	return h.index >= len(r.Hosts)-r.Spares && h.index < len(r.Hosts)
}

// isReplacedInList reports whether a list that has just been read lacks h, and has as many hosts as the last.
func (r *Run) isReplacedInList(h *host, list []Host) bool {
	isIt := func(entry Host) bool { return r.hostNamed(entry).current() == h }
	return len(list) >= len(r.Listed) && h.spareOf == nil && slices.ContainsFunc(r.Listed, isIt) && !slices.ContainsFunc(list, isIt)
}

// givePlaces returns those of the hosts that have a place within MaxHosts, or get one
// once so many others have left.
func (r *Run) givePlaces(hosts []*host, leaving int) (admitted []*host) {
	s, free := &r.restart, r.MaxHosts-r.Plan.HostCount()+leaving
	var passed []*host
	for _, h := range hosts {
		waited := h.waiting
		h.waiting = false
		switch {
		case r.MaxHosts == 0 || h.listed || h.aboutToEnd():
			admitted = append(admitted, h)
		case free > 0:
			admitted, free = append(admitted, h), free-1
		case slices.Contains(s.returning, h):
			s.dropped = append(s.dropped, h)
		default:
			h.waiting = true
			if !waited {
				passed = append(passed, h)
			}
		}
	}
	if len(passed) > 0 && r.MinHosts > 0 { // or else no loss frees a place
		r.warn(fmt.Sprintf("%s will wait for a place, since the job may use only %d host(s)", words.Hosts(names(passed)), r.MaxHosts))
	}
	return admitted
}

// countWaiting returns how many hosts of the newest list would take a place that became free.
func (r *Run) countWaiting() int {
	if r.MaxHosts == 0 {
		return 0
	}
	waiting := make(map[*host]bool)
	for _, entry := range r.attempt.listed {
		waiting[r.hostNamed(entry)] = true
	}
	for _, entry := range r.Listed {
		if h := r.hostNamed(entry); !h.waiting {
			delete(waiting, h)
		} else if r.attempt.listed == nil {
			waiting[h] = true
		}
	}
	for _, h := range r.reserve() { // which is counted as such
		delete(waiting, h)
	}
	return len(r.hosts.where(func(h *host) bool { return waiting[h] && !h.listed && !h.merged() && !h.aboutToEnd() }))
}

// enlist gives hosts their slots in the plan, and adds those that it lacks.
func (r *Run) enlist(hosts []*host) {
	s := &r.restart
	var places []placement.Host
	var added []*host
	for _, h := range hosts {
		if h.aboutToEnd() {
			r.warn(h.Name + " cannot join the job yet, as its last daemon is still ending; restart again later")
			s.dropped = append(s.dropped, h)
			continue
		}
		if !h.listed {
			h.listed, h.joining, added = true, true, append(added, h)
			isIt := func(spare *host) bool { return spare == h } // it is one no longer
			s.spares, s.passedOver = slices.DeleteFunc(s.spares, isIt), slices.DeleteFunc(s.passedOver, isIt)
			s.removed = slices.DeleteFunc(s.removed, isIt)
		}
		places = append(places, placement.Host{Index: h.index, Slots: h.Slots, MaxSlots: h.MaxSlots})
	}
	r.Plan.Put(places)
	for _, h := range r.hosts.all {
		if h.spareOf != nil && h.spareOf.current().joining && h.spareOf.current().listed { // it has no place to give back
			h.spareOf, h.joining = nil, true
		}
	}
	if len(added) > 0 {
		r.units = nil // the new ones have not counted theirs
		r.warn(words.Hosts(names(added)) + " will join the job")
	}
}

// keepOnly takes the other hosts of the last list out of the job. It returns those that must stay.
func (r *Run) keepOnly(named map[*host]bool) (staying []Host) {
	var removed []*host
	for _, entry := range r.Listed {
		switch h := r.hostNamed(entry).current(); {
		case !h.listed || named[h]:
		case r.Plan.HostCount()-len(removed) > r.fewestHosts():
			h.listed, removed = false, append(removed, h)
		default:
			r.warn(fmt.Sprintf("%s stays in the job, which would have too few hosts; see %v", h.Name, setting.MinHosts))
			staying = append(staying, entry)
		}
	}
	if len(removed) > 0 {
		r.dropUnlisted()
		r.restart.removed = append(r.restart.removed, removed...)
		r.warn(words.Hosts(names(removed)) + " left the host list")
	}
	return staying
}

// reserve returns the hosts that have left the list in this restart, and could come
// back if those that have joined prove unusable.
func (r *Run) reserve() []*host {
	return filter(r.restart.removed, func(h *host) bool { return !h.listed && !h.merged() && h.loss == nil && !h.aboutToEnd() })
}

func (r *Run) useReserve() {
	hosts := r.reserve()
	if r.MaxHosts > 0 {
		hosts = hosts[:min(len(hosts), r.MaxHosts-r.Plan.HostCount())]
	}
	r.enlist(hosts)
	for _, h := range hosts {
		r.Listed = append(slices.Clip(r.Listed), h.Host) // so the next restart tries to do without it again
	}
}

// releaseReserve is called as an attempt starts.
func (r *Run) releaseReserve() {
	s := &r.restart
	left := slices.Concat(s.removed, s.relays)
	s.removed, s.relays = nil, nil
	r.dismiss(left)
	if len(s.relays) > 0 {
		r.warn("the job still reaches other hosts through " + words.Hosts(names(s.relays)) + ", which must stay up; to do without would cost those their shipped directories")
	}
}

func (h *host) aboutToEnd() bool { return h.endsWhenIdle && h.state == hostUp }

// hostNamed returns the host of a list's entry, and adds it to the run if it is new.
func (r *Run) hostNamed(entry Host) *host {
	h := r.hosts.byName[nameKey(entry.Host)]
	if h == nil && entry.Local {
		h = r.hosts.local
	}
	if h == nil {
		h = r.hosts.add(Host{hostlist.Host{Name: entry.Name, User: entry.User, Port: entry.Port, Slots: 1}, entry.Local})
		r.do(AddHost{h.Host})
	}
	return h
}
