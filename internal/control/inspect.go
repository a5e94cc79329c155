package control

import (
	"maps"
	"slices"
	"time"

	"github.com/golaunch/golaunch/internal/proto"
)

// answerWait is how long an inspection waits for a host, beyond the time for stacks.
const answerWait = 5 * time.Second

// An inspection asks hosts what their ranks are doing.
type inspection struct {
	id      int
	attempt *attempt // in which it began
	stacks  bool
	done    func([]RankActivity)

	unseen, untraced map[*host]bool // yet to send Inspected, and Traced
	answered         map[*host]bool
	starting         map[proto.Proc]bool // ranks with no process when it began
	samples          map[proto.Proc]proto.RankSample
	traces           map[proto.Proc]*proto.Stack
	barriers         map[string]proto.Set
}

// inspect has a later step call done with what the ranks are doing, unless the
// run ends first. It works while the run is suspended.
func (r *Run) inspect(stacks bool, done func([]RankActivity)) {
	r.lastID++
	in := &inspection{
		id: r.lastID, attempt: r.attempt, stacks: stacks, done: done,
		unseen: make(map[*host]bool), untraced: make(map[*host]bool), answered: make(map[*host]bool),
		samples: make(map[proto.Proc]proto.RankSample), traces: make(map[proto.Proc]*proto.Stack), barriers: make(map[string]proto.Set),
	}
	in.starting = make(map[proto.Proc]bool)
	for k := range r.attempt.ranks {
		if k.Pid == 0 {
			in.starting[k.Proc] = true
		}
	}
	r.inspections[in.id] = in
	asked := r.hosts.where(func(h *host) bool { return r.state != Finishing && r.attempt.liveOn(h) > 0 })
	for _, h := range asked {
		in.unseen[h] = true
	}
	r.send(&proto.Inspect{ID: in.id, Stacks: stacks}, asked...)

	// Hosts that have not answered at all are given up first. The others keep
	// their time for stacks.
	id := in.id
	r.afterRealTime(answerWait, func() {
		if in := r.inspections[id]; in != nil {
			clear(in.unseen)
			r.afterRealTime(proto.StackTime, func() { clear(in.untraced) })
		}
	})
}

func (r *Run) inspected(h *host, m *proto.Inspected) {
	in := r.inspections[m.ID]
	if in == nil || in.answered[h] {
		return
	}
	delete(in.unseen, h)
	in.answered[h] = true
	if in.stacks {
		in.untraced[h] = true
	}
	for _, s := range m.Ranks {
		if in.owns(h, s.Proc) && slices.Contains([]string{proto.Running, proto.Sleeping, proto.Blocked, proto.Stopped, proto.Hidden}, s.Activity) {
			in.samples[s.Proc] = s
		}
	}
	for _, members := range m.Barriers {
		in.barriers[members.String()] = members
	}
}

func (r *Run) traced(h *host, m *proto.Traced) {
	in := r.inspections[m.ID]
	if in == nil {
		return
	}
	delete(in.untraced, h)
	for i, s := range m.Stacks {
		for _, p := range s.Ranks {
			if in.owns(h, p) {
				in.traces[p] = &m.Stacks[i]
			}
		}
	}
}

// owns reports whether a rank is h's to describe. One that is not may be of a
// later attempt, so that is no error.
func (in *inspection) owns(h *host, p proto.Proc) bool {
	k := in.attempt.rank(p)
	return k != nil && k.host == h
}

// skipInspections stops waiting for the answers of a host that is down.
func (r *Run) skipInspections(h *host) {
	for _, in := range r.inspections {
		delete(in.unseen, h)
		delete(in.untraced, h)
	}
}

// concludeInspections ends those to which no answer is still to come.
func (r *Run) concludeInspections() {
	if len(r.inspections) == 0 {
		return
	}
	for _, id := range slices.Sorted(maps.Keys(r.inspections)) {
		if in := r.inspections[id]; len(in.unseen)+len(in.untraced) == 0 {
			delete(r.inspections, id)
			in.done(in.result())
		}
	}
}

func (in *inspection) result() []RankActivity {
	begun := make(map[int]bool) // jobs of which a rank has reached MPI_Init
	for k := range in.attempt.ranks {
		begun[k.Job] = begun[k.Job] || k.stage >= proto.Initialized
	}
	ranks := []RankActivity{}
	for k := range in.attempt.ranks {
		ranks = append(ranks, in.activity(k, begun[k.Job]))
	}
	return ranks
}

func (in *inspection) activity(k *Rank, begun bool) RankActivity {
	s := RankActivity{Host: k.host.Name, Initialized: k.stage >= proto.Initialized, Finalized: k.stage == proto.Finalized}
	s.Proc, s.Pid = k.Proc, k.Pid
	// A rank that its host did not mention has just ended, or is about to start.
	// One that was lost with it has ended, since a new daemon ends what the last has left.
	sample, seen := in.samples[k.Proc]
	switch answered := in.answered[k.host]; {
	case seen:
		s.RankSample = sample
	case k.State == RankExited, answered && (k.State == RankLost || k.Pid != 0 && !in.starting[k.Proc]):
		s.Activity = Exited
		return s
	case answered, k.State == RankPlanned, k.State == RankMoving:
		s.Activity = Pending
	default:
		s.Activity = Unknown
		return s
	}
	s.Late = begun && !s.Initialized
	for _, members := range in.barriers {
		s.Late = s.Late || !s.Waiting && members.Has(k.Proc)
	}
	if trace := in.traces[k.Proc]; trace != nil {
		s.Stack, s.NoStack = trace.Frames, trace.Err
	} else if in.stacks && seen {
		s.NoStack = "the host sent none in time; attach a debugger by hand"
	}
	return s
}
