package launcher

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/exchange"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/wire"
)

// A run is a started Job. Its state belongs to the goroutine of loop; all
// others post events to that one, which never blocks on a host or a writer.
type run struct {
	job            *Job
	id             string
	log            *slog.Logger
	grace, timeout time.Duration

	events chan func()
	done   chan struct{}
	err    error // valid once done is closed

	sources sync.Map // each *world by number, for the mergers to find a rank's host

	statusMu sync.Mutex
	status   Status

	listed   int // how many of hosts the job listed; a spawn may name more
	layout   *layout
	dry      bool // stop when the hosts are ready
	hosts    []*host
	worlds   []*world
	hub      *exchange.Hub
	clock    clock
	listener courier // of events
	courier  courier
	stdio    *stdio
	dialer   *dialer
	tasks    int // goroutines that have yet to report their end
	alive    int // ranks that have been told to start and have not ended

	failures     []error // in order of arrival
	interruption error   // the caller's reason to end the run
	stopping     bool
	finishing    bool
	suspension   *suspension
}

// A host is the head's view of one host and its daemon.
type host struct {
	Host
	index int
	local bool

	dialed bool
	link   *wire.Link // nil until connected, and once the daemon is gone
	gone   bool
	ranks  []*rank
	load   int    // ranks that run or are about to
	name   string // what it calls itself
	loss   error  // why it is gone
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
	r.hub = exchange.NewHub(exchange.Head{
		Send:   r.sendTo,
		Missed: r.missed,
		HostOf: func(p proto.Proc) int { return r.rank(p).host.index },
		After:  r.clock.after,
	})
	r.stdio = newStdio(r)
	r.dialer = newDialer(r)
	if limit := r.job.Timeout; limit > 0 {
		r.clock.after(limit, func() {
			r.interrupt(fmt.Errorf("%w after %v; raise --timeout if it needs longer", ErrTimeout, limit), syscall.SIGTERM)
		})
	}
	r.launch(r.worlds[0])
	r.drain()
	r.dialer.close()
	r.background(r.stdio.close)
	r.drain()
	r.background(r.listener.wait)
	r.background(r.courier.wait)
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

// dial starts a host's daemon, unless that has been done.
func (r *run) dial(h *host) {
	if !h.dialed {
		h.dialed = true
		r.background(func() { r.attend(h) })
	}
}

func (r *run) connected(h *host, link *wire.Link) {
	h.link = link
	r.log.Debug("daemon connected", "host", h.Name)
	r.send(&proto.Setup{
		Host:    h.index,
		Name:    h.Name,
		Remote:  !h.local,
		Run:     r.id,
		Timeout: r.timeout,
		Debug:   r.log.Enabled(r.job.ctx, slog.LevelDebug),
	}, h)
	if r.finishing {
		r.send(&proto.Finish{}, h)
		return
	}
	if r.suspension != nil {
		r.send(&proto.Suspend{}, h)
	}
	for _, w := range r.worlds {
		link.Send(w.prepare)
	}
}

// disconnected records the end of a host's daemon: an orderly one if err is nil.
func (r *run) disconnected(h *host, err error) {
	if h.gone {
		return
	}
	h.link, h.gone, h.loss = nil, true, err
	r.hub.Lose(h.index)
	r.suspension.confirm(h)
	if err != nil {
		r.lost(h, err)
	}
}

// send encodes m once and queues it for those of the hosts that are connected.
func (r *run) send(m proto.Message, hosts ...*host) {
	encoded, err := proto.Encode(m)
	if err != nil {
		r.fail(fmt.Errorf("cannot send a %T to the daemons: %w", m, err))
		return
	}
	for _, h := range hosts {
		if h.link != nil {
			h.link.Send(encoded)
		}
	}
}

func (r *run) sendTo(m proto.Message, indexes ...int) {
	hosts := make([]*host, len(indexes))
	for i, index := range indexes {
		hosts[i] = r.hosts[index]
	}
	r.send(m, hosts...)
}

// receive handles a message from a daemon.
func (r *run) receive(m proto.Message) {
	switch m := m.(type) {
	case *proto.Prepared:
		r.prepared(r.worlds[m.Job], r.hosts[m.Host], m)
	case *proto.Progress:
		r.progress(r.rank(m.Proc), m)
	case *proto.Fault:
		r.faulted(r.rank(m.Proc), m)
	case *proto.Exited:
		r.exited(r.rank(m.Proc), m)
	case *proto.Spawn:
		r.spawn(m)
	case *proto.Notice:
		r.stdio.notice(m)
	case *proto.Trouble:
		r.troubled(r.hosts[m.Host], m.Text)
	case *proto.Suspended:
		r.suspension.confirm(r.hosts[m.Host])
	case *proto.StdinClosed:
		r.stdio.inputClosed()
	case *proto.Log:
		args := []any{"host", r.hosts[m.Host].Name}
		for _, a := range m.Attrs {
			args = append(args, a)
		}
		r.log.Log(context.Background(), slog.Level(m.Level), m.Text, args...)
	default:
		if !r.hub.Deliver(m) {
			r.fail(fmt.Errorf("a daemon sent an unexpected %T", m))
		}
	}
}

func (r *run) rank(p proto.Proc) *rank { return &r.worlds[p.Job].ranks[p.Rank] }
