package wire

import (
	"cmp"
	"errors"
	"fmt"
	"sync"

	"github.com/hashicorp/yamux"
)

// maxConns is how many streams may be open on a link. Each can hold a yamux
// window of data at either end.
const maxConns = 1024

// A connSet holds the open Conns of a link.
type connSet struct {
	mu      sync.Mutex
	open    map[*Conn]bool
	stopped bool
}

func (s *connSet) add(c *Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open == nil {
		s.open = make(map[*Conn]bool)
	}
	s.open[c] = true
}

func (s *connSet) remove(c *Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.open, c)
}

// stop ends all waiting on the Conns, as the link ends. What has arrived can
// still be read. While yamux closes a session, whoever waits on a stream of it
// spins, and a thousand of those would keep it from ever finishing.
func (s *connSet) stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopped = true
	for c := range s.open {
		_, _ = c.data.SetDeadline(longAgo), c.status.SetDeadline(longAgo) // always nil
	}
	s.open = nil
}

// spawn runs a task that ends with the link, unless that has ended.
func (l *Link) spawn(task func()) bool {
	s := &l.conn.conns
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.stopped {
		l.tasks.Go(task)
	}
	return !s.stopped
}

// OpenConn opens a stream to the daemon, which gets it from [Link.AcceptConn].
// Only a parent can. At most 1,024 may be open at a time.
func (l *Link) OpenConn() (*Conn, error) {
	if l.slots == nil {
		return nil, errors.New("a daemon cannot open a stream to its parent")
	}
	select {
	case l.slots <- struct{}{}:
	default:
		return nil, cmp.Or(l.conn.failure(), fmt.Errorf("%d streams are open on the link, which is the limit; close some first, or check that the host answers", maxConns))
	}
	return l.newConn(l.session.OpenStream, func() { <-l.slots })
}

// AcceptConn returns the next stream that the parent opens.
// It fails only when the link has ended.
func (l *Link) AcceptConn() (*Conn, error) {
	if l.slots != nil {
		return nil, errors.New("a parent cannot accept a stream from its daemon")
	}
	return l.newConn(l.session.AcceptStream, func() {})
}

func (l *Link) newConn(next func() (*yamux.Stream, error), release func()) (*Conn, error) {
	l.pairing.Lock()
	defer l.pairing.Unlock()
	c := &Conn{link: l}
	for _, s := range []**yamux.Stream{&c.data, &c.status} {
		raw, err := next()
		if err != nil {
			release()
			return nil, l.conn.explain(err)
		}
		*s = raw
	}
	for _, e := range []*ending{&c.peerWrites, &c.peerReads, &c.closed} {
		e.done = make(chan struct{})
	}
	l.conn.conns.add(c)
	running := l.spawn(func() {
		defer release()
		defer l.conn.conns.remove(c)
		c.readStatus()
		select {
		case <-c.closed.done:
		case <-l.Done():
		}
	})
	if !running {
		release()
		return nil, l.conn.explain(yamux.ErrSessionShutdown)
	}
	return c, nil
}

// refuseConns fails the link of a daemon that opens a stream.
func (l *Link) refuseConns() {
	if _, err := l.session.AcceptStream(); err == nil {
		l.Fail(errors.New("the daemon opened a stream, which only its parent may do"))
	}
}
