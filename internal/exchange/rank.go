package exchange

import (
	"errors"
	"fmt"
	"time"

	"github.com/golaunch/golaunch/internal/jobmap"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/pmi"
)

// A Rank is a local rank's view of the exchange.
// Its methods are most of those of the back ends in packages pmi and pmix.
type Rank struct {
	Proc proto.Proc

	node   *Node
	job    *job
	local  int
	stage  proto.Stage
	fresh  map[string]bool // keys put, and not yet shared with the whole job
	joined bool
	exited bool

	overwrites map[string]string // that take effect at its next barrier

	fetchers []fetcher
	tell     func(dead pmi.Proc) // if it has subscribed
}

func (r *Rank) Self() pmi.Rank { return r.job.Local[r.local] }

func (r *Rank) Job(name string) *pmi.Job {
	if j := r.node.jobByName(name); j != nil {
		return &j.Job
	}
	return nil
}

func (r *Rank) Map(name string) *jobmap.Map {
	n, j := r.node, r.node.named[name]
	if j == nil {
		return nil
	}
	if j.whole == nil {
		j.whole = jobmap.New(j.spec, j.hostNames, n.Index, n.Name)
	}
	return j.whole
}

func (r *Rank) Init()     { r.reach(proto.Initialized) }
func (r *Rank) Finalize() { r.reach(proto.Finalized) }

// reach tells the head of each Init, since a script may start a program after one that has not finalized.
func (r *Rank) reach(stage proto.Stage) {
	if (r.stage != stage || stage == proto.Initialized) && !r.exited {
		r.stage = stage
		r.node.Send(&proto.Progress{Proc: r.Proc, Stage: stage})
	}
}

// Join records that the rank has begun to exchange data, as any MPI library does at once.
func (r *Rank) Join() {
	if !r.joined && r.job.spec.ReplaceRanks > 0 && !r.exited {
		r.node.Send(&proto.Joined{Proc: r.Proc})
	}
	r.joined = true
}

// Joined reports whether it has.
func (r *Rank) Joined() bool { return r.joined }

// InMPI reports whether it has initialized, and not finalized.
func (r *Rank) InMPI() bool { return r.stage == proto.Initialized }

// Replace readies a rank that has not joined for its next process.
func (r *Rank) Replace() { r.stage = 0 }

// Put holds back a new value for an old key. A script's next program puts the
// same keys as the last, whose values other ranks of the host may have yet to get.
func (r *Rank) Put(key, value string) error {
	if _, old := r.job.data[key]; !old {
		return r.putNow(key, value)
	}
	r.Join()
	if r.overwrites == nil {
		r.overwrites = make(map[string]string)
	}
	return r.node.store(r.job, r.overwrites, key, value)
}

// overwrite is called when all of the host's members are in the rank's barrier.
func (r *Rank) overwrite() {
	for key, value := range r.overwrites {
		size := proto.Entry{Key: key, Value: value}.Size()
		r.node.stored, r.job.stored = r.node.stored-size, r.job.stored-size
		_ = r.putNow(key, value) // it takes no more room than that
	}
	r.overwrites = nil
}

func (r *Rank) putNow(key, value string) error {
	r.Join()
	if err := r.node.store(r.job, r.job.data, key, value); err != nil {
		return err
	}
	if r.fresh == nil {
		r.fresh = make(map[string]bool)
	}
	r.fresh[key] = true
	return nil
}

func (r *Rank) Get(key string) (string, bool) {
	r.Join()
	value, ok := r.overwrites[key]
	if !ok {
		value, ok = r.job.data[key]
	}
	return value, ok
}

func (r *Rank) PutHost(key, value string) error {
	r.Join()
	if err := r.node.store(r.job, r.job.hostData, key, value); err != nil {
		return err
	}
	waiting := r.job.awaited[key]
	delete(r.job.awaited, key)
	for _, done := range waiting {
		done(value, true)
	}
	return nil
}

func (r *Rank) GetHost(key string, wait bool, done func(string, bool)) {
	r.Join()
	if value, ok := r.job.hostData[key]; ok || !wait {
		done(value, ok)
	} else {
		r.job.awaited[key] = append(r.job.awaited[key], done)
	}
}

func (r *Rank) Fence(members []pmi.Proc, tag string, done func(uint32, error)) {
	r.fence(members, tag, entry{rank: r, done: done})
}

func (r *Rank) fence(members []pmi.Proc, tag string, e entry) {
	r.Join()
	var ranges []proto.Range
	if len(members) == 0 {
		ranges = append(ranges, r.job.all())
	}
	for _, p := range members {
		j := r.node.jobByName(p.Job)
		switch {
		case j == nil || p.Rank < pmi.AllRanks || p.Rank >= j.Size:
			e.done(0, fmt.Errorf("rank %d of job %q: %w", p.Rank, p.Job, pmi.ErrNotFound))
			return
		case p.Rank == pmi.AllRanks:
			ranges = append(ranges, j.all())
		default:
			ranges = append(ranges, proto.Range{Job: j.id, First: p.Rank, Count: 1})
		}
	}
	if set := proto.NewSet(ranges); r.exited || !set.Has(r.Proc) {
		e.done(0, errors.New("the caller is not a running member of the fence"))
	} else {
		r.node.enter(e, set, tag)
	}
}

func (j *job) all() proto.Range { return proto.Range{Job: j.id, Count: j.Size} }

func (r *Rank) Publish(name, value string, once bool, done func(error)) {
	call := r.call(func(_ *proto.Reply, err error) { done(err) })
	r.node.Send(&proto.Publish{Call: call, Name: name, Value: value, Once: once})
}

func (r *Rank) Lookup(name string, wait time.Duration, done func(string, error)) {
	call := r.call(func(m *proto.Reply, err error) { done(m.Value, err) })
	r.node.Send(&proto.Lookup{Call: call, Name: name, Wait: wait})
}

func (r *Rank) Unpublish(name string, done func(error)) {
	call := r.call(func(_ *proto.Reply, err error) { done(err) })
	r.node.Send(&proto.Unpublish{Call: call, Name: name})
}

// Exit records that the rank's process has ended, so that nothing waits for it.
func (r *Rank) Exit() {
	if r.exited {
		return
	}
	r.exited = true
	r.node.taken[r.Self().HostRank] = false
	r.wakeFetchers()
	for _, queue := range r.node.fences {
		for _, f := range queue {
			delete(f.absent, r)
		}
		r.node.advance(queue[0])
	}
}
