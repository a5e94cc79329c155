package wire

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"github.com/golaunch/golaunch/internal/maxprocs"
	"github.com/golaunch/golaunch/internal/pipes"
)

// ErrPeerClosed is the error of a link that the other end has left without
// calling [Link.End]. A break that a resumable link could have outlived is not that.
var ErrPeerClosed = errors.New("the connection was closed")

var errClosed = errors.New("the link was closed on this end")

// A transport is the connection as yamux sees it. It remembers why the
// connection ended, which yamux hides behind a plain EOF.
type transport struct {
	conn      io.ReadWriteCloser
	r         io.Reader
	resumable *resumableConn // nil unless resumable
	heard     atomic.Bool    // set by every read; the watch clears it
	cause     atomic.Pointer[error]

	isParent bool // so it may be encrypting; a daemon only copies, unless a Stream has work
	pace     pace
	joiner   joiner
	conns    connSet

	closeOnce sync.Once
	closeErr  error
}

// newTransport takes over from greeted, which has read the greeting of conn, and maybe more.
func newTransport(conn io.ReadWriteCloser, greeted *bufio.Reader, resumable bool) *transport {
	if resumable {
		c := newResumableConn(conn, greeted)
		return &transport{conn: c, r: c, resumable: c}
	}
	more, _ := greeted.Peek(greeted.Buffered()) // yamux has a buffer of its own, so this one can go
	return &transport{conn: conn, r: io.MultiReader(bytes.NewReader(bytes.Clone(more)), conn)}
}

func (t *transport) Read(p []byte) (int, error) {
	n, err := t.r.Read(p)
	t.heard.Store(true)
	t.pace.add(n)
	if n >= bulk && t.isParent {
		maxprocs.Busy()
	}
	if err != nil {
		t.fail(describeEnd(err))
	}
	return n, err
}

// An explained error of a connection is a whole sentence for people.
type explained interface{ Explained() }

// describeEnd puts an error from reading a connection into words.
func describeEnd(err error) error {
	if e, ok := errors.AsType[resumeError](err); ok {
		return e.error
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return ErrPeerClosed
	}
	if _, ok := err.(explained); ok { // not errors.As: a wrapper adds words of its own
		return err
	}
	return fmt.Errorf("the connection broke: %w", err)
}

// Write hides errors. On seeing one, yamux would stop reading, and lose the
// last messages of a peer that has just gone. The reader finds the end by itself.
func (t *transport) Write(p []byte) (int, error) {
	if len(p) >= bulk && t.isParent {
		maxprocs.Busy()
	}
	t.joiner.write(t.conn, p)
	return len(p), nil
}

func (t *transport) Close() error {
	pipes.WakeMonitor() // yamux's readers spin until this returns
	t.conns.stop()
	t.closeOnce.Do(func() { t.closeErr = t.conn.Close() })
	return t.closeErr
}

// fail records why the connection ended. The first cause wins.
func (t *transport) fail(cause error) {
	t.cause.CompareAndSwap(nil, &cause)
	t.conns.stop()
}

// failure returns why the connection ended, or nil.
func (t *transport) failure() error {
	if cause := t.cause.Load(); cause != nil {
		return *cause
	}
	return nil
}

// explain replaces an error from yamux with its cause.
func (t *transport) explain(err error) error {
	if cause := t.failure(); cause != nil {
		return cause
	}
	// Not wrapped, because it may be the EOF that must not pass for an orderly end.
	return errors.New("the link carried damaged data: " + err.Error() + "; look for something that a shell's start-up file leaves running, and that prints")
}
