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

// A rope is a byte stream that outlasts the connections that carry it.
//
// Each record tells how many bytes its sender has received. The first record
// on a connection has no data, and so tells the other end where to resume.
type rope struct {
	broken  chan error // one value for each connection that is lost
	tasks   sync.WaitGroup
	mu      sync.Mutex
	changed *sync.Cond

	strand   *strand // nil while broken
	limit    time.Duration
	deadline *time.Timer // runs from a break until the peer is heard again
	reading  bool        // Read is using the strand
	final    bool        // no break is worth mending any more
	err      error       // set once the rope has ended

	replay          bytes.Buffer // starts at offset confirmed
	confirmed, sent uint64
	received, told  uint64
}

// A strand is one connection of a rope.
type strand struct {
	conn    io.ReadWriteCloser
	r       *bufio.Reader
	left    int  // of the current record's data
	resumed bool // the peer has said where to resume
	parted  bool // the peer has said goodbye
	flushed chan struct{}
}

func newRope(conn io.ReadWriteCloser, r *bufio.Reader) *rope {
	p := &rope{broken: make(chan error, 1)}
	p.changed = sync.NewCond(&p.mu)
	p.use(&strand{conn: conn, r: r, resumed: true})
	return p
}

// use makes s the rope's connection. The caller holds mu, as for all that
// follow but the methods of io.ReadWriteCloser, attach, cut and write.
func (p *rope) use(s *strand) {
	s.flushed = make(chan struct{})
	p.strand = s
	p.tasks.Go(func() { p.write(s) })
	p.changed.Broadcast()
}

// attach replaces the connection. It closes conn if the rope has ended.
func (p *rope) attach(conn io.ReadWriteCloser) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.err != nil {
		_ = conn.Close()
		return p.err
	}
	// The peer may have noticed a silent break before we did.
	if old := p.strand; old != nil {
		p.tasks.Go(func() { _ = old.conn.Close() })
	}
	p.use(&strand{conn: conn, r: bufio.NewReader(conn)})
	return nil
}

// cut gives up on the current connection, if there is one.
func (p *rope) cut(cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lose(p.strand, cause)
}

func (p *rope) lose(s *strand, cause error) {
	if s == nil || s != p.strand || p.err != nil {
		return
	}
	if p.final || p.limit <= 0 {
		p.abort(cause)
		return
	}
	if errors.Is(cause, ErrPeerClosed) {
		cause = errors.New(cause.Error()) // the peer may be waiting for a new connection
	}
	p.strand = nil
	p.changed.Broadcast()
	p.tasks.Go(func() { _ = s.conn.Close() })
	if p.deadline == nil {
		p.deadline = time.AfterFunc(p.limit, func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.abort(fmt.Errorf("%w, and was not restored within %v", cause, p.limit))
		})
	}
	select {
	case p.broken <- cause:
	default:
	}
}

// A ropeError already says in words why the connection ended.
type ropeError struct{ error }

// abort ends the rope, and wakes a reader that waits on its connection.
func (p *rope) abort(cause error) {
	if s := p.strand; s != nil && p.err == nil {
		p.tasks.Go(func() { _ = s.conn.Close() })
	}
	p.end(cause)
}

func (p *rope) end(cause error) {
	if p.err == nil {
		p.err = ropeError{cause}
		p.changed.Broadcast()
	}
}

// Read is for one goroutine at a time.
func (p *rope) Read(buf []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.reading = true
	defer func() {
		if p.reading = false; p.err != nil {
			p.changed.Broadcast() // Close reads the rest
		}
	}()
	for p.err == nil {
		s := p.strand
		if s == nil {
			p.changed.Wait()
			continue
		}
		var header [recordHeader]byte
		var n int
		var err error
		p.mu.Unlock()
		if s.left > 0 {
			n, err = s.r.Read(buf[:min(len(buf), s.left)])
		} else {
			_, err = io.ReadFull(s.r, header[:])
		}
		p.mu.Lock()
		switch {
		case s != p.strand: // we have told the peer to send these bytes again
		case n > 0:
			s.left -= n
			if p.received += uint64(n); p.received-p.told >= confirmEvery {
				p.changed.Broadcast()
			}
			return n, nil
		case err != nil:
			p.lose(s, describeEnd(err))
		case s.left == 0:
			p.takeHeader(s, header)
		}
	}
	return 0, p.err
}

func (p *rope) takeHeader(s *strand, header [recordHeader]byte) {
	length, confirmed := binary.BigEndian.Uint32(header[:]), binary.BigEndian.Uint64(header[4:])
	switch {
	case length == goodbye:
		s.parted = true
		p.end(ErrPeerClosed)
		return
	case length > maxRecord || confirmed < p.confirmed || confirmed-p.confirmed > uint64(p.replay.Len()):
		p.end(errors.New("the link carried a damaged record"))
		return
	}
	full := p.replay.Len() >= maxReplay
	p.replay.Next(int(confirmed - p.confirmed))
	p.confirmed, s.left = confirmed, int(length)
	p.sent = max(p.sent, confirmed)
	if !s.resumed {
		p.sent = confirmed
		if p.deadline != nil {
			p.deadline.Stop()
			p.deadline = nil
		}
	}
	if full || !s.resumed {
		s.resumed = true
		p.changed.Broadcast()
	}
}

func (p *rope) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.err == nil && p.replay.Len() >= maxReplay {
		p.changed.Wait()
	}
	if p.err != nil {
		return 0, p.err
	}
	p.changed.Broadcast()
	return p.replay.Write(data)
}

// write sends records on s for as long as that is the connection. Only the
// reader judges it broken, after taking all that did arrive.
func (p *rope) write(s *strand) {
	defer close(s.flushed)
	var record []byte
	for first := true; ; first = false {
		p.mu.Lock()
		for !first && p.strand == s && p.err == nil && len(p.unsent(s)) == 0 && p.received-p.told < confirmEvery {
			p.changed.Wait()
		}
		if p.strand != s {
			p.mu.Unlock()
			return
		}
		data := p.unsent(s)
		data = data[:min(len(data), maxRecord)]
		length, last := uint32(len(data)), p.err != nil
		if last {
			data, length = nil, goodbye
		}
		record = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(record[:0], length), p.received)
		record = append(record, data...)
		p.sent, p.told = p.sent+uint64(len(data)), p.received
		p.mu.Unlock()
		if _, err := s.conn.Write(record); err != nil || last {
			return
		}
	}
}

func (p *rope) unsent(s *strand) []byte {
	if !s.resumed {
		return nil
	}
	return p.replay.Bytes()[p.sent-p.confirmed:]
}

// Close tells the peer, if it can, that no new connection will come.
func (p *rope) Close() error {
	p.mu.Lock()
	p.end(errClosed)
	if p.deadline != nil {
		p.deadline.Stop()
	}
	s := p.strand
	p.mu.Unlock()
	defer p.tasks.Wait()
	if s == nil {
		return nil
	}
	// Only the answer shows that the goodbye has arrived. An sshd that finds
	// its connection closed drops what it has yet to pass on.
	answered := make(chan struct{})
	p.tasks.Go(func() {
		p.mu.Lock()
		for p.reading {
			p.changed.Wait()
		}
		p.mu.Unlock()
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
func (s *strand) awaitGoodbye() {
	var header [recordHeader]byte
	for !s.parted {
		if _, err := s.r.Discard(s.left); err != nil {
			return
		}
		if _, err := io.ReadFull(s.r, header[:]); err != nil {
			return
		}
		length := binary.BigEndian.Uint32(header[:])
		s.left, s.parted = int(min(length, maxRecord)), length == goodbye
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
	if p := l.conn.rope; p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.limit = limit
	}
}

// Broken returns a channel that says why a connection has been lost, each time
// that the link begins to wait for [Link.Reattach]. Nothing sent meanwhile is
// lost, and writers wait. The channel is nil if the link is not resumable.
func (l *Link) Broken() <-chan error {
	if l.conn.rope == nil {
		return nil
	}
	return l.conn.rope.broken
}

// Reattach takes over conn, and resumes a resumable link on it. The peer must
// do the same with the other end, and the caller must know that it is the peer.
func (l *Link) Reattach(conn io.ReadWriteCloser) error {
	if l.conn.rope == nil {
		_ = conn.Close()
		return errors.New("the link is not resumable")
	}
	// The new connection gets a whole timeout, and no verdict meant for the old.
	l.watch.mu.Lock()
	defer l.watch.mu.Unlock()
	l.watch.missed = 0
	return l.conn.rope.attach(conn)
}

// expectEnd makes the next break final, as the peer is about to leave.
func (p *rope) expectEnd() {
	if p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.final = true; p.strand == nil {
			p.end(ErrPeerClosed)
		}
	}
}
