package rankd

import (
	"context"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/golaunch/golaunch/internal/proto"
)

// watchTime is how long ranks are watched, to tell how much CPU they use.
const watchTime = 300 * time.Millisecond

// An inspector holds what the goroutines that look at ranks have in common.
type inspector struct {
	// These belong to the goroutine of run, and are nil until the first look.
	ctx    context.Context
	cancel context.CancelFunc

	tracing sync.Mutex // a process can have only one debugger
	held    sync.Map   // the ids of the processes that ours are attached to
}

// stopTracing ends the debuggers, which would keep signals from the ranks.
func (in *inspector) stopTracing() {
	if in.ctx != nil {
		in.cancel()
		in.ctx = nil
	}
}

// inspect answers m from a goroutine of its own, which ends within
// [proto.StackTime] of its last look.
func (d *daemon) inspect(m *proto.Inspect) {
	in := &d.inspector
	if in.ctx == nil {
		in.ctx, in.cancel = context.WithCancel(context.Background())
	}
	ctx, running := in.ctx, maps.Clone(d.running)
	d.mu.Lock()
	waiting, barriers := d.node.Waiting()
	d.mu.Unlock()
	go func() {
		reply := &proto.Inspected{ID: m.ID, Barriers: barriers}
		var targets []target
		for pid, s := range in.watch(slices.Collect(maps.Keys(running))) {
			r := running[pid]
			s.Proc, s.Waiting = r.Proc, waiting[r.Proc]
			reply.Ranks, targets = append(reply.Ranks, s), append(targets, target{s, r})
		}
		d.send(reply)
		if m.Stacks {
			d.send(&proto.Traced{ID: m.ID, Stacks: in.trace(ctx, targets)})
		}
	}()
}

// watch returns what each rank does in the next moment, by its process id.
func (in *inspector) watch(ranks []int) map[int]proto.RankSample {
	proc, began := os.DirFS("/proc"), time.Now()
	before := readFamilies(proc, os.Getpid(), ranks)
	time.Sleep(watchTime)
	window := time.Since(began)
	samples := make(map[int]proto.RankSample)
	for pid, family := range readFamilies(proc, os.Getpid(), ranks) {
		for i, p := range family {
			if _, ours := in.held.Load(p.pid); ours && p.state == 't' {
				family[i].state = 'S' // another look is taking its stack
			}
		}
		if s, ok := sample(proc, before[pid], family, window); ok {
			samples[pid] = s
		}
	}
	return samples
}
