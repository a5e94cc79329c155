package launcher

// An EventKind tells what has happened.
type EventKind string

// The kinds of event.
const (
	HostReady   EventKind = "host ready"   // Host has checked that it can run its ranks of Job
	JobSpawned  EventKind = "job spawned"  // Job, which a rank asked for, is starting
	RankStarted EventKind = "rank started" // it has a process
	RankExited  EventKind = "rank exited"  // or was lost with its host
)

// An Event is something that has happened while a job runs.
type Event struct {
	Kind EventKind

	// Result describes the rank as it is now. For the first two kinds, only
	// the fields that they name are set, and Parent.
	Result

	// CPUs is a list such as "0-3,8", or empty if the rank is not bound.
	CPUs string

	// GPUs are those that the rank was given or placed beside.
	GPUs []string
}

func (r *run) notify(e Event) {
	if listener := r.job.Notify; listener != nil {
		r.listener.send(func() { listener(e) })
	}
}

func (r *run) notifyRank(kind EventKind, k *rank) {
	r.updateStatus(func(s *Status) {
		if kind == RankStarted {
			s.RanksRunning++
		} else if k.pid != 0 {
			s.RanksRunning--
		}
	})
	if r.job.Notify == nil {
		return
	}
	e := Event{Kind: kind, Result: k.result(), CPUs: k.seat.CPUs, GPUs: k.seat.GPUs}
	if kind == RankStarted {
		e.State, e.Err = Running, nil
	}
	r.notify(e)
}

// A Status is a snapshot of a job's progress.
type Status struct {
	// State is Stopped if the caller or the timeout ended the job.
	State State

	Restarts int

	Hosts, HostsReady int

	// Both counts include spawned ranks.
	Ranks, RanksRunning int
}

// Status returns the job's progress. It may be called at any time, from any
// goroutine, and does not wait.
func (j *Job) Status() Status {
	r := j.run.Load()
	if r == nil {
		return Status{State: Pending}
	}
	r.statusMu.Lock()
	defer r.statusMu.Unlock()
	return r.status
}

func (r *run) updateStatus(update func(*Status)) {
	r.statusMu.Lock()
	defer r.statusMu.Unlock()
	update(&r.status)
}
