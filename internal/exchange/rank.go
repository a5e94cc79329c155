package exchange

import (
	"fmt"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/pmi"
)

// A Rank is a local rank's view of the exchange. It implements [pmi.Backend].
type Rank struct {
	proto.Proc
	App int

	node   *Node
	job    *job
	stage  proto.Stage
	fresh  []proto.Entry // put, and not yet shared with the whole job
	exited bool
}

// Self implements [pmi.Backend].
func (r *Rank) Self() pmi.Rank { return pmi.Rank{Job: &r.job.Job, Rank: r.Rank, App: r.App} }

// Init implements [pmi.Backend].
func (r *Rank) Init() { r.reach(proto.Initialized) }

// Finalize implements [pmi.Backend].
func (r *Rank) Finalize() { r.reach(proto.Finalized) }

func (r *Rank) reach(stage proto.Stage) {
	if r.stage != stage && !r.exited {
		r.stage = stage
		r.node.send(&proto.Progress{Proc: r.Proc, Stage: stage})
	}
}

// Abort implements [pmi.Backend].
func (r *Rank) Abort(code int, message string) {
	r.node.send(&proto.Fault{Proc: r.Proc, Kind: proto.FaultAbort, Code: code, Text: message})
}

// Put implements [pmi.Backend].
func (r *Rank) Put(key, value string) error {
	e := proto.Entry{Job: r.Job, Key: key, Value: value}
	if r.node.stored+e.Size() > maxPut {
		return fmt.Errorf("the ranks of this host have put more than the limit of %d MiB", maxPut>>20)
	}
	r.node.stored += e.Size()
	if old, ok := r.job.data[key]; ok && len(r.fresh) == 0 {
		// A loop of put and barrier on one key can go on for ever.
		r.node.stored -= proto.Entry{Key: key, Value: old}.Size()
	}
	r.job.data[key] = value
	r.fresh = append(r.fresh, e)
	return nil
}

// Get implements [pmi.Backend].
func (r *Rank) Get(key string) (string, bool) {
	value, ok := r.job.data[key]
	return value, ok
}

// Barrier implements [pmi.Backend].
func (r *Rank) Barrier(done func(error)) {
	r.node.enter(r, proto.Set{{Job: r.Job, Count: r.job.Size}}, done)
}

// Exit records that the rank's process has ended, so that no barrier waits for it.
func (r *Rank) Exit() {
	r.exited = true
	for _, queue := range r.node.fences {
		for _, f := range queue {
			delete(f.absent, r)
		}
		r.node.advance(queue[0])
	}
}
