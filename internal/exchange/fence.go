package exchange

import (
	"errors"

	"github.com/golaunch/golaunch/internal/proto"
)

// A fence is one host's part of a barrier.
type fence struct {
	key     string
	members proto.Set
	absent  map[*Rank]bool // live local members that have yet to enter
	entered []entry
	sent    bool
}

type entry struct {
	rank *Rank
	done func(error)
}

// enter adds r to the oldest barrier among members that it has not entered.
func (n *Node) enter(r *Rank, members proto.Set, done func(error)) {
	if r.exited {
		done(errors.New("the rank has exited, and only a child of it is left"))
		return
	}
	key := members.String()
	var f *fence
	for _, open := range n.fences[key] {
		if open.absent[r] {
			f = open
			break
		}
	}
	if f == nil {
		f = &fence{key: key, members: members, absent: make(map[*Rank]bool)}
		for _, j := range n.jobs {
			for _, local := range j.ranks {
				if !local.exited && members.Has(local.Proc) {
					f.absent[local] = true
				}
			}
		}
		n.fences[key] = append(n.fences[key], f)
	}
	delete(f.absent, r)
	f.entered = append(f.entered, entry{r, done})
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
		fresh = append(fresh, e.rank.fresh...)
		if f.members.Covers(proto.Range{Job: e.rank.Job, Count: e.rank.job.Size}) {
			e.rank.fresh = nil
		}
	}
	if len(f.entered) == f.members.Size() {
		n.release(&proto.Release{Key: f.key})
		return
	}
	for _, share := range proto.Shares(f.key, fresh) {
		n.send(share)
	}
	n.send(&proto.Fence{Host: n.host, Key: f.key, Members: f.members, Entered: len(f.entered)})
}

func (n *Node) release(m *proto.Release) {
	queue := n.fences[m.Key]
	if len(queue) == 0 {
		return
	}
	if n.fences[m.Key] = queue[1:]; len(queue) == 1 {
		delete(n.fences, m.Key)
	}
	var err error
	if m.Err != "" {
		err = errors.New(m.Err)
	}
	for _, e := range queue[0].entered {
		e.done(err)
	}
	if len(queue) > 1 {
		n.advance(queue[1])
	}
}
