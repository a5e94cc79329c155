package exchange

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/pmi"
)

const (
	// gatherPrefix starts the key of an entry that belongs to its barrier, and
	// not to its job's store. The rank follows.
	gatherPrefix = "\x00gather "

	// maxGathered bounds what a host keeps of past barriers. Nothing says when
	// the data is needed no more, so the oldest goes first.
	maxGathered = 64 << 20
)

// A gathering is the data that the members of one barrier gave to it.
type gathering struct {
	unique uint32
	data   map[proto.Proc]string
	size   int
}

// Gather is like Fence, and offers data to the other members.
func (r *Rank) Gather(members []pmi.Proc, tag, data string, done func(uint32, error)) {
	if len(data) > maxCommit {
		done(0, fmt.Errorf("%d bytes of data exceed the limit of %d MiB", len(data), maxCommit>>20))
		return
	}
	r.fence(members, tag, entry{r, data, done})
}

// Gathered returns what p gave to the barrier that yielded a number.
func (r *Rank) Gathered(unique uint32, p pmi.Proc) (data string, ok bool) {
	if g, j := r.node.gathered[unique], r.node.jobByName(p.Job); g != nil && j != nil {
		data, ok = g.data[proto.Proc{Job: j.id, Rank: p.Rank}]
	}
	return data, ok
}

func (e entry) offer() proto.Entry {
	return proto.Entry{Job: e.rank.Proc.Job, Key: gatherPrefix + strconv.Itoa(e.rank.Proc.Rank), Value: e.data}
}

// gather reports whether e belongs to the barrier with a key, and keeps it if so.
func (n *Node) gather(key string, e proto.Entry) bool {
	number, ok := strings.CutPrefix(e.Key, gatherPrefix)
	if queue := n.fences[key]; ok && len(queue) > 0 {
		g := &queue[0].gathering
		if g.data == nil {
			g.data = make(map[proto.Proc]string)
		}
		rank, _ := strconv.Atoi(number)
		g.data[proto.Proc{Job: e.Job, Rank: rank}] = e.Value
		g.size += e.Size()
	}
	return ok
}

// keep makes the data of a barrier that has ended known by its number.
func (n *Node) keep(g gathering, unique uint32) {
	if g.data == nil {
		return
	}
	g.unique = unique
	n.gathered[unique], n.gatherings, n.gatheredSize = &g, append(n.gatherings, &g), n.gatheredSize+g.size
	for n.gatheredSize > maxGathered && len(n.gatherings) > 1 {
		oldest := n.gatherings[0]
		delete(n.gathered, oldest.unique)
		n.gatherings[0], n.gatherings, n.gatheredSize = nil, n.gatherings[1:], n.gatheredSize-oldest.size
	}
}
