package control

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/golaunch/golaunch/internal/placement"
	"github.com/golaunch/golaunch/internal/words"
)

// This file makes one host of names that turn out to reach one.
//
// The pool tells of such names before their daemons answer. They are merged only
// when a job would otherwise start, so thousands cost one new placement.

// merges is what a run knows of names that reach one host.
type merges struct {
	pending [][2]*host
	moves   []placement.Move // that the plan has yet to make
}

// current returns the host that h has been merged into, or else h.
func (h *host) current() *host {
	if h.mergedInto == nil {
		return h
	}
	h.mergedInto = h.mergedInto.current()
	return h.mergedInto
}

func (h *host) merged() bool { return h.mergedInto != nil }

func (r *Run) sameHost(h, other *host) {
	if h.current() != other.current() {
		r.merges.pending = append(r.merges.pending, [2]*host{h, other})
	}
}

func (r *Run) hostIsHead(h *host) {
	if h.isHead {
		return
	}
	h.isHead, r.hosts.local = true, cmp.Or(r.hosts.local, h)
	if r.Plan.AddLocal(h.index) {
		r.debug("the host is this one", "host", h.Name)
		r.attempt.misplaced = true
	}
}

// mergeHosts merges the pending pairs. It returns the spares that were about to
// take a place, and must not.
func (r *Run) mergeHosts() (unfit []*host) {
	pairs := r.merges.pending
	r.merges.pending = nil
	for _, pair := range pairs {
		keep, other := pair[0].current(), pair[1].current()
		if r.prefers(other, keep) {
			keep, other = other, keep
		}
		switch {
		case keep == other:
			continue
		case r.attempt.liveOn(other) > 0: // only a daemon that has withheld its identity gets here
			r.merges.pending = append(r.merges.pending, pair)
			continue
		case other.spareOf != nil:
			r.warn("the spare "+other.Name+" is passed over", "error", errors.New("it is another name of "+keep.Name))
			unfit = append(unfit, other)
		case other.listed:
			r.replace(other, keep)
		}
		r.debug("two names reach one host", "host", keep.Name, "other", other.Name)
		other.mergedInto = keep
		r.endIdleDaemon(other)
	}
	return unfit
}

// prefers reports whether h, and not g, is to stand for both.
func (r *Run) prefers(h, g *host) bool {
	a := r.attempt
	started := func(h *host) bool { return r.state == Running && a.uses[h] != nil && a.uses[h].started }
	switch {
	case (a.liveOn(h) > 0) != (a.liveOn(g) > 0):
		return a.liveOn(h) > 0
	case started(h) != started(g):
		return started(h)
	case max(h.index, g.index) < r.hosts.named && (h.spareOf == nil) != (g.spareOf == nil):
		return h.spareOf == nil // a new spare is no use on a host that the job names otherwise
	case h.listed != g.listed:
		return h.listed
	}
	return h.index < g.index
}

// endIdleDaemon lets the daemon of a host that is no longer listed end. As long as it relays
// for others it must hear of every job, so to the run it stays up until then.
func (r *Run) endIdleDaemon(h *host) {
	if h.state == hostUp {
		h.endsWhenIdle = true
		r.do(Release{[]int{h.index}, true})
	} else if h.state != hostDialing { // that one may be a relay already, and needs a session
		r.release(true, h)
	}
}

// replace gives next the place of h in the job's host list, on top of any that it has.
func (r *Run) replace(h, next *host) {
	place := placement.Host{Slots: h.Slots, MaxSlots: h.MaxSlots}
	if next.listed {
		place = place.Plus(placement.Host{Slots: next.Slots, MaxSlots: next.MaxSlots})
		if ours, theirs := r.units[next.index], r.units[h.index]; len(ours) == len(theirs) {
			for i := range ours { // each name has counted only what its own programs need
				ours[i] = max(ours[i], theirs[i])
			}
		}
	} else if r.units != nil {
		r.units[next.index] = r.units[h.index]
	}
	next.Slots, next.MaxSlots = place.Slots, place.MaxSlots
	h.listed, next.listed = false, true
	r.merges.moves = append(r.merges.moves, placement.Move{From: h.index, To: next.index})
}

// explainMerges adds to an error of the placement which names are one host.
func (r *Run) explainMerges(err error) error {
	merged := r.hosts.where((*host).merged)
	if len(merged) == 0 {
		return err
	}
	var pairs []string
	for _, h := range merged[:min(len(merged), 3)] {
		pairs = append(pairs, h.Name+" is "+h.current().Name)
	}
	if rest := merged[len(pairs):]; len(rest) > 0 {
		pairs = append(pairs, "so for "+words.Hosts(names(rest)))
	}
	return fmt.Errorf("names of one host count once (%s): %w", strings.Join(pairs, ", "), err)
}

var errCallerEnded = errors.New("it ended while its job was being placed")

// mergeSpawnHosts plans those spawns again that have ranks on a second name.
func (r *Run) mergeSpawnHosts() {
	a := r.attempt
	if len(r.merges.pending) == 0 || !slices.ContainsFunc(a.spawns, func(w *world) bool { return w.check.passed() }) {
		return
	}
	r.mergeHosts()
	var again []spawnRequest
	a.spawns = slices.DeleteFunc(a.spawns, func(w *world) bool {
		stale := slices.ContainsFunc(w.hosts, (*host).merged)
		if stale {
			r.discardSpawn(w)
			again = append(again, w.request)
		}
		return stale
	})
	for _, request := range again {
		if request.caller.State == RankRunning {
			r.spawn(request.caller, request.message)
		} else {
			r.refuseSpawn(request, &Failure{Kind: HeadFailed, Err: errCallerEnded})
		}
	}
}
