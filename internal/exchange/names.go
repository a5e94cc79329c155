package exchange

import (
	"fmt"
	"slices"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/pmi"
)

// maxNames bounds the size of the directory.
const maxNames = 64 << 20

func nameSize(m *proto.Publish) int { return proto.Entry{Key: m.Name, Value: m.Value}.Size() }

func (h *Hub) publish(m *proto.Publish) {
	switch earlier := h.names[m.Name]; {
	case earlier != nil && (!earlier.Once || !m.Once):
		h.reply(m.Call, "", pmi.ErrExists)
		return
	case h.namesSize+nameSize(m) > maxNames:
		h.reply(m.Call, "", fmt.Errorf("the published names exceed the limit of %d MiB", maxNames>>20))
		return
	case earlier != nil:
		// Each client of an Open MPI port publishes one name, and then looks up the
		// server's. So it gets its reply only when it is the next to be accepted.
		h.queued, h.namesSize = append(h.queued, m), h.namesSize+nameSize(m)
		return
	}
	h.names[m.Name] = m
	h.namesSize += nameSize(m)
	h.reply(m.Call, "", nil)
	for len(h.lookups[m.Name]) > 0 && h.names[m.Name] != nil {
		first := h.lookups[m.Name][0]
		h.stopWaiting(first)
		h.lookup(first)
	}
}

func (h *Hub) lookup(m *proto.Lookup) {
	switch found := h.names[m.Name]; {
	case found != nil:
		h.reply(m.Call, found.Value, nil)
		if found.Once {
			h.remove(found)
		}
	case m.Wait <= 0:
		h.reply(m.Call, "", pmi.ErrNotFound)
	default:
		h.lookups[m.Name] = append(h.lookups[m.Name], m)
		h.After(m.Wait, func() {
			if h.stopWaiting(m) {
				h.reply(m.Call, "", pmi.ErrTimeout)
			}
		})
	}
}

// stopWaiting reports whether m was still waiting.
func (h *Hub) stopWaiting(m *proto.Lookup) bool {
	i := slices.Index(h.lookups[m.Name], m)
	if i < 0 {
		return false
	}
	h.lookups[m.Name] = slices.Delete(h.lookups[m.Name], i, i+1)
	if len(h.lookups[m.Name]) == 0 {
		delete(h.lookups, m.Name)
	}
	return true
}

func (h *Hub) unpublish(m *proto.Unpublish) {
	if found := h.names[m.Name]; found != nil {
		h.remove(found)
		h.reply(m.Call, "", nil)
	} else {
		h.reply(m.Call, "", pmi.ErrNotFound)
	}
}

func (h *Hub) remove(m *proto.Publish) {
	delete(h.names, m.Name)
	h.namesSize -= nameSize(m)
	if i := slices.IndexFunc(h.queued, func(next *proto.Publish) bool { return next.Name == m.Name }); i >= 0 {
		next := h.queued[i]
		h.unqueue(next)
		h.publish(next)
	}
}

func (h *Hub) unqueue(m *proto.Publish) {
	h.queued = slices.DeleteFunc(h.queued, func(other *proto.Publish) bool { return other == m })
	h.namesSize -= nameSize(m)
}
