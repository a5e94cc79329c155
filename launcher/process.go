package launcher

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/golaunch/golaunch/internal/control"
	"github.com/golaunch/golaunch/internal/proto"
)

// This file follows the processes of ranks for Dial.

// A process is one that a rank has, or is about to get.
type process struct {
	found chan struct{} // closed when place is set, and err if it is not running
	place control.Place

	ended chan struct{}
	err   error // the cause of its end; nil if it has succeeded

	// Until it has listened, Dials take turns. Each stream that waits for that
	// counts against the limit of a link, which other ranks share.
	// So does each that waits for room in the backlog of a process that is stuck.
	turn     chan struct{} // holds one
	pending  chan struct{} // holds maxPending
	listened chan struct{}
	listens  func()      // closes listened
	reached  atomic.Bool // its host has accepted a stream, and missed none since

	next *process // if Dial has asked while this one was being stopped
}

// maxPending is how many Dials to one process may await its daemon's answer.
const maxPending = 256

// process returns the rank's present one, or else the next. Like the methods
// that follow, it runs in the loop.
func (d *driver) process(rank int) *process {
	if d.processes == nil {
		d.processes, d.run.Notify = make(map[int]*process), true
	}
	p := d.processes[rank]
	if p != nil && p.place.Running && !d.run.FindProcess(rank).Running { // it is being stopped
		if p.next == nil {
			p.next = newProcess()
		}
		return p.next
	}
	if p == nil {
		p = newProcess()
		d.processes[rank] = p
		d.locate(rank)
	}
	return p
}

func newProcess() *process {
	p := &process{found: make(chan struct{}), ended: make(chan struct{}), listened: make(chan struct{})}
	p.turn, p.pending = make(chan struct{}, 1), make(chan struct{}, maxPending)
	p.listens = sync.OnceFunc(func() { close(p.listened) })
	return p
}

// locate answers those who wait for a rank's process, if it can.
func (d *driver) locate(rank int) {
	p := d.processes[rank]
	if p == nil || p.place.Running {
		return
	}
	switch place := d.run.FindProcess(rank); {
	case place.Running:
		p.place = place
		close(p.found)
	case place.Err != nil:
		p.err = d.errors.absence(place)
		close(p.found)
		delete(d.processes, rank)
	}
}

func (d *driver) endProcess(rank int, cause *control.Failure) {
	p := d.processes[rank]
	if p == nil || !p.place.Running {
		return
	}
	if p.err = d.errors.convert(cause); cause != nil && (cause.Kind != control.RankFailed || cause.Rank.Rank.Proc != proto.Proc{Rank: rank}) {
		p.err = fmt.Errorf("it has ended: %w", p.err)
	}
	close(p.ended)
	delete(d.processes, rank)
	if p.next != nil {
		d.processes[rank] = p.next
	}
}

// followProcesses takes the actions of a step, in which the run's state may have changed.
func (d *driver) followProcesses(actions []control.Action, changed bool) {
	for _, a := range actions {
		switch a := a.(type) {
		case control.RankStarted:
			d.locate(a.Rank.Rank)
		case control.RankRetired:
			d.locate(a.Rank)
		case control.RankEnded:
			if a.Rank.Job == 0 {
				d.endProcess(a.Rank.Rank, a.Cause)
				d.locate(a.Rank.Rank)
			}
		}
	}
	if !changed {
		return
	}
	for rank := range d.processes {
		if place := d.run.FindProcess(rank); place.Err != nil { // its process may be stuck
			d.endProcess(rank, place.Cause)
		}
		d.locate(rank)
	}
}

func (c *errorCache) absence(place control.Place) error {
	if place.Cause == nil {
		return place.Err
	}
	return fmt.Errorf("%w: %w", place.Err, c.convert(place.Cause))
}

// givenUp returns the error of a Dial whose context has ended with err while it waited for a process.
func (d *driver) givenUp(rank int, err error) error {
	if d.status.State == Waiting {
		return fmt.Errorf("the job is waiting for free slots in its pool: %w", err)
	}
	switch why, cause := d.run.WhyAbsent(rank); {
	case why == "":
		return err
	case cause == nil:
		return fmt.Errorf("%s: %w", why, err)
	default:
		return fmt.Errorf("%s (%s): %w", why, d.errors.convert(cause).Error(), err)
	}
}
