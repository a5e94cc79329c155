package placement

import (
	"maps"
	"slices"

	"github.com/golaunch/golaunch/internal/proto"
)

// counted returns the units that a mapping with a PerUnit needs hosts to count.
func (m *mapping) counted() proto.Units {
	return proto.Units{Unit: m.Unit, CPUSet: m.CPUSet, ThreadSet: m.ThreadSet}
}

// NeedsSurvey reports whether hosts get ranks by their sockets, GPUs or other
// units, which they must count first.
func (p *Plan) NeedsSurvey() bool { return len(p.surveyed) > 0 }

// Survey returns what hosts must count. A host is spared what none of its
// programs needs, since to have no GPU is an error only where GPUs are wanted.
func (p *Plan) Survey() []proto.Count {
	type use struct {
		list     *hostList
		question int
		noLocal  bool
	}
	uses := make(map[use]bool)
	for _, b := range p.batches {
		if b.PerUnit > 0 {
			uses[use{b.list, p.surveyed[b.counted()], b.noLocal}] = true
		}
	}
	listed := make(map[int]bool)
	for _, l := range p.lists {
		for _, h := range l.hosts {
			listed[h.Index] = true
		}
	}
	spared := make([]map[int]bool, len(p.surveyed))
	for i := range spared {
		spared[i] = maps.Clone(listed)
	}
	for u := range uses {
		for _, h := range u.list.hosts {
			if !u.noLocal || !p.isLocal(h.Index) {
				delete(spared[u.question], h.Index)
			}
		}
	}
	counts := make([]proto.Count, len(p.surveyed))
	for units, i := range p.surveyed {
		counts[i] = proto.Count{Units: units, Except: slices.Sorted(maps.Keys(spared[i]))}
	}
	return counts
}
