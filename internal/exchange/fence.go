package exchange

import (
	"slices"

	"github.com/golaunch/golaunch/internal/proto"
)

// A fence is one host's part of a barrier.
type fence struct {
	key       string
	members   proto.Set
	absent    map[*Rank]bool // live local members that have yet to enter
	entered   []entry
	forgotten int  // ranks that had entered, of jobs that are forgotten
	tagged    bool // needs a number from the hub
	sent      bool
	gathering gathering
}

type entry struct {
	rank *Rank
	data string // for the other members
	done func(uint32, error)
}

// enter adds a rank to the oldest barrier among members that it has not entered.
func (n *Node) enter(e entry, members proto.Set, tag string) {
	r, key := e.rank, members.String()+" "+tag
	var f *fence
	for _, open := range n.fences[key] {
		if open.absent[r] {
			f = open
			break
		}
	}
	if f == nil {
		f = &fence{key: key, members: members, tagged: tag != "", absent: make(map[*Rank]bool)}
		for _, part := range members {
			for _, local := range n.jobByID(part.Job).ranks {
				if !local.exited && (proto.Set{part}).Has(local.Proc) {
					f.absent[local] = true
				}
			}
		}
		n.fences[key] = append(n.fences[key], f)
	}
	delete(f.absent, r)
	f.entered = append(f.entered, e)
	n.advance(n.fences[key][0])
}

// advance passes f on once no local member is still to come. Only the oldest
// fence of a key is ever passed on, so the hub needs no sequence numbers.
func (n *Node) advance(f *fence) {
	if f.sent || len(f.absent) > 0 {
		return
	}
	f.sent = true
	var fresh []proto.Entry
	for _, e := range f.entered {
		j := e.rank.job
		if e.data != "" {
			fresh = append(fresh, e.offer())
		}
		e.rank.overwrite()
		for key := range e.rank.fresh {
			fresh = append(fresh, proto.Entry{Job: j.id, Key: key, Value: j.data[key]})
		}
		if f.members.Covers(j.all()) {
			e.rank.fresh = nil
		}
	}
	entered := len(f.entered) + f.forgotten
	if entered == f.members.Size() && !f.tagged {
		n.release(&proto.Release{Key: f.key})
		return
	}
	for _, share := range proto.Shares(f.key, fresh) {
		n.Send(share)
	}
	n.Send(&proto.Fence{Hosts: []int{n.Index}, Key: f.key, Members: f.members, Entered: entered})
}

// forgetFences takes a job's ranks out of every fence, and drops the fences that
// no rank of this host is left to enter or to leave.
func (n *Node) forgetFences(j *job) {
	for key, queue := range n.fences {
		needed := false
		for _, f := range queue {
			before := len(f.entered)
			f.entered = slices.DeleteFunc(f.entered, func(e entry) bool { return e.rank.job == j })
			f.forgotten += before - len(f.entered)
			needed = needed || len(f.entered)+len(f.absent) > 0
		}
		if !needed {
			delete(n.fences, key)
		}
	}
}

func (n *Node) release(m *proto.Release) {
	queue := n.fences[m.Key]
	if len(queue) == 0 {
		return
	}
	n.fences[m.Key] = queue[1:]
	if len(queue) == 1 {
		delete(n.fences, m.Key)
	}
	n.keep(queue[0].gathering, uint32(m.Unique))
	for _, e := range queue[0].entered {
		e.done(uint32(m.Unique), toError(0, m.Err))
	}
	if len(queue) > 1 {
		n.advance(queue[1])
	}
}
