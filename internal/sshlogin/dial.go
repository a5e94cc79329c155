package sshlogin

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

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
	pauses := backoff.New(time.Second, time.Second)
	for try := 1; ; try++ {
		conn, err := c.dialTCP(ctx, r)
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
