package pool

import (
	"context"
	"fmt"
	"slices"

	"github.com/golaunch/golaunch/internal/control"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/relay"
	"github.com/golaunch/golaunch/wire"
)

// maxQueued is how many events may wait for a session before links wait too.
const maxQueued = 256

// A Session is one run's use of a pool.
type Session struct {
	pool   *Pool
	number int
	ready  chan struct{}
	events []control.Event // guarded by the pool's mutex
}

// Open adds the session that messages with the given number, from 1, belong to.
func (p *Pool) Open(number int) *Session {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := &Session{pool: p, number: number, ready: make(chan struct{}, 1)}
	p.sessions[number] = s
	return s
}

// Ready returns a channel on which a value means that Take may have events.
func (s *Session) Ready() <-chan struct{} { return s.ready }

// Take returns the events so far, in order. It must be called until it has
// returned [control.Disconnected].
func (s *Session) Take() []control.Event {
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	events := s.events
	s.events = nil
	s.pool.room.Broadcast()
	return events
}

func (s *Session) queue(e control.Event) {
	s.events = append(s.events, e)
	select {
	case s.ready <- struct{}{}:
	default:
	}
}

// emit tells every session of a change to a host.
func (p *Pool) emit(e control.Event) {
	for _, s := range p.sessions {
		s.queue(e)
	}
}

// Do takes an action if it is one on the pool, and reports whether it was.
func (s *Session) Do(a control.Action) bool {
	p := s.pool
	if send, ok := a.(control.Send); ok {
		s.send(send)
		return true
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	switch a := a.(type) {
	case control.AddHost:
		p.add(a.Host)
	case control.Connect:
		p.connect(a.Hosts)
	case control.Drop:
		if d := p.hosts[a.Host].daemon; d != nil {
			p.drop(d, a.Err)
		}
	case control.Release:
		p.release(p.daemons(a.Hosts), a.WhenIdle)
	case control.Abort:
		p.abort()
		for _, h := range p.hosts {
			if h.daemon != nil {
				h.daemon.move(lost)
			}
		}
	case control.Disconnect:
		p.disconnect()
	default:
		return false
	}
	return true
}

func (s *Session) send(a control.Send) {
	var err error
	if a.Encoded == nil {
		a.Encoded = new(wire.Message)
		*a.Encoded, err = proto.Encode(proto.Header{Session: s.number}, a.Message)
	}
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	if err != nil {
		s.queue(control.Fail{Err: fmt.Errorf("cannot send a %T to the daemons: %w", a.Message, err)})
		return
	}
	deliver(*a.Encoded, s.pool.daemons(a.Hosts)...)
}

// daemons returns those that the hosts have, or are getting.
func (p *Pool) daemons(hosts []int) []*daemon {
	found := make([]*daemon, 0, len(hosts))
	for _, index := range hosts {
		if d := p.hosts[index].daemon; d != nil {
			found = append(found, d)
		}
	}
	return found
}

// deliver queues m for those of the daemons that are connected, once on each link.
func deliver(m wire.Message, daemons ...*daemon) {
	byLink := make(map[*link][]int)
	for _, d := range daemons {
		if d.connected() {
			byLink[d.link] = append(byLink[d.link], d.host.index)
		}
	}
	for l, hosts := range byLink {
		relay.SendDown(l.Link, m, hosts, hosts[0] == l.top.host.index)
	}
}

// tell sends a daemon a message that belongs to no session.
func tell(d *daemon, m proto.Message) {
	encoded, _ := proto.Encode(proto.Header{}, m) // all of these are small
	deliver(encoded, d)
}

// OpenStream opens a further stream, to a service of a host's daemon.
func (p *Pool) OpenStream(ctx context.Context, host int, service string) (*wire.Conn, error) {
	p.mu.Lock()
	h := p.hosts[host]
	var via *link
	if h.daemon != nil && h.daemon.state == up {
		via = h.daemon.link
	}
	p.mu.Unlock()
	if via == nil {
		return nil, fmt.Errorf("cannot open a stream to host %s, which has no daemon now; try again when it is up", h.Name)
	}
	return relay.OpenStream(ctx, via.Link, host, service)
}

// Inputs returns the stdin streams that lead to some hosts.
func (p *Pool) Inputs(hosts []int) []*wire.Stream {
	p.mu.Lock()
	defer p.mu.Unlock()
	var streams []*wire.Stream
	for _, d := range p.daemons(hosts) {
		if d.connected() && !slices.Contains(streams, d.link.Stdin) {
			streams = append(streams, d.link.Stdin)
		}
	}
	return streams
}
