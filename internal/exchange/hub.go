package exchange

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/pmi"
)

// maxShared bounds the data of one barrier.
const maxShared = 512 << 20

// A Head is what the hub needs from the launcher.
type Head struct {
	// Send sends a message to some hosts.
	Send func(m proto.Message, hosts ...int)

	// Missed is called when a barrier needs a rank that has exited.
	// It returns whether to tell the waiting ranks that the barrier has failed.
	Missed func(proto.Proc) bool

	// HostOf returns the host of a rank, unless that no longer has its data.
	HostOf func(proto.Proc) (host int, ok bool)

	// Ended returns those of some ranks that have ended, in the order in which they did.
	Ended func(proto.Set) []proto.Proc

	// Excused reports whether barriers go on without a rank that has ended.
	Excused func(proto.Proc) bool

	// Awaited reports whether any of some ranks runs on a host that is not listed.
	Awaited func(members proto.Set, hosts []int) bool

	// After calls f after d, never concurrently with the hub's methods.
	After func(d time.Duration, f func())
}

// A Hub completes the barriers that span hosts, keeps the directory of names,
// and passes requests from one node to another.
type Hub struct {
	Head
	barriers map[string]*barrier
	releases int
	fetches  map[proto.Call]int // unanswered, with the host that was asked

	names     map[string]*proto.Publish
	namesSize int
	lookups   map[string][]*proto.Lookup // waiting
	queued    []*proto.Publish           // waiting for an earlier one of their name to be read
}

// NewHub returns the hub of a run.
func NewHub(head Head) *Hub {
	return &Hub{
		Head:     head,
		barriers: make(map[string]*barrier),
		fetches:  make(map[proto.Call]int),
		names:    make(map[string]*proto.Publish),
		lookups:  make(map[string][]*proto.Lookup),
	}
}

type barrier struct {
	members proto.Set
	entered int
	hosts   []int
	entries []proto.Entry
	size    int
	ended   *proto.Proc // the first member to have ended that is not excused
	excused int
}

// Deliver takes a message from the node of a host, and reports whether it was one.
func (h *Hub) Deliver(from int, m proto.Message) bool {
	switch m := m.(type) {
	case *proto.Share:
		b := h.barrier(m.Key)
		for _, e := range m.Entries {
			b.size += e.Size()
		}
		if b.size <= maxShared {
			b.entries = append(b.entries, m.Entries...)
		}
	case *proto.Fence:
		b := h.barrier(m.Key)
		if b.members == nil {
			b.members = m.Members
			for _, p := range h.Ended(b.members) {
				h.noteEnd(b, p)
			}
		}
		b.entered += m.Entered
		b.hosts = append(b.hosts, m.Hosts...)
		h.advance(m.Key, b)
	case *proto.Fetch:
		h.fetch(m)
	case *proto.Reply:
		// The caller's host may have been lost meanwhile.
		if asked, ok := h.fetches[m.Call]; ok && asked == from {
			delete(h.fetches, m.Call)
			h.Send(m, m.Host)
		}
	case *proto.Publish:
		h.publish(m)
	case *proto.Lookup:
		h.lookup(m)
	case *proto.Unpublish:
		h.unpublish(m)
	default:
		return false
	}
	return true
}

func (h *Hub) reply(c proto.Call, value string, err error) {
	h.Send(newReply(c, value, err), c.Host)
}

func (h *Hub) fetch(m *proto.Fetch) {
	host, ok := h.HostOf(m.Owner)
	if !ok {
		h.reply(m.Call, "", pmi.ErrNotFound)
		return
	}
	h.fetches[m.Call] = host
	h.Send(m, host)
}

// Lose fails the calls that a host was to answer, and forgets its own. A later
// daemon there numbers its calls afresh, and must not get those answers.
func (h *Hub) Lose(host int) {
	byCaller := func(a, b proto.Call) int { return cmp.Or(a.Host-b.Host, a.ID-b.ID) }
	for _, call := range slices.SortedFunc(maps.Keys(h.fetches), byCaller) {
		if call.Host == host {
			delete(h.fetches, call)
		} else if h.fetches[call] == host {
			delete(h.fetches, call)
			h.reply(call, "", pmi.ErrNotFound)
		}
	}
	for _, m := range slices.Concat(slices.Collect(maps.Values(h.lookups))...) {
		if m.Host == host {
			h.stopWaiting(m)
		}
	}
	for _, m := range slices.Clone(h.queued) {
		if m.Host == host {
			h.unqueue(m)
		}
	}
}

// Exit records that a rank has ended.
func (h *Hub) Exit(p proto.Proc) {
	var keys []string
	for key, b := range h.barriers {
		if b.members.Has(p) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys) // so that the same events always have the same effects
	for _, key := range keys {
		b := h.barriers[key]
		h.noteEnd(b, p)
		h.advance(key, b)
	}
}

func (h *Hub) noteEnd(b *barrier, p proto.Proc) {
	if h.Excused(p) {
		b.excused++
	} else if b.ended == nil {
		b.ended = &p
	}
}

// complete reports whether all members are in the barrier, or excused. A rank
// that has died after entering counts as both, so then only its hosts can tell.
func (h *Hub) complete(b *barrier) bool {
	size := b.members.Size()
	return b.entered >= size || b.ended == nil && b.entered+b.excused >= size && !h.Awaited(b.members, b.hosts)
}

func (h *Hub) barrier(key string) *barrier {
	if h.barriers[key] == nil {
		h.barriers[key] = new(barrier)
	}
	return h.barriers[key]
}

func (h *Hub) advance(key string, b *barrier) {
	release := &proto.Release{Key: key}
	if !h.complete(b) {
		if b.ended == nil || !h.Missed(*b.ended) {
			return
		}
		release.Err = fmt.Sprintf("rank %d has exited", b.ended.Rank)
	} else if b.size > maxShared {
		release.Err = fmt.Sprintf("the ranks put more than the limit of %d MiB", maxShared>>20)
	} else {
		for _, share := range proto.Shares(key, b.entries) {
			h.Send(share, b.hosts...)
		}
	}
	// Open MPI numbers its own contexts upwards from 0.
	release.Unique = math.MaxInt32 - h.releases%math.MaxInt32
	h.releases++
	delete(h.barriers, key)
	h.Send(release, b.hosts...)
}
