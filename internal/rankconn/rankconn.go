// Package rankconn makes a [net.Conn] of a stream to a rank's socket.
//
// A write to a stream can block for as long as its link reconnects, so deadlines
// need a goroutine in each direction. The caller meets those through [net.Pipe].
package rankconn

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/golaunch/golaunch/internal/pipes"
	"github.com/golaunch/golaunch/internal/proto"
)

// An Addr names one end of a connection, for people.
type Addr string

// Network implements [net.Addr].
func (Addr) Network() string  { return "golaunch" }
func (a Addr) String() string { return string(a) }

// A Stream is what a connection runs on.
type Stream interface {
	io.ReadWriteCloser
	CloseRead() error
	CloseWrite() error
	PeerClosed() <-chan struct{}
}

// An Explainer returns the cause of a stream's failure, or nil if the rank has
// simply finished. It may wait for that until closed is.
type Explainer func(closed <-chan struct{}, err error) error

type conn struct {
	stream  Stream
	remote  Addr
	explain Explainer

	in, out net.Conn // the caller's ends

	// Each is set before the other end of its pipe is closed.
	readErr  atomic.Pointer[error]
	writeErr error

	close        sync.Once
	closed       chan struct{}
	writesEnded  chan struct{}
	writesClosed atomic.Bool // by the caller
}

// New returns a connection that owns stream. Ended is closed when the rank's process has.
func New(stream Stream, remote Addr, ended <-chan struct{}, explain Explainer) net.Conn {
	c := &conn{stream: stream, remote: remote, explain: explain, closed: make(chan struct{}), writesEnded: make(chan struct{})}
	var in, out net.Conn
	c.in, in = net.Pipe()
	c.out, out = net.Pipe()
	input := &readAhead{r: stream}
	go func() {
		select {
		case <-ended:
			input.takeRest()
		case <-c.closed:
		}
	}()
	go c.receive(in, input)
	go c.send(out)
	return c
}

func (c *conn) receive(to net.Conn, from io.Reader) {
	defer to.Close()
	err := pipes.CopyGrowing(to, from)
	if err == nil || err == io.ErrClosedPipe { //nolint:errorlint // as in failed
		return
	}
	if cause := c.explain(c.closed, err); cause != nil {
		c.readErr.Store(&cause)
	}
}

var errExited = errors.New("the rank has exited")

func (c *conn) send(from net.Conn) {
	defer close(c.writesEnded)
	defer from.Close()
	go func() { // so that the next Write fails, and not the one after it
		select {
		case <-c.stream.PeerClosed():
			_ = from.SetReadDeadline(time.Now())
		case <-c.writesEnded:
		}
	}()
	err := pipes.CopyGrowing(c.stream, from)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		_, err = c.stream.Write(nil) // for the peer's reason
	}
	if err == nil {
		_ = c.stream.CloseWrite() // a failure shows in reading
	} else {
		c.writeErr = cmp.Or(c.explain(c.closed, err), errExited)
	}
}

func (c *conn) Read(p []byte) (int, error) {
	if len(p) == 0 && !c.isClosed() {
		return 0, nil // a pipe would wait for a write
	}
	n, err := c.in.Read(p)
	if cause := c.readErr.Load(); errors.Is(err, io.EOF) && cause != nil {
		err = *cause
	} else if err == nil || errors.Is(err, io.EOF) {
		return n, err
	}
	return n, c.failed("read", err)
}

func (c *conn) Write(p []byte) (int, error) {
	n, err := c.out.Write(p)
	switch cause := c.readErr.Load(); {
	case !errors.Is(err, io.ErrClosedPipe):
	case !c.writesClosed.Load():
		err = c.writeErr
	case cause != nil: // net/http closes when its read fails, and then reports the error of its write
		err = fmt.Errorf("%w: %w", net.ErrClosed, *cause)
	}
	return n, c.failed("write", err)
}

func (c *conn) failed(op string, err error) error {
	switch {
	case err == nil:
		return nil
	case err == io.ErrClosedPipe: //nolint:errorlint // that of a pipe of ours, and not within a cause
		err = net.ErrClosed
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = os.ErrDeadlineExceeded
	}
	return &net.OpError{Op: op, Net: c.remote.Network(), Addr: c.remote, Err: err}
}

// CloseWrite gives the rank the end of its input, after all that has been written.
func (c *conn) CloseWrite() error {
	if c.isClosed() {
		return c.failed("close", net.ErrClosed)
	}
	c.writesClosed.Store(true)
	return c.out.Close()
}

// Close does not wait. What has been written is still delivered, if the rank takes it soon.
func (c *conn) Close() error {
	err := c.failed("close", net.ErrClosed)
	c.close.Do(func() {
		err = errors.Join(c.CloseWrite(), c.in.Close())
		close(c.closed)
		go func() {
			_ = c.stream.CloseRead() // a rank that is blocked in a write would never take the rest
			select {
			case <-c.writesEnded:
			case <-time.After(proto.SocketLinger):
			}
			_ = c.stream.Close() // always nil
		}()
	})
	return err
}

func (c *conn) LocalAddr() net.Addr  { return Addr("head") }
func (c *conn) RemoteAddr() net.Addr { return c.remote }

func (c *conn) SetDeadline(t time.Time) error {
	_ = c.SetReadDeadline(t) // its error is the same
	return c.SetWriteDeadline(t)
}

func (c *conn) SetReadDeadline(t time.Time) error  { return c.setDeadline(c.in, t) }
func (c *conn) SetWriteDeadline(t time.Time) error { return c.setDeadline(c.out, t) }

func (c *conn) setDeadline(pipe net.Conn, t time.Time) error {
	if c.isClosed() {
		return c.failed("set", net.ErrClosed)
	}
	_ = pipe.SetDeadline(t) // a direction that has ended needs none
	return nil
}

func (c *conn) isClosed() bool {
	select {
	case <-c.closed:
		return true
	default:
		return false
	}
}
