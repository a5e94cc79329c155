package wire

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"sync"
	"time"
)

const (
	// maxReplay bounds what is kept until the peer confirms it. Writers wait.
	maxReplay = 4 << 20

	// confirmEvery is how much may arrive unconfirmed while we have nothing to say.
	confirmEvery = 256 << 10

	recordHeader = 12 // length of the data (4), bytes received so far (8)
	maxRecord    = 128 << 10
	goodbye      = math.MaxUint32 // as a length: do not wait for me

	// goodbyeWait is how long Close lets a goodbye take.
	goodbyeWait = 250 * time.Millisecond
)

// A resumableConn is a byte stream that outlasts the connections that carry it.
//
// Each record tells how many bytes its sender has received. The first record
// on a connection has no data, and so tells the other end where to resume.
type resumableConn struct {
	broken  chan error // one value for each connection that is lost
	tasks   sync.WaitGroup
	mu      sync.Mutex
	changed *sync.Cond

	current  *underlyingConn // nil while broken
	limit    time.Duration
	deadline *time.Timer // runs from a break until the peer is heard again
	reading  bool        // Read is using the current connection
	final    bool        // no break is worth waiting out any more
	err      error       // set once the stream has ended

	replay          bytes.Buffer // starts at offset confirmed
	confirmed, sent uint64
	received, told  uint64
}

// An underlyingConn is one of the connections that carry a resumableConn.
type underlyingConn struct {
	conn       io.ReadWriteCloser
	r          *bufio.Reader
	left       int  // of the current record's data
	resumed    bool // the peer has said where to resume
	peerClosed bool // the peer has said goodbye
	flushed    chan struct{}
}

func newResumableConn(conn io.ReadWriteCloser, r *bufio.Reader) *resumableConn {
	c := &resumableConn{broken: make(chan error, 1)}
	c.changed = sync.NewCond(&c.mu)
	c.use(&underlyingConn{conn: conn, r: r, resumed: true})
	return c
}

// use makes s the stream's connection. The caller holds mu, as for all that
// follow but the methods of io.ReadWriteCloser, attach, cut and write.
func (c *resumableConn) use(s *underlyingConn) {
	s.flushed = make(chan struct{})
	c.current = s
	c.tasks.Go(func() { c.write(s) })
	c.changed.Broadcast()
}

// attach replaces the connection. It closes conn if the stream has ended.
func (c *resumableConn) attach(conn io.ReadWriteCloser) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil {
		_ = conn.Close()
		return c.err
	}
	// The peer may have noticed a silent break before we did.
	if old := c.current; old != nil {
		c.tasks.Go(func() { _ = old.conn.Close() })
	}
	c.use(&underlyingConn{conn: conn, r: bufio.NewReader(conn)})
	return nil
}

// cut gives up on the current connection, if there is one.
func (c *resumableConn) cut(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lose(c.current, cause)
}

func (c *resumableConn) lose(s *underlyingConn, cause error) {
	if s == nil || s != c.current || c.err != nil {
		return
	}
	if c.final || c.limit <= 0 {
		c.abort(cause)
		return
	}
	if errors.Is(cause, ErrPeerClosed) {
		cause = errors.New(cause.Error()) // the peer may be waiting for a new connection
	}
	c.current = nil
	c.changed.Broadcast()
	c.tasks.Go(func() { _ = s.conn.Close() })
	if c.deadline == nil {
		c.deadline = time.AfterFunc(c.limit, func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.abort(fmt.Errorf("%w, and was not restored within %v", cause, c.limit))
		})
	}
	select {
	case c.broken <- cause:
	default:
	}
}

// A resumeError already says in words why the connection ended.
type resumeError struct{ error }

// abort ends the stream, and wakes a reader that waits on its connection.
func (c *resumableConn) abort(cause error) {
	if s := c.current; s != nil && c.err == nil {
		c.tasks.Go(func() { _ = s.conn.Close() })
	}
	c.end(cause)
}

func (c *resumableConn) end(cause error) {
	if c.err == nil {
		c.err = resumeError{cause}
		c.changed.Broadcast()
	}
}

// Read is for one goroutine at a time.
func (c *resumableConn) Read(buf []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reading = true
	defer func() {
		c.reading = false
		if c.err != nil {
			c.changed.Broadcast() // Close reads the rest
		}
	}()
	for c.err == nil {
		s := c.current
		if s == nil {
			c.changed.Wait()
			continue
		}
		var header [recordHeader]byte
		var n int
		var err error
		c.mu.Unlock()
		if s.left > 0 {
			n, err = s.r.Read(buf[:min(len(buf), s.left)])
		} else {
			_, err = io.ReadFull(s.r, header[:])
		}
		c.mu.Lock()
		switch {
		case s != c.current: // we have told the peer to send these bytes again
		case n > 0:
			s.left -= n
			c.received += uint64(n)
			if c.received-c.told >= confirmEvery {
				c.changed.Broadcast()
			}
			return n, nil
		case err != nil:
			c.lose(s, describeEnd(err))
		case s.left == 0:
			c.takeHeader(s, header)
		}
	}
	return 0, c.err
}

func (c *resumableConn) takeHeader(s *underlyingConn, header [recordHeader]byte) {
	length, confirmed := binary.BigEndian.Uint32(header[:]), binary.BigEndian.Uint64(header[4:])
	switch {
	case length == goodbye:
		s.peerClosed = true
		c.end(ErrPeerClosed)
		return
	case length > maxRecord || confirmed < c.confirmed || confirmed-c.confirmed > uint64(c.replay.Len()):
		c.end(errors.New("the link carried a damaged record"))
		return
	}
	full := c.replay.Len() >= maxReplay
	c.replay.Next(int(confirmed - c.confirmed))
	c.confirmed, s.left = confirmed, int(length)
	c.sent = max(c.sent, confirmed)
	if !s.resumed {
		c.sent = confirmed
		if c.deadline != nil {
			c.deadline.Stop()
			c.deadline = nil
		}
	}
	if full || !s.resumed {
		s.resumed = true
		c.changed.Broadcast()
	}
}

func (c *resumableConn) Write(data []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.err == nil && c.replay.Len() >= maxReplay {
		c.changed.Wait()
	}
	if c.err != nil {
		return 0, c.err
	}
	c.changed.Broadcast()
	return c.replay.Write(data)
}

// write sends records on s for as long as that is the connection. Only the
// reader judges it broken, after taking all that did arrive.
func (c *resumableConn) write(s *underlyingConn) {
	defer close(s.flushed)
	var record []byte
	for first := true; ; first = false {
		c.mu.Lock()
		for !first && c.current == s && c.err == nil && len(c.unsent(s)) == 0 && c.received-c.told < confirmEvery {
			c.changed.Wait()
		}
		if c.current != s {
			c.mu.Unlock()
			return
		}
		data := c.unsent(s)
		data = data[:min(len(data), maxRecord)]
		length, last := uint32(len(data)), c.err != nil
		if last {
			data, length = nil, goodbye
		}
		record = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(record[:0], length), c.received)
		record = append(record, data...)
		c.sent, c.told = c.sent+uint64(len(data)), c.received
		c.mu.Unlock()
		if _, err := s.conn.Write(record); err != nil || last {
			return
		}
	}
}

func (c *resumableConn) unsent(s *underlyingConn) []byte {
	if !s.resumed {
		return nil
	}
	return c.replay.Bytes()[c.sent-c.confirmed:]
}

// Close tells the peer, if it can, that no new connection will come.
func (c *resumableConn) Close() error {
	c.mu.Lock()
	c.end(errClosed)
	if c.deadline != nil {
		c.deadline.Stop()
	}
	s := c.current
	c.mu.Unlock()
	defer c.tasks.Wait()
	if s == nil {
		return nil
	}
	// Only the answer shows that the goodbye has arrived. An sshd that finds
	// its connection closed drops what it has yet to pass on.
	answered := make(chan struct{})
	c.tasks.Go(func() {
		c.mu.Lock()
		for c.reading {
			c.changed.Wait()
		}
		c.mu.Unlock()
		s.awaitGoodbye()
		<-s.flushed
		close(answered)
	})
	select {
	case <-answered:
	case <-time.After(goodbyeWait):
	}
	return s.conn.Close()
}

// awaitGoodbye discards records up to the peer's last, or an error.
func (s *underlyingConn) awaitGoodbye() {
	var header [recordHeader]byte
	for !s.peerClosed {
		if _, err := s.r.Discard(s.left); err != nil {
			return
		}
		if _, err := io.ReadFull(s.r, header[:]); err != nil {
			return
		}
		length := binary.BigEndian.Uint32(header[:])
		s.left, s.peerClosed = int(min(length, maxRecord)), length == goodbye
	}
}

// Dismiss ends a resumable link from a new connection to it, in the place of a
// peer that no longer exists. It returns when the other end has closed conn.
func Dismiss(conn io.ReadWriter) error {
	var record [recordHeader]byte
	binary.BigEndian.PutUint32(record[:], goodbye)
	if _, err := conn.Write(record[:]); err != nil {
		return err
	}
	_, err := io.Copy(io.Discard, conn)
	return err
}

// SetReconnect lets a resumable link outlive its connection for up to limit.
// Until it is called, the link ends with its connection.
func (l *Link) SetReconnect(limit time.Duration) {
	if c := l.conn.resumable; c != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.limit = limit
	}
}

// Broken returns a channel that says why a connection has been lost, each time
// that the link begins to wait for [Link.Reattach]. Nothing sent meanwhile is
// lost, and writers wait. The channel is nil if the link is not resumable.
func (l *Link) Broken() <-chan error {
	if l.conn.resumable == nil {
		return nil
	}
	return l.conn.resumable.broken
}

// Reattach takes over conn, and resumes a resumable link on it. The peer must
// do the same with the other end, and the caller must know that it is the peer.
func (l *Link) Reattach(conn io.ReadWriteCloser) error {
	if l.conn.resumable == nil {
		_ = conn.Close()
		return errors.New("the link is not resumable")
	}
	// The new connection gets a whole timeout, and none of the missed beats of the old.
	l.watch.mu.Lock()
	defer l.watch.mu.Unlock()
	l.watch.missed = 0
	return l.conn.resumable.attach(conn)
}

// expectEnd makes the next break final, as the peer is about to leave.
func (c *resumableConn) expectEnd() {
	if c != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.final = true
		if c.current == nil {
			c.end(ErrPeerClosed)
		}
	}
}
