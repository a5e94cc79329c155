package launcher

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/control"
	"github.com/golaunch/golaunch/internal/hook"
	"github.com/golaunch/golaunch/internal/output"
	"github.com/golaunch/golaunch/internal/pool"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/ship"
	"github.com/golaunch/golaunch/internal/words"
)

// A driver runs a started Job: it gives the run its events, and takes the
// actions that it returns. It decides nothing.
//
// Its state belongs to the goroutine of loop, which never waits for a host, a
// file or the caller's code. Other goroutines post functions to that one.
type driver struct {
	job *Job
	run *control.Run

	// These hold paths, which are resolved before the caller can change its directory.
	poolConfig pool.Config
	collectTo  string

	inPool   *poolJob   // nil without Job.Pool
	files    *ship.List // nil unless it ships some
	transfer *transfer
	terminal *terminalLender // nil without an interactive rank

	posted chan func()
	done   chan struct{}
	report *Report // valid once done is closed, less its ranks

	statusMu sync.Mutex
	status   Status

	pool      *pool.Pool
	session   *pool.Session
	stdio     *stdio
	clock     clock // stands still while the job is suspended
	realClock clock
	errors    errorCache

	log       *slog.Logger
	logQueue  *callbackQueue
	listener  callbackQueue
	lastStack string // that was logged

	processes map[int]*process // by rank, those that Dial has asked for

	suspended      bool
	suspenders     []chan<- struct{}
	inspectors     map[int]chan<- *Snapshot
	lastInspection int
}

// newDriver checks a job's settings and places its ranks. It starts nothing.
func newDriver(j *Job) (d *driver, err error) {
	d = &driver{
		job: j, posted: make(chan func(), 64), done: make(chan struct{}),
		errors: errorCache{job: j}, inspectors: make(map[int]chan<- *Snapshot),
	}
	var config control.Config
	var programs []Program
	if d.files, programs, err = j.listFiles(j.programs()); err == nil && j.Pool != nil {
		config, d.inPool, err = j.joinPool(programs)
	} else if err == nil {
		config, err = j.runConfig(programs)
	}
	if err != nil {
		return nil, printable(err)
	}
	d.log, d.logQueue = queuedLogger(j.Logger)
	config.Verbose = d.log.Enabled(j.ctx, slog.LevelDebug)
	if d.run, err = control.New(config); err != nil {
		d.leavePool()
		return nil, printable(err)
	}
	d.poolConfig = j.poolConfig(&d.run.Config)
	if len(j.Collect) > 0 {
		d.collectTo, _ = absolute(j.resultsFolder()) // without a directory, nothing can be made either
	}
	d.updateStatus()
	return d, nil
}

func (d *driver) leavePool() {
	if d.inPool != nil {
		_ = d.inPool.Close() // to the pool, the job's end
	}
}

// post has the loop call f, unless the run is over.
func (d *driver) post(f func()) {
	select {
	case d.posted <- f:
	case <-d.done:
	}
}

// postEvent is like post, for an event.
func (d *driver) postEvent(e control.Event) { d.post(func() { d.step(e) }) }

func (d *driver) loop() {
	defer close(d.done)
	defer d.leavePool()
	defer d.clock.stop()
	defer d.realClock.stop()
	d.stdio, d.terminal = newStdio(d), newTerminalLender(d.job)
	config := d.poolConfig
	d.transfer = newTransfer(d)
	config.Mergers, config.Log, config.Transfers = d.stdio.mergers, d.log, d.transfer != nil
	if d.inPool != nil { // its hosts come with the grant
		config.Hosts, config.FanOut, config.Loan = nil, 0, d.inPool.loan
		config.Reconnect = d.job.baseConfig().Reconnect
	}
	d.pool = pool.New(config)
	d.session = d.pool.Open(session)

	if d.inPool != nil {
		d.inPool.ask(d)
	} else {
		d.step(control.Begin{})
	}
	for cancelled := d.job.ctx.Done(); d.run.State() != control.Done; {
		select {
		case <-d.session.Ready():
			for _, e := range d.session.Take() {
				d.step(e)
			}
		case f := <-d.posted:
			f()
		case <-d.clock.ring():
			d.clock.fire()
		case <-d.realClock.ring():
			d.realClock.fire()
		case <-cancelled:
			cancelled = nil
			if hook.From(d.job.ctx).IsCommand {
				d.step(control.CannotWrite{Err: context.Cause(d.job.ctx)})
			} else {
				d.step(control.Interrupt{Cause: contextError(d.job.ctx), Signal: syscall.SIGTERM})
			}
		}
	}
	d.report = d.errors.report(d.run.Outcome())
}

func (d *driver) step(e control.Event) {
	if up, ok := e.(control.HostUp); ok {
		d.transfer.hostUp(up.Host)
	}
	before, wasStarted := d.run.State(), d.status.State == Running
	actions := d.run.Step(e)
	d.transfer.follow(wasStarted, actions)
	d.updateStatus() // first, so that a listener finds it at least as far as its event
	for _, a := range actions {
		if !d.session.Do(a) {
			d.do(a)
		}
	}
	d.terminal.stepped(d, e)
	if len(d.processes) > 0 {
		d.followProcesses(actions, d.run.State() != before)
	}
}

func (d *driver) do(a control.Action) {
	switch a := a.(type) {
	case control.SetTimer:
		d.setTimer(a)
	case control.PauseClock:
		d.suspended = a.Paused
		d.clock.pause(a.Paused)
		d.pool.ExcuseLogins()

	case control.StartInput:
		d.stdio.startInput(d.pool.Inputs(a.Hosts))
	case control.StopInput:
		d.stdio.stopInput()
	case control.NameSources:
		d.stdio.hosts.Store(a.Job, a.Hosts)
		if starting := hook.From(d.job.ctx).Starting; starting != nil && a.Job == 0 && !a.Moved {
			starting()
		}
	case control.ShowNotice:
		d.stdio.notice(a.Notice)
	case control.WatchWriters:
		d.watchWriters()
	case control.Flush:
		go d.flush()

	case control.Log:
		d.logAction(a)
	case control.ExplainStall:
		for line := range strings.Lines(snapshotOf(a.Ranks).String()) {
			d.log.Warn(strings.TrimSuffix(line, "\n"))
		}
	case control.WarnOfStrays:
		if unreachable := hook.From(d.job.ctx).Unreachable; unreachable != nil {
			unreachable(a.Hosts, time.Now().Add(a.For))
		}
		d.log.Warn(fmt.Sprintf("ranks may still be running on %s, which golaunch cannot reach, until %s (%v from now); to be sure that they write nothing more, end them by hand",
			words.Hosts(a.Hosts), time.Now().Add(a.For).Format(time.DateTime), a.For))

	case control.TellParent:
		line, _ := marshalLine(describeFailure(d.errors.convert(a.Failure))) // strings and numbers cannot fail
		d.session.Do(control.Send{Message: &proto.ChildFailed{Job: a.Job, Line: string(line)}, Hosts: a.Hosts})
	case control.RefuseSpawn:
		reply := &proto.Reply{Call: a.Call, Err: d.errors.convert(a.Failure).Error()}
		d.session.Do(control.Send{Message: reply, Hosts: []int{a.Call.Host}})

	case control.ListHosts:
		go func() { // nothing waits for it, since a file system may hang
			hosts, err := d.job.readHosts()
			d.postEvent(control.HostsListed{ID: a.ID, Hosts: hosts, Err: err})
		}()
	case control.KeepFiles: // the transfer has followed it
	case control.Preview:
		plan := d.assignments()
		d.listener.send(func() {
			d.job.Placed(plan)
			d.postEvent(control.Previewed{})
		})
	case control.Suspended:
		for _, told := range d.suspenders {
			close(told)
		}
		d.suspenders = nil
	case control.Inspected:
		d.inspectors[a.ID] <- snapshotOf(a.Ranks)
		delete(d.inspectors, a.ID)
	default:
		d.notify(a)
	}
}

// logAction adds the core and stack of a crash that the job outlives, which the report's text will not show.
func (d *driver) logAction(a control.Log) {
	err := d.errors.convert(a.Failure)
	if err != nil {
		a.Args = append(a.Args, "error", err)
	}
	d.log.Log(context.Background(), a.Level, a.Text, a.Args...)
	e, ofRank := errors.AsType[*RankError](err)
	if ofRank && e.CoreFile != "" {
		d.log.Log(context.Background(), a.Level, "  "+e.whereCoreIs())
	}
	if ofRank && e.Stack != "" && e.Stack != d.lastStack {
		d.lastStack = e.Stack
		for _, frame := range firstLines(e.Stack, stackLines) {
			d.log.Log(context.Background(), a.Level, "  "+words.Shorten(frame, lineWidth))
		}
	}
}

func (d *driver) setTimer(t control.SetTimer) {
	c := &d.clock
	if t.WhileSuspended {
		c = &d.realClock
	}
	c.after(t.After, func() {
		written, busy := output.Progress(d.stdio.mergers[:]...)
		shown, showing := d.terminal.progress()
		written, busy = written+shown, busy || showing
		results := d.transfer.collected()
		d.step(control.Timer{ID: t.ID, Output: control.Progress{Written: written + results, Busy: busy, Collected: results, Owed: d.transfer.owed()}})
	})
}

// flush runs beside the loop, which can still be told to give up on a writer.
func (d *driver) flush() {
	d.stdio.close()
	d.transfer.close()
	d.leavePool() // a listener may be waiting for another job
	// What the last write has led to is logged before the loop comes to this.
	logged := make(chan struct{})
	d.post(func() { close(logged) })
	<-logged
	d.listener.wait()
	d.logQueue.wait()
	d.postEvent(control.Flushed{})
}

// Once the caller has ended the job and the grace period is over, a writer may stay
// blocked for flushWait. A listener gets longer, since it may have work to do for an event.
const (
	flushWait    = 500 * time.Millisecond
	listenerWait = 5 * time.Second
)

// A blockingSink is a way out to the caller's code, which may block.
type blockingSink interface {
	Progress() (done int64, busy bool)
	Abandon()
}

// watchWriters abandons each sink as soon as one call has blocked it for long.
func (d *driver) watchWriters() {
	d.watchSink(d.stdio.mergers[0], flushWait)
	d.watchSink(d.stdio.mergers[1], flushWait)
	d.watchSink(d.logQueue, flushWait)
	d.watchSink(&d.listener, listenerWait)
	d.terminal.abandon()
}

func (d *driver) watchSink(sink blockingSink, limit time.Duration) {
	before, wasBusy := sink.Progress()
	d.clock.after(limit, func() {
		if done, busy := sink.Progress(); wasBusy && busy && done == before {
			sink.Abandon()
		}
		d.watchSink(sink, limit)
	})
}
