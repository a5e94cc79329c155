package launcher

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/tail"
)

// answerWait is how long a look waits for a host, beyond the time for stacks.
const answerWait = 5 * time.Second

// Inspect watches the ranks of a running job for a moment, and returns what
// they are doing. It waits five seconds for a host that does not answer.
// With stacks, it also runs py-spy or gdb on the hosts that have them, which
// pauses each rank briefly and can take 20 seconds more.
func (j *Job) Inspect(ctx context.Context, stacks bool) (*Snapshot, error) {
	result := make(chan *Snapshot, 1)
	if err := j.order(func(r *run) { r.look(stacks, func(s *Snapshot) { result <- s }) }); err != nil {
		return nil, err
	}
	select {
	case s := <-result:
		return s, nil
	case <-j.run.Load().done:
		return nil, errors.New("the job has ended")
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// A look is an inspection that waits for hosts.
type look struct {
	id     int
	worlds []*world // of the attempt in which it began
	stacks bool
	done   func(*Snapshot)
	timer  *time.Timer

	unseen, untraced map[*host]bool // yet to send Inspected, and Traced
	seen             map[proto.Proc]proto.RankSample
	traced           map[proto.Proc]*proto.Stack
	barriers         map[string]proto.Set
}

// looks holds those in progress, by number.
type looks struct {
	open map[int]*look
	last int
}

// look has the loop call done with what the ranks are doing, unless the run ends first.
func (r *run) look(stacks bool, done func(*Snapshot)) {
	if r.looks.open == nil {
		r.looks.open = make(map[int]*look)
	}
	r.looks.last++
	l := &look{
		id: r.looks.last, worlds: r.worlds, stacks: stacks, done: done,
		unseen: make(map[*host]bool), untraced: make(map[*host]bool),
		seen: make(map[proto.Proc]proto.RankSample), traced: make(map[proto.Proc]*proto.Stack), barriers: make(map[string]proto.Set),
	}
	r.looks.open[l.id] = l
	var asked []*host
	for _, h := range r.hosts {
		if !r.finishing && slices.ContainsFunc(h.ranks, func(k *rank) bool { return !k.ended }) {
			asked, l.unseen[h] = append(asked, h), true
		}
	}
	r.send(&proto.Inspect{ID: l.id, Stacks: stacks}, asked...)
	// Not the run's clock, which stands still while the job is suspended.
	l.timer = time.AfterFunc(answerWait, func() { r.post(func() { r.stopAsking(l) }) })
	r.settle(l)
}

// stopAsking gives up on the hosts that have not answered at all. The others
// keep their time for stacks.
func (r *run) stopAsking(l *look) {
	if r.looks.open[l.id] == nil {
		return
	}
	l.timer = time.AfterFunc(proto.StackTime, func() { r.post(func() { r.conclude(l) }) })
	clear(l.unseen)
	r.settle(l)
}

func (r *run) inspected(h *host, m *proto.Inspected) {
	l := r.looks.open[m.ID]
	if l == nil {
		return
	}
	if delete(l.unseen, h); l.stacks {
		l.untraced[h] = true
	}
	l.answered(h, m)
	r.settle(l)
}

func (l *look) answered(h *host, m *proto.Inspected) {
	// A rank that is not in the answer has just ended, or is about to start.
	for _, k := range h.ranks {
		l.seen[k.Proc] = proto.RankSample{}
	}
	for _, s := range m.Ranks {
		l.seen[s.Proc] = s
	}
	for _, members := range m.Barriers {
		l.barriers[members.String()] = members
	}
}

func (r *run) traced(h *host, m *proto.Traced) {
	l := r.looks.open[m.ID]
	if l == nil {
		return
	}
	for i, s := range m.Stacks {
		for _, p := range s.Ranks {
			l.traced[p] = &m.Stacks[i]
		}
	}
	delete(l.untraced, h)
	r.settle(l)
}

// settle concludes l if no answer is still to come.
func (r *run) settle(l *look) {
	if len(l.unseen)+len(l.untraced) == 0 {
		r.conclude(l)
	}
}

func (r *run) conclude(l *look) {
	if r.looks.open[l.id] == nil {
		return
	}
	delete(r.looks.open, l.id)
	l.timer.Stop()
	var ranks []RankActivity
	for _, w := range l.worlds {
		if w.spawn != nil && !w.started {
			continue
		}
		begun := slices.ContainsFunc(w.ranks, func(k rank) bool { return k.stage >= proto.Initialized })
		for i := range w.ranks {
			ranks = append(ranks, l.state(&w.ranks[i], begun))
		}
	}
	l.done(newSnapshot(ranks))
}

// state describes k. Begun says whether any rank of its job has reached MPI_Init.
func (l *look) state(k *rank, begun bool) RankActivity {
	s := RankActivity{
		Job: k.Job, Rank: k.Rank, Host: k.host.Name, Pid: k.pid,
		Initialized: k.stage >= proto.Initialized, Finalized: k.stage == proto.Finalized,
	}
	seen, answered := l.seen[k.Proc]
	switch {
	case seen.Activity != "":
		s.Activity, s.Pid, s.CPU, s.Waiting = Activity(seen.Activity), seen.Pid, seen.CPU, seen.Waiting
		s.Command, s.KernelWait = oneLine(seen.Command), oneLine(seen.KernelWait)
	case k.exit != nil, answered && k.pid != 0:
		s.Activity = ActivityExited
		return s
	case answered, !k.world.started:
		s.Activity = ActivityPending
	default:
		s.Activity = ActivityUnknown
		return s
	}
	s.Late = begun && !s.Initialized
	for _, members := range l.barriers {
		s.Late = s.Late || !s.Waiting && members.Has(k.Proc)
	}
	if stack := l.traced[k.Proc]; stack != nil {
		s.Stack, s.NoStack = tail.Clean(stack.Frames), oneLine(stack.Err)
	} else if l.stacks && seen.Activity != "" {
		s.NoStack = "the host sent none in time; attach a debugger by hand"
	}
	return s
}
