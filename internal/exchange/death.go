package exchange

import (
	"slices"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/pmi"
)

// Subscribe has tell called with each rank of r's job that has died, and of any
// job that does later. That happens only in a fault-tolerant job.
func (r *Rank) Subscribe(tell func(pmi.Proc)) {
	if !r.job.spec.FaultTolerant || r.exited {
		return
	}
	if r.tell == nil {
		r.node.Send(&proto.Subscribed{Proc: r.Proc})
	}
	r.tell = tell
	r.tellOf(r.job.dead)
}

func (r *Rank) tellOf(dead proto.Set) {
	for _, part := range dead {
		name := jobName(r.node.Run, r.node.restart, part.Job)
		for i := range part.Count {
			r.tell(pmi.Proc{Job: name, Rank: part.First + i})
		}
	}
}

// died tells the ranks of every job, since any may be connected to the dead.
func (n *Node) died(dead proto.Set) {
	dead = slices.DeleteFunc(slices.Clone(dead), func(part proto.Range) bool {
		j := n.jobByID(part.Job)
		return j == nil || !(proto.Set{j.all()}).Covers(part)
	})
	for _, part := range dead {
		if j := n.jobs[part.Job]; j != nil {
			j.dead = proto.NewSet(append(j.dead, part))
		}
	}
	for _, j := range n.jobs {
		for _, r := range j.ranks {
			if r.tell != nil && !r.exited {
				r.tellOf(dead)
			}
		}
	}
}
