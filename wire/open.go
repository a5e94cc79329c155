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

// conns is what a link knows of its Conns.
type conns struct {
	slots   chan struct{} // one is taken until both ends have closed; nil in a daemon
	pairing sync.Mutex    // keeps the two yamux streams of a Conn together

	mu      sync.Mutex
	stopped bool
}

func (cs *conns) stop() {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.stopped = true
}

// spawn runs a task that ends with the link, unless that has been closed.
func (l *Link) spawn(task func()) bool {
	l.conns.mu.Lock()
	defer l.conns.mu.Unlock()
	if !l.conns.stopped {
		l.tasks.Go(task)
	}
	return !l.conns.stopped
}

// OpenConn opens a stream to the daemon, which gets it from [Link.AcceptConn].
// Only a parent can. At most 1,024 may be open at a time.
func (l *Link) OpenConn() (*Conn, error) {
	if l.conns.slots == nil {
		return nil, errors.New("a daemon cannot open a stream to its parent")
	}
	select {
	case l.conns.slots <- struct{}{}:
	default:
		return nil, cmp.Or(l.conn.failure(), fmt.Errorf("%d streams are open on the link, which is the limit; close some first", maxConns))
	}
	return l.newConn(l.session.OpenStream, func() { <-l.conns.slots })
}

// AcceptConn returns the next stream that the parent opens.
// It fails only when the link has ended.
func (l *Link) AcceptConn() (*Conn, error) {
	if l.conns.slots != nil {
		return nil, errors.New("a parent cannot accept a stream from its daemon")
	}
	return l.newConn(l.session.AcceptStream, func() {})
}

func (l *Link) newConn(next func() (*yamux.Stream, error), release func()) (*Conn, error) {
	l.conns.pairing.Lock()
	defer l.conns.pairing.Unlock()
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
	running := l.spawn(func() {
		defer release()
		c.readStatus()
		select {
		case <-c.closed.done:
		case <-l.Done():
		}
	})
	if !running {
		release()
		return nil, l.conn.failure()
	}
	return c, nil
}

// refuseConns fails the link of a daemon that opens a stream.
func (l *Link) refuseConns() {
	if _, err := l.session.AcceptStream(); err == nil {
		l.Fail(errors.New("the daemon opened a stream, which only its parent may do"))
	}
}
