package launcher

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/control"
)

// Signal sends sig to the process group of every running rank, and logs a warning if they are yet to start.
// Like the methods that follow, it does nothing once the job has ended.
func (j *Job) Signal(sig syscall.Signal) error {
	return j.postSignal(sig, control.Signal{Signal: sig})
}

// Stop ends the job: it sends sig, and SIGKILL after the grace period. From
// then on, output that a blocked writer holds up is dropped, and that Write
// may outlast Wait. Stop with SIGKILL skips the grace period, also after an
// earlier Stop. Stop does not wait.
func (j *Job) Stop(sig syscall.Signal) error {
	return j.postSignal(sig, control.Interrupt{Cause: &StopError{sig}, Signal: sig})
}

// Restart ends the ranks as Stop with SIGTERM would, and starts them again. That does
// not count against MaxRestarts, and tries again the hosts that the job has gone on
// without. It does not wait, and fails unless the ranks are running.
func (j *Job) Restart() error {
	return j.ask(control.Restart{}, func(r *control.Run) error {
		if !r.CanRestart() {
			return errors.New("the job is starting, restarting or ending; try again when its ranks run")
		}
		return nil
	})
}

// ask gives the run an event, and returns its reason for not obeying that, if any.
func (j *Job) ask(e control.Event, refusal func(*control.Run) error) error {
	refused := make(chan error, 1)
	err := j.post(func(d *driver) {
		refused <- refusal(d.run)
		d.step(e)
	})
	if err != nil {
		return err
	}
	select {
	case err := <-refused:
		return err
	case <-j.driver.Load().done:
		return errors.New("the job has ended")
	}
}

// suspendWait is how long Suspend waits for the daemons to confirm. Slurm sends SIGSTOP
// two seconds after SIGTSTP, and a caller that stops itself must have done so by then.
const suspendWait = 1500 * time.Millisecond

// Suspend stops the ranks, and has the daemons wait for as long as their
// connections stay open. When it returns, the caller may stop itself.
// A job that is being ended by Stop, its context or its Timeout goes on ending.
func (j *Job) Suspend() error {
	told := make(chan struct{})
	err := j.post(func(d *driver) {
		d.suspenders = append(d.suspenders, told)
		d.step(control.Suspend{})
	})
	if err != nil {
		return err
	}
	select {
	case <-told:
	case <-j.driver.Load().done:
	case <-time.After(suspendWait):
	}
	return nil
}

// Resume undoes Suspend.
func (j *Job) Resume() error { return j.post(func(d *driver) { d.step(control.Resume{}) }) }

// Inspect watches the ranks of a running job for a moment, and returns what
// they are doing. It waits five seconds for a host that does not answer.
// With stacks, it also runs py-spy or gdb on the hosts that have them, which
// pauses each rank briefly and can take 20 seconds more.
func (j *Job) Inspect(ctx context.Context, stacks bool) (*Snapshot, error) {
	result := make(chan *Snapshot, 1)
	err := j.post(func(d *driver) {
		d.lastInspection++
		d.inspectors[d.lastInspection] = result
		d.step(control.Inspect{ID: d.lastInspection, Stacks: stacks})
	})
	if err != nil {
		return nil, err
	}
	select {
	case s := <-result:
		return s, nil
	case <-j.driver.Load().done:
		return nil, errors.New("the job has ended")
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func checkSignal(sig syscall.Signal) error {
	if unix.SignalName(sig) == "" {
		return fmt.Errorf("signal %d has no name, and may mean something else on another host", sig)
	}
	return nil
}

func (j *Job) postSignal(sig syscall.Signal, e control.Event) error {
	if err := checkSignal(sig); err != nil {
		return err
	}
	return j.post(func(d *driver) { d.step(e) })
}

// post has the owner of the job's state call f.
func (j *Job) post(f func(*driver)) error {
	d := j.driver.Load()
	if d == nil {
		return errNotStarted
	}
	d.post(func() { f(d) })
	return nil
}
