package exchange

import (
	"fmt"
	"math"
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

	// HostOf returns the host of a rank.
	HostOf func(proto.Proc) int

	// After calls f after d, never concurrently with the hub's methods.
	After func(d time.Duration, f func())
}

// A Hub completes the barriers that span hosts, keeps the directory of names,
// and passes requests from one node to another.
type Hub struct {
	Head
	barriers map[string]*barrier
	releases int
	exited   []proto.Proc
	lost     map[int]bool
	fetches  map[proto.Call]int // unanswered, with the host that was asked

	names     map[string]*proto.Publish
	namesSize int
	lookups   map[string][]*proto.Lookup // waiting
}

// NewHub returns the hub of a run.
func NewHub(head Head) *Hub {
	return &Hub{
		Head:     head,
		barriers: make(map[string]*barrier),
		lost:     make(map[int]bool),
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
	checked int // how many of Hub.exited are known not to be members
}

// Deliver takes a message from a node, and reports whether it was one.
func (h *Hub) Deliver(m proto.Message) bool {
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
		b.members = m.Members
		b.entered += m.Entered
		b.hosts = append(b.hosts, m.Hosts...)
		h.advance(m.Key, b)
	case *proto.Fetch:
		h.fetch(m)
	case *proto.Reply:
		delete(h.fetches, m.Call)
		h.Send(m, m.Host)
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
	host := h.HostOf(m.Owner)
	if h.lost[host] {
		h.reply(m.Call, "", pmi.ErrNotFound)
		return
	}
	h.fetches[m.Call] = host
	h.Send(m, host)
}

// Lose records that a host will answer no more.
func (h *Hub) Lose(host int) {
	h.lost[host] = true
	for call, asked := range h.fetches {
		if asked == host {
			delete(h.fetches, call)
			h.reply(call, "", pmi.ErrNotFound)
		}
	}
}

// Exit records that a rank has ended.
func (h *Hub) Exit(p proto.Proc) {
	h.exited = append(h.exited, p)
	for key, b := range h.barriers {
		if b.members != nil {
			h.advance(key, b)
		}
	}
}

func (h *Hub) barrier(key string) *barrier {
	if h.barriers[key] == nil {
		h.barriers[key] = new(barrier)
	}
	return h.barriers[key]
}

func (h *Hub) advance(key string, b *barrier) {
	release := &proto.Release{Key: key}
	if b.entered < b.members.Size() {
		for b.checked < len(h.exited) && !b.members.Has(h.exited[b.checked]) {
			b.checked++
		}
		if b.checked == len(h.exited) || !h.Missed(h.exited[b.checked]) {
			return
		}
		release.Err = fmt.Sprintf("rank %d has exited", h.exited[b.checked].Rank)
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
