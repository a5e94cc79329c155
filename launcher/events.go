package launcher

import (
	"fmt"

	"github.com/golaunch/golaunch/internal/control"
)

// An EventKind tells what has happened.
type EventKind string

// The kinds of event.
const (
	HostReady   EventKind = "host ready"   // Host has checked that it can run its ranks of Job
	JobSpawned  EventKind = "job spawned"  // Job, which a rank asked for, is starting
	RankStarted EventKind = "rank started" // it has a process
	RankExited  EventKind = "rank exited"  // or was lost with its host

	RankReplaced EventKind = "rank replaced" // its next process is starting, on Host
	HostLost     EventKind = "host lost"     // Host is gone, or shutting down
	LinkRepaired EventKind = "link repaired" // the connection to Host had broken, and is restored
	Restarting   EventKind = "restarting"    // all ranks have ended, and will start again
)

// An Event is something that has happened while a job runs.
type Event struct {
	Kind EventKind

	// Result describes the rank as it is now. For kinds that are not about a rank,
	// only the fields that they name are set, and Parent.
	Result

	// Cause says why a rank has exited without success, or why one of the
	// last four kinds has happened. It is an error such as [Job.Wait] returns.
	Cause error

	// CPUs is a list such as "0-3,8", or empty if the rank is not bound.
	CPUs string

	// GPUs are those that the rank was given or placed beside.
	GPUs []string
}

// notify passes an action that describes an event to the listener.
func (d *driver) notify(a control.Action) {
	if d.job.Notify == nil { // only Dial has asked
		return
	}
	var e Event
	switch a := a.(type) {
	case control.HostReady:
		e = Event{Kind: HostReady, Result: Result{Job: a.Job, Parent: a.Parent, Host: a.Host}}
	case control.JobSpawned:
		e = Event{Kind: JobSpawned, Result: Result{Job: a.Job, Parent: a.Parent}}
	case control.RankStarted:
		a.Rank.Failure = nil
		e = d.rankEvent(RankStarted, &a.Rank)
		e.State = Running
	case control.RankEnded:
		e = d.rankEvent(RankExited, &a.Rank)
		e.Cause = d.errors.convert(a.Cause)
	case control.RankReplaced:
		e = d.rankEvent(RankReplaced, &a.Rank)
		e.State, e.Cause = Starting, d.errors.convert(a.Cause)
	case control.RankRetired:
		return
	case control.HostFailed:
		e = Event{Kind: HostLost, Result: Result{Host: a.Host.Name}, Cause: hostsError([]control.HostFailure{a.Host})}
	case control.LinkRepaired:
		e = Event{Kind: LinkRepaired, Result: Result{Host: a.Host}, Cause: &HostError{a.Host, printable(a.Err)}}
	case control.Restarting:
		e = Event{Kind: Restarting, Cause: d.errors.convert(a.Cause)}
	default:
		panic(fmt.Sprintf("launcher: nothing takes the action %T", a))
	}
	d.listener.send(func() { d.job.Notify(e) })
}

func (d *driver) rankEvent(kind EventKind, k *control.Rank) Event {
	return Event{Kind: kind, Result: d.errors.result(k), CPUs: k.Binding.CPUs, GPUs: k.Binding.GPUs}
}

// A Status is a snapshot of a job's progress.
type Status struct {
	// State is Stopped if the caller or the timeout ended the job.
	State State

	Restarts int

	// A host that is lost is no longer ready. One with only spawned ranks is in neither count.
	Hosts, HostsReady int

	// Both counts include spawned ranks.
	Ranks, RanksRunning int
}

// Status returns the job's progress. It may be called at any time, from any
// goroutine, and does not wait.
func (j *Job) Status() Status {
	d := j.driver.Load()
	if d == nil {
		return Status{State: Pending}
	}
	d.statusMu.Lock()
	defer d.statusMu.Unlock()
	return d.status
}

func (d *driver) updateStatus() {
	s := d.run.Status()
	status := Status{Starting, s.Restarts, s.Hosts, s.HostsReady, s.Ranks, s.RanksRunning}
	if d.run.State() == control.Done {
		status.State = finalState(d.run.Outcome())
	} else if s.Started {
		status.State = Running
	} else if p := d.inPool; p != nil && p.grant == nil && p.waiting {
		status.State = Waiting
	} else if p != nil && p.grant == nil {
		status.State = Pending
	}
	d.statusMu.Lock()
	defer d.statusMu.Unlock()
	d.status = status
}

func finalState(o control.Outcome) State {
	switch {
	case o.Cause == nil:
		return Succeeded
	case o.Interrupted:
		return Stopped
	}
	return Failed
}
