package sshlogin

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/golaunch/golaunch/internal/backoff"
)

// dial opens a byte stream to the SSH server at the end of r.
// Closing the stream always unblocks its reads and writes.
func (c *Client) dial(ctx context.Context, r route) (net.Conn, error) {
	s := r.last()
	switch {
	case len(r) > 1:
		return c.dialThrough(ctx, r[:len(r)-1], s)
	case s.proxyCommand != "":
		return startProxy(s, c.account())
	}
	dialer, pauses := net.Dialer{Timeout: s.connectTimeout}, backoff.New(time.Second, time.Second)
	for try := 1; ; try++ {
		conn, err := dialer.DialContext(ctx, s.network, s.address())
		if err == nil {
			return newTCPConn(conn), nil
		}
		if try >= s.connectAttempts || !pauses.Wait(ctx) {
			return nil, explainDial(ctx, s, err)
		}
	}
}

// A tcpConn acknowledges at once until it is settled. sshd leaves Nagle's
// algorithm on during a login, and each delayed ACK would stall it for 40 ms.
type tcpConn struct {
	net.Conn
	r       io.Reader // Conn, or a buffer once much arrives
	settled atomic.Bool

	writing sync.Mutex
	reset   error // as a Write saw it
}

func newTCPConn(conn net.Conn) *tcpConn { return &tcpConn{Conn: conn, r: conn} }

func (c *tcpConn) Write(p []byte) (int, error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	n, err := c.Conn.Write(p)
	if errors.Is(err, syscall.ECONNRESET) {
		c.reset = err
	}
	return n, err
}

func (c *tcpConn) Read(p []byte) (int, error) {
	if !c.settled.Load() {
		quickAck(c.Conn) // the kernel keeps turning it off again
	}
	n, err := c.r.Read(p)
	if _, buffered := c.r.(*bufio.Reader); !buffered && n >= 16<<10 { // package ssh would make two calls for each packet
		c.r = bufio.NewReaderSize(c.Conn, 256<<10)
	}
	if errors.Is(err, io.EOF) {
		// The kernel tells only one caller of a reset, and gives the other an EOF.
		_ = c.SetWriteDeadline(time.Now()) // a blocked Write would keep the lock
		c.writing.Lock()
		defer c.writing.Unlock()
		err = cmp.Or(c.reset, err)
	}
	return n, err
}

// jumpHost returns the shared connection to the end of r.
func (c *Client) jumpHost(ctx context.Context, r route) (*ssh.Client, error) {
	return c.jumps.get(ctx, c.tasks, r.key(), func(life context.Context) (*ssh.Client, error) {
		ctx, cancel := c.limit(life)
		defer cancel()
		conn, err := c.login(ctx, r)
		if err != nil {
			return nil, err
		}
		err = c.tasks.start(func() {
			defer context.AfterFunc(life, conn.drop)()
			_ = conn.Wait()
			c.jumps.forget(r.key())
			conn.drop()
		})
		if err != nil {
			conn.drop()
			return nil, err
		}
		return conn.Client, nil
	})
}

func (c *Client) dialThrough(ctx context.Context, via route, s *settings) (net.Conn, error) {
	name := via.last().target.Host
	jump, err := c.jumpHost(ctx, via)
	if err != nil {
		return nil, fmt.Errorf("jump host %s: %w", name, err)
	}
	channel, err := jump.DialContext(ctx, "tcp", s.address())
	var refusal *ssh.OpenChannelError
	switch {
	case errors.As(err, &refusal) && refusal.Reason == ssh.Prohibited:
		return nil, explain(err, "jump host %s does not allow forwarding to %s; check AllowTcpForwarding there", name, s.address())
	case errors.As(err, &refusal):
		return nil, explain(err, "jump host %s cannot connect to %s%s; check the name and that sshd is running", name, s.address(), aside(refusal.Message))
	case err != nil:
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		return nil, fmt.Errorf("connecting to %s through jump host %s: %w", s.address(), name, err)
	}

	// Closing a channel unblocks nothing until the jump host replies. With a pipe
	// in between, a login can end at once and leave that wait to the Client.
	near, far := net.Pipe()
	relay := func(dst, src net.Conn) error {
		return c.tasks.start(func() {
			defer context.AfterFunc(c.tasks.ctx, func() { _ = far.Close() })()
			_, _ = io.Copy(dst, src)
			_ = far.Close()
			_ = channel.Close()
		})
	}
	if errors.Join(relay(far, channel), relay(channel, far)) != nil {
		_ = near.Close() // the channel ends with the jump host's connection
		return nil, errClosed
	}
	return near, nil
}
