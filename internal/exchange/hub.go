package exchange

import (
	"fmt"

	"github.com/golaunch/golaunch/internal/proto"
)

// maxShared bounds the data of one barrier.
const maxShared = 512 << 20

// A Hub completes the barriers that span hosts.
type Hub struct {
	// Send sends a message to some hosts.
	Send func(m proto.Message, hosts ...int)

	// Missed is called when a barrier needs a rank that has exited.
	// It returns whether to tell the waiting ranks that the barrier has failed.
	Missed func(proto.Proc) bool

	barriers map[string]*barrier
	exited   []proto.Proc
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
		b.hosts = append(b.hosts, m.Host)
		h.advance(m.Key, b)
	default:
		return false
	}
	return true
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
		if h.barriers == nil {
			h.barriers = make(map[string]*barrier)
		}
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
	delete(h.barriers, key)
	h.Send(release, b.hosts...)
}
