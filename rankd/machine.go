package rankd

import (
	"syscall"

	"github.com/golaunch/golaunch/internal/proc"
	"github.com/golaunch/golaunch/internal/proto"
)

// A machine has the processes and files of a daemon's sessions. Only the
// simulation of a large job has another than the real one.
type machine interface {
	// takeOver is called once, and sets d.clean and d.reclaimed.
	takeOver(d *daemon)

	// plan checks that a job's ranks can start. It may block.
	plan(j *job, p *plan, reply *proto.Prepared, hosts, load int) proto.PrepareError

	// withStarters runs work, which may call start, on up to so many goroutines.
	withStarters(threads int, work func())
	start(r *rank) (pid int, err error)

	// reap reports the children that have ended, and whether any may be left.
	reap(ended func(pid int, status syscall.WaitStatus)) (left bool)

	// sweep kills and reaps every descendant.
	sweep() error
}

type realMachine struct{}

func (realMachine) takeOver(d *daemon)                            { d.takeOver() }
func (realMachine) withStarters(threads int, work func())         { proc.WithStarters(threads, work) }
func (realMachine) start(r *rank) (int, error)                    { return r.start() }
func (realMachine) reap(ended func(int, syscall.WaitStatus)) bool { return proc.Reap(ended) }
func (realMachine) sweep() error                                  { return proc.Sweep() }

func (realMachine) plan(j *job, p *plan, reply *proto.Prepared, hosts, load int) proto.PrepareError {
	return j.makePlan(p, reply, hosts, load)
}
