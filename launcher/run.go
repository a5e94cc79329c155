package launcher

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/golaunch/golaunch/internal/exchange"
	"github.com/golaunch/golaunch/internal/proto"
)

// A run is a started Job. Its state belongs to the goroutine of loop; all
// others post events to that one, which never blocks on a host or a writer.
type run struct {
	job            *Job
	secret         string // that a new connection to a daemon must know
	id             string
	log            *slog.Logger
	grace, timeout time.Duration

	events chan func()
	done   chan struct{}
	err    error // valid once done is closed

	sources sync.Map // each *world by number, for the mergers to find a rank's host

	statusMu sync.Mutex
	status   Status

	layout   *layout
	dry      bool // stop when the hosts are ready
	hosts    []*host
	worlds   []*world
	hub      *exchange.Hub
	clock    clock
	listener callbackQueue // of events
	logQueue callbackQueue
	stdio    *stdio
	dialer   *dialer
	tasks    int // goroutines that have yet to report their end
	alive    int // ranks that have been told to start and have not ended

	failures     []error // in order of arrival
	interruption error   // the caller's reason to end the run
	stopping     bool
	finishing    bool
	restart      restart
	looks        looks
	check        *check // nil unless the run only tries its hosts
	refusals     int    // logins that relays could not make
	flat         bool   // they are asked no more
	suspension   *suspension
}

// post has the loop call event, unless the run is over.
func (r *run) post(event func()) {
	select {
	case r.events <- event:
	case <-r.done:
	}
}

// background runs task in a goroutine that the loop will wait for.
func (r *run) background(task func()) {
	r.tasks++
	go func() {
		task()
		r.post(func() { r.tasks-- })
	}()
}

func (r *run) loop() {
	defer close(r.done)
	r.hub = r.newHub()
	r.stdio = newStdio(r)
	r.dialer = newDialer(r)
	r.watchTimeout()
	r.watchStall()
	r.launch(r.worlds[0])
	r.drain()
	r.dialer.close()
	r.background(r.stdio.close)
	r.drain()
	r.background(r.listener.wait)
	r.background(r.logQueue.wait)
	r.drain()
	r.clock.stop()
	r.err = blame(r.failures)
	r.updateStatus(func(s *Status) {
		switch s.RanksRunning = 0; {
		case r.err == nil:
			s.State = Succeeded
		case r.interruption != nil && errors.Is(r.err, r.interruption):
			s.State = Stopped
		default:
			s.State = Failed
		}
	})
}

// drain handles events until no task is left.
func (r *run) drain() {
	for cancelled := r.job.ctx.Done(); r.tasks > 0; {
		select {
		case event := <-r.events:
			event()
		case <-r.clock.ring():
			r.clock.fire()
		case <-cancelled:
			cancelled = nil
			r.cancel()
		}
	}
}

func (r *run) newHub() *exchange.Hub {
	return exchange.NewHub(exchange.Head{
		Send:   r.sendTo,
		Missed: r.missed,
		HostOf: func(p proto.Proc) (int, bool) { return r.rank(p).host.index, !r.rank(p).host.gone },
		FirstEnded: func(members proto.Set) (proto.Proc, bool) {
			for _, part := range members {
				for _, k := range r.worlds[part.Job].ranks[part.First:][:part.Count] {
					if k.ended {
						return k.Proc, true
					}
				}
			}
			return proto.Proc{}, false
		},
		After: r.clock.after,
	})
}

// receive handles a message that came through via, a child of the head.
func (r *run) receive(via, from *host, m proto.Message) {
	switch m := m.(type) {
	case *proto.Reconnecting:
	case *proto.Connected:
		r.connected(r.hosts[m.Host])
	case *proto.Gone:
		r.childGone(r.hosts[m.Host], m)
	case *proto.Cleared:
		r.cleared(from)
	case *proto.Suspended:
		r.suspension.confirm(from)
	case *proto.Inspected:
		r.inspected(from, m)
	case *proto.Traced:
		r.traced(from, m)
	case *proto.Notice:
		r.stdio.notice(m)
	case *proto.Log:
		args := []any{"host", from.Name}
		for _, a := range m.Attrs {
			args = append(args, a)
		}
		r.log.Log(context.Background(), slog.Level(m.Level), m.Text, args...)
	default:
		if !r.receiveLogin(via, m) && !r.receiveCheck(from, m) && !r.restart.clearing() {
			r.receiveForJob(from, m)
		}
	}
}

// receiveForJob handles a message that concerns the present attempt.
func (r *run) receiveForJob(from *host, m proto.Message) {
	switch m := m.(type) {
	case *proto.Prepared:
		r.prepared(r.worlds[m.Job], from, m)
	case *proto.Surveyed:
		if w := r.worlds[0]; w.spec.Survey && w.unready[from] {
			r.prepared(w, from, &proto.Prepared{Units: m.Units, Err: m.Err})
		}
	case *proto.OutputDone:
	case *proto.Progress:
		r.progress(r.rank(m.Proc), m)
	case *proto.RankFault:
		r.faulted(r.rank(m.Proc), m)
	case *proto.Exited:
		r.exited(r.rank(m.Proc), m)
	case *proto.Spawn:
		r.spawn(m)
	case *proto.DaemonError:
		r.troubled(from, m.Text)
	case *proto.StdinClosed:
		r.stdio.inputClosed()
	default:
		if !r.hub.Deliver(from.index, m) {
			r.fail(fmt.Errorf("a daemon sent an unexpected %T", m))
		}
	}
}

func (r *run) rank(p proto.Proc) *rank { return &r.worlds[p.Job].ranks[p.Rank] }
