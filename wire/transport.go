package wire

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
)

var (
	errClosed     = errors.New("the link was closed on this end")
	errPeerClosed = errors.New("the connection was closed")
)

// A transport is the connection as yamux sees it. It remembers why the
// connection ended, which yamux hides behind a plain EOF.
type transport struct {
	conn     io.ReadWriteCloser
	r        io.Reader
	buffered *bufio.Reader // has read the greeting, and maybe more
	rope     *rope         // nil unless resumable
	heard    atomic.Bool   // set by every read; the watch clears it
	cause    atomic.Pointer[error]

	closeOnce sync.Once
	closeErr  error
}

func newTransport(conn io.ReadWriteCloser) *transport {
	buffered := bufio.NewReader(conn)
	return &transport{conn: conn, r: buffered, buffered: buffered}
}

func (t *transport) makeResumable() {
	t.rope = newRope(t.conn, t.buffered)
	t.conn, t.r = t.rope, t.rope
}

func (t *transport) Read(p []byte) (int, error) {
	n, err := t.r.Read(p)
	t.heard.Store(true)
	if err != nil {
		t.fail(describeEnd(err))
	}
	return n, err
}

// describeEnd puts an error from reading a connection into words.
func describeEnd(err error) error {
	if e, ok := errors.AsType[ropeError](err); ok {
		return e.error
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errPeerClosed
	}
	if strings.HasPrefix(err.Error(), "the ") {
		return fmt.Errorf("%v", err) // a sentence already, but it must not pass for EOF
	}
	return fmt.Errorf("the connection broke: %w", err)
}

// Write hides errors. On seeing one, yamux would stop reading, and lose the
// last words of a peer that has just gone. The reader finds the end by itself.
func (t *transport) Write(p []byte) (int, error) {
	_, _ = t.conn.Write(p)
	return len(p), nil
}

func (t *transport) Close() error {
	t.closeOnce.Do(func() { t.closeErr = t.conn.Close() })
	return t.closeErr
}

// fail records why the connection ended. The first cause wins.
func (t *transport) fail(cause error) { t.cause.CompareAndSwap(nil, &cause) }

// explain replaces an error from yamux with its cause.
func (t *transport) explain(err error) error {
	if cause := t.cause.Load(); cause != nil {
		return *cause
	}
	// Not wrapped, because it may be the EOF that must not pass for an orderly end.
	return errors.New("the link carried damaged data: " + err.Error())
}
