package control

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/hostlist"
	"github.com/golaunch/golaunch/internal/placement"
	"github.com/golaunch/golaunch/internal/setting"
	"github.com/golaunch/golaunch/internal/words"
)

// This file lets a restart have other hosts than the attempt before it, and
// decides when a restart comes.

const (
	// maxDoublings bounds the wait before a restart, as a multiple of RestartDelay.
	maxDoublings = 5

	// steadyAfter is how long an attempt must run for the next wait to be the shortest again.
	steadyAfter = 10 * time.Minute
)

// ErrRequested is the cause of a restart that the caller has asked for.
var ErrRequested = errors.New("the restart was asked for")

// CanRestart reports whether a [Restart] would be obeyed now.
func (r *Run) CanRestart() bool {
	a := r.attempt
	return r.state == Running && r.active() && a.state == attemptStarted && r.interruption == nil
}

func (r *Run) requestRestart() {
	if r.CanRestart() {
		r.attempt.requested = true
		r.requestStop(syscall.SIGTERM)
	}
}

// countRequest records a restart that costs none of those allowed.
func (r *Run) countRequest() {
	s := &r.restart
	s.free, s.quick = s.free+1, 0
	s.begin(&Failure{Kind: Requested, Err: ErrRequested})
	r.do(Log{Level: slog.LevelWarn, Text: "restarting, as asked"})
	s.returning, s.dropped = s.dropped, nil
}

// delay returns the wait before a restart that has just been counted.
func (r *Run) delay() time.Duration {
	s := &r.restart
	s.quick++
	return max(r.RestartDelay, 0) << min(s.quick-1, maxDoublings)
}

// watchSteady is called as an attempt starts.
func (r *Run) watchSteady() {
	if r.RestartDelay > 0 {
		r.afterInAttempt(steadyAfter, func() { r.restart.quick = 0 })
	}
}

// mayDrop reports whether a restart could go on without a host, once so many others have been dropped.
func (r *Run) mayDrop(h *host, others int) bool {
	left := r.Plan.HostCount() - others - 1
	return r.Plan.Resizable() && left >= max(r.MinHosts, 1) && (r.MinHosts > 0 || h.joining)
}

// dropHosts takes those out of the job that have failed in an attempt, and got no spare.
func (r *Run) dropHosts(old *attempt) {
	var dropped []*host
	for _, h := range old.check.hosts {
		if h.listed && old.hasFailed(h) && r.mayDrop(h, len(dropped)) {
			h.listed, dropped = false, append(dropped, h)
		}
	}
	if len(dropped) > 0 {
		r.restart.dropped = append(r.restart.dropped, dropped...)
		r.unlist(dropped)
		r.warn(fmt.Sprintf("the job goes on without %s, on %d host(s)", words.Hosts(names(dropped)), r.Plan.HostCount()))
	}
}

func (r *Run) unlist(hosts []*host) {
	r.Plan.Drop(func(index int) bool { return !r.hosts.all[index].listed })
	for _, h := range hosts {
		r.endIdleDaemon(h)
	}
}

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
		r.warn("the job keeps its hosts, since their list cannot be read again", "error", e.Err)
	}
}

// followList makes the changes by which a list differs from the last. So a spare keeps
// its place, and a host that was dropped stays out, though the list still names them.
func (r *Run) followList(list []Host) {
	s, was := &r.restart, make(map[*host]Host)
	var changed []placement.Host
	var added, removed []*host
	put := func(h *host) {
		if h.aboutToEnd() {
			r.warn(h.Name + " cannot join the job yet, as its last daemon is still ending; restart again later")
			s.dropped = append(s.dropped, h)
			return
		}
		if !h.listed {
			h.listed, h.joining, added = true, true, append(added, h)
			isIt := func(spare *host) bool { return spare == h } // it is one no longer
			s.spares, s.passedOver = slices.DeleteFunc(s.spares, isIt), slices.DeleteFunc(s.passedOver, isIt)
		}
		changed = append(changed, placement.Host{Index: h.index, Slots: h.Slots, MaxSlots: h.MaxSlots})
	}
	if list == nil {
		list = r.Listed
	}
	for _, entry := range r.Listed {
		was[r.hostNamed(entry)] = entry
	}
	named := make(map[*host]bool)
	for _, entry := range list {
		h := r.hostNamed(entry)
		if before, ok := was[h]; !h.merged() && (!ok || before.Slots != entry.Slots || before.MaxSlots != entry.MaxSlots) {
			h.Slots, h.MaxSlots = entry.Slots, entry.MaxSlots
			put(h)
		}
		named[h.current()] = true
	}
	for _, h := range s.returning {
		if _, wasNamed := was[h]; !h.listed && !h.merged() && (named[h] || !wasNamed) {
			put(h)
		}
	}
	r.Plan.Put(changed)
	for _, h := range r.hosts.all {
		if h.spareOf != nil && h.spareOf.current().joining && h.spareOf.current().listed { // it has no place to give back
			h.spareOf, h.joining = nil, true
		}
	}
	for _, entry := range r.Listed {
		if h := r.hostNamed(entry).current(); h.listed && !named[h] && r.Plan.HostCount()-len(removed) > max(r.MinHosts, 1) {
			h.listed, removed = false, append(removed, h)
		} else if h.listed && !named[h] {
			r.warn(fmt.Sprintf("%s stays in the job, which would have too few hosts; see %v", h.Name, setting.MinHosts))
			list = append(slices.Clip(list), entry)
		}
	}
	if len(removed) > 0 {
		r.unlist(removed)
		r.warn(words.Hosts(names(removed)) + " left the host list")
	}
	if len(added) > 0 {
		r.units = nil // the new ones have not counted theirs
		r.warn(words.Hosts(names(added)) + " will join the job")
	}
	r.Listed, s.returning = list, nil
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
