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
	switch {
	case h.names[m.Name] != nil:
		h.reply(m.Call, "", pmi.ErrExists)
		return
	case h.namesSize+nameSize(m) > maxNames:
		h.reply(m.Call, "", fmt.Errorf("the published names exceed the limit of %d MiB", maxNames>>20))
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
		if found.Once {
			h.remove(found)
		}
		h.reply(m.Call, found.Value, nil)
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
}
