package wire

import (
	"cmp"
	"errors"
	"io"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/hashicorp/yamux"
)

// A Conn is a stream of bytes in both directions that a parent has opened on a
// link. It has its own flow control, and resumes with the link. Its methods may
// be called from several goroutines.
//
// It is two yamux streams. One carries the bytes. The other says how each
// direction has ended, which yamux cannot: to it a dead link is a clean end,
// and a reader that has left is only slow.
type Conn struct {
	link   *Link
	data   *yamux.Stream
	status *yamux.Stream

	// The peer's writing and reading, with the error that each end gives us.
	peerWrites, peerReads ending
	closed                ending

	endWrites, endReads, close sync.Once
}

// The kinds of frame on a status stream. The payload is the reason for a failure.
const (
	writesEnded = iota + 1
	readsEnded
)

// maxReason limits that payload.
const maxReason = 1 << 10

var (
	errConnClosed     = errors.New("the stream was closed on this end")
	errConnPeerClosed = errors.New("the other end closed the stream")
)

// An ending happens once, for a reason.
type ending struct {
	once sync.Once
	done chan struct{}
	err  error
}

func (e *ending) set(err error) {
	e.once.Do(func() {
		e.err = err
		close(e.done)
	})
}

// reason returns nil until it has happened.
func (e *ending) reason() error {
	select {
	case <-e.done:
		return e.err
	default:
		return nil
	}
}

// Read returns [io.EOF] only after all that the peer wrote before it called
// CloseWrite or Close.
func (c *Conn) Read(p []byte) (int, error) {
	if err := c.closed.reason(); err != nil {
		return 0, err
	}
	n, err := c.data.Read(p)
	if n > 0 || err == nil {
		return n, nil
	}
	select {
	case <-c.peerWrites.done:
	case <-c.closed.done:
	}
	if err := c.closed.reason(); err != nil {
		return 0, err
	}
	// The end of the link may have interrupted that read just before the last bytes came.
	if n, _ := c.data.Read(p); n > 0 {
		return n, nil
	}
	return 0, c.peerWrites.reason()
}

// Write blocks while the peer is behind, and fails once that has closed the stream.
func (c *Conn) Write(p []byte) (int, error) {
	if err := c.writeError(); err != nil {
		return 0, err
	}
	n, err := c.data.Write(p)
	if err != nil {
		err = cmp.Or(c.writeError(), c.link.conn.failure(), errConnClosed)
	}
	return n, err
}

// PeerClosed returns a channel that is closed when the peer reads no more, or the link has ended.
func (c *Conn) PeerClosed() <-chan struct{} { return c.peerReads.done }

func (c *Conn) writeError() error { return cmp.Or(c.closed.reason(), c.peerReads.reason()) }

// CloseWrite tells the peer that all has been written. Reading goes on.
func (c *Conn) CloseWrite() error {
	if err := c.closed.reason(); err != nil {
		return err
	}
	c.stopWriting(nil)
	return c.link.conn.failure()
}

// CloseRead makes the peer's writes fail. What has been written to it still arrives.
// Later reads tell nothing, since a [Conn.Splice] on the way may drop what the peer wrote.
func (c *Conn) CloseRead() error {
	c.stopReading(nil)
	return c.link.conn.failure()
}

// Close ends both directions, and interrupts Read and Write. It does not wait.
// What has been written still arrives, and the peer's writes fail.
func (c *Conn) Close() error {
	c.Fail(nil)
	return nil
}

// Fail is like Close, but gives the peer's reads and writes an error with the
// words of cause. A direction that has ended already is not affected.
func (c *Conn) Fail(cause error) {
	c.close.Do(func() {
		c.closed.set(errConnClosed)
		_ = c.data.SetDeadline(longAgo) // always nil
		c.link.spawn(func() {
			c.stopWriting(cause)
			c.stopReading(cause)
			_ = c.status.Close() // always nil
		})
	})
}

var longAgo = time.Unix(1, 0)

func (c *Conn) stopWriting(cause error) {
	c.endWrites.Do(func() {
		// yamux's Write returns when its bytes are on the connection, so this cannot overtake them.
		c.tell(writesEnded, cause)
		_ = c.data.Close() // always nil
	})
}

func (c *Conn) stopReading(cause error) { c.endReads.Do(func() { c.tell(readsEnded, cause) }) }

func (c *Conn) tell(kind byte, cause error) {
	var reason string
	if cause != nil {
		reason = cmp.Or(cause.Error(), "the stream failed")
	}
	_, _ = c.status.Write(appendFrame(nil, kind, []byte(reason[:min(len(reason), maxReason)]), false)) // fails only with the link
}

// readStatus returns when the peer has closed the stream, or the link has ended.
func (c *Conn) readStatus() {
	peerStoppedReading := func(err error) {
		c.peerReads.set(err)
		_ = c.data.SetWriteDeadline(longAgo) // always nil
	}
	frames := Stream{conn: c.link.conn, raw: c.status, limit: maxReason}
	for {
		kind, reason, err := frames.readFrame()
		switch {
		case err != nil:
			err = cmp.Or(c.link.conn.failure(), errConnPeerClosed)
			c.peerWrites.set(err)
			peerStoppedReading(err)
			return
		case kind == writesEnded:
			c.peerWrites.set(peerError(reason, io.EOF))
		case kind == readsEnded:
			peerStoppedReading(peerError(reason, errConnPeerClosed))
		}
	}
}

// peerError returns the error for a reason, which may be shown on a terminal.
func peerError(reason []byte, none error) error {
	if len(reason) == 0 {
		return none
	}
	return errors.New(strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, string(reason)))
}

// Splice copies between c and other until the peer of one has closed, and closes
// both. Their peers see each other's closes and failures, as if on one stream.
func (c *Conn) Splice(other *Conn) {
	var back sync.WaitGroup
	back.Go(func() { other.passTo(c) })
	c.passTo(other)
	back.Wait()
}

// passTo gives dst all that the peer of c writes, and then its close. That the peer reads
// no more is told at once, since the other may never take the bytes that would come first.
func (c *Conn) passTo(dst *Conn) {
	var closing sync.WaitGroup
	closing.Go(func() {
		select {
		case <-c.PeerClosed():
			dst.stopReading(c.peerReads.reason())
		case <-c.closed.done:
		}
	})
	c.copyTo(dst)
	closing.Wait()
	dst.Fail(c.peerReads.reason())
	c.Fail(nil)
}

func (c *Conn) copyTo(dst *Conn) {
	buf := make([]byte, 32<<10)
	for {
		n, err := c.Read(buf)
		if errors.Is(err, io.EOF) {
			dst.stopWriting(nil)
			return
		} else if err != nil {
			dst.stopWriting(err) // the peer of c may still read, and dst have more for it
			return
		}
		if _, err := dst.Write(buf[:n]); err != nil {
			err = cmp.Or(dst.peerReads.reason(), err) // and not that Splice has since closed dst
			c.stopReading(err)                        // what dst has written is still on its way
			dst.stopWriting(err)
			return
		}
	}
}
