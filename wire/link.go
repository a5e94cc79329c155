// Package wire connects a daemon to its parent over one byte stream, such as
// the standard input and output of an SSH login.
//
// After a versioned handshake, a [Link] carries typed messages in both
// directions and three bulk streams, each with its own flow control, so that
// a stalled reader of output never delays a message. The parent can open
// further streams, each a [Conn]. Both ends send heartbeats.
// Messages and streams finish with an explicit last frame, so
// [io.EOF] always means "all was said" and never "the connection dropped".
//
// The package does not know what the messages mean. The bytes are specified
// in docs/wire.md.
package wire

import (
	"bufio"
	"errors"
	"io"
	"math"
	"sync"
	"time"

	"github.com/hashicorp/yamux"
)

// A Link is one end of a connection between a daemon and its parent.
type Link struct {
	Stdin, Stdout, Stderr *Stream

	conn    *transport
	session *yamux.Session
	control *Stream
	windows []*windowed
	queue   sendQueue
	watch   watch

	slots   chan struct{} // one for each Conn, until both ends have closed it; nil in a daemon
	pairing sync.Mutex    // keeps the two yamux streams of a Conn together
	tasks   sync.WaitGroup
}

// Connect makes the parent's end of a link. The link takes over conn, whose
// Close must unblock its Read and Write. Closing conn abandons the handshake.
// After an error the caller closes conn, which may be the second time.
func Connect(conn io.ReadWriteCloser) (*Link, error) { return connect(conn, false) }

// ConnectResumable is like Connect, for a link that can move to a new
// connection without losing or repeating a byte. See [Link.SetReconnect].
func ConnectResumable(conn io.ReadWriteCloser) (*Link, error) { return connect(conn, true) }

func connect(conn io.ReadWriteCloser, resumable bool) (*Link, error) {
	r := bufio.NewReader(conn)
	// The daemon speaks first: until it runs, a login shell may be reading.
	if _, err := readGreeting(r); err != nil {
		return nil, err
	}
	writeGreeting(conn, resumable)
	t := newTransport(conn, r, resumable)
	t.isParent = true
	session, err := yamux.Client(t, muxConfig())
	if err != nil {
		return nil, err
	}
	l, err := newLink(t, session, session.OpenStream)
	if err != nil {
		return nil, err
	}
	l.slots = make(chan struct{}, maxConns)
	l.tasks.Go(l.refuseConns)
	return l, nil
}

// Accept makes the daemon's end of a link. It treats conn as [Connect] does.
func Accept(conn io.ReadWriteCloser) (*Link, error) {
	r, greeted := bufio.NewReader(conn), time.Now()
	writeGreeting(conn, false)
	resumable, err := readGreeting(r)
	if err != nil {
		return nil, err
	}
	roundTrip := time.Since(greeted)
	t := newTransport(conn, r, resumable)
	session, err := yamux.Server(t, muxConfig())
	if err != nil {
		return nil, err
	}
	l, err := newLink(t, session, session.AcceptStream)
	if err != nil {
		return nil, err
	}
	l.Stdin.raw.(*windowed).most = scale(inputRate, time.Second, roundTrip)
	return l, nil
}

// muxConfig turns off every yamux timer. When they fire they discard data that
// a slow reader has yet to take, or end a session whose peer is only stopped.
func muxConfig() *yamux.Config {
	c := yamux.DefaultConfig()
	c.EnableKeepAlive = false
	c.ConnectionWriteTimeout = math.MaxInt64 // zero would expire at once
	c.StreamOpenTimeout = 0
	c.StreamCloseTimeout = 0
	c.MaxStreamWindowSize = maxWindow
	c.LogOutput = io.Discard
	return c
}

func newLink(t *transport, session *yamux.Session, next func() (*yamux.Stream, error)) (*Link, error) {
	l := &Link{conn: t, session: session}
	for _, s := range []**Stream{&l.control, &l.Stdin, &l.Stdout, &l.Stderr} {
		raw, err := next()
		if err != nil {
			_ = session.Close()
			return nil, t.explain(err)
		}
		*s = &Stream{conn: t, raw: raw, limit: maxChunk}
		if s != &l.control {
			w := newWindowed(raw, &t.pace)
			(*s).raw, l.windows = w, append(l.windows, w)
		}
	}
	l.control.limit = MaxMessage
	l.queue.wake = make(chan struct{}, 1)
	l.tasks.Go(l.writeQueue)
	return l, nil
}

// Receive returns the next message. The payload is valid until the next call.
// The error is [io.EOF] if the peer called [Link.End]. Any other error says
// how the link was lost.
func (l *Link) Receive() (kind byte, payload []byte, err error) {
	if kind, payload, err = l.control.readFrame(); errors.Is(err, io.EOF) {
		l.conn.resumable.expectEnd()
	}
	return kind, payload, err
}

// Last returns the message that Receive has just returned, still encoded, to
// be sent on another link.
func (l *Link) Last() Message {
	s := l.control
	return Message{append(appendHeader(make([]byte, 0, headerSize+len(s.in)), len(s.in), s.header[4], s.header[5]), s.in...)}
}

// DivertStdout carries the Stdout stream on a pipe of its own, as both ends must
// do before they use it. Within one host that halves the cost of output.
// The pipe's Read must fail once it is empty and the link has been closed.
func (l *Link) DivertStdout(pipe io.ReadWriter) { l.Stdout.raw = pipe }

// Done returns a channel that is closed when the connection has ended.
// What arrived before that can still be read.
func (l *Link) Done() <-chan struct{} { return l.session.CloseChan() }

// Close ends the link at once, dropping whatever is unsent, and returns the
// result of closing the connection. For an orderly end, the daemon calls End,
// the parent answers with End, and the daemon closes first.
func (l *Link) Close() error {
	l.conn.fail(errClosed)
	_ = l.session.Close() // always nil
	l.watch.stop()
	l.tasks.Wait()
	for _, w := range l.windows {
		w.close()
	}
	return l.conn.Close()
}

// Fail ends the link, and makes cause the error of later reads and writes,
// unless the link has already ended. It does not replace Close.
func (l *Link) Fail(cause error) {
	l.conn.fail(cause)
	_ = l.conn.Close() // Link.Close reports it
}
