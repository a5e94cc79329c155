package sshlogin

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/golaunch/golaunch/internal/testenv"
)

// A stallingGate leads to the lab's server. Only its first connection can fail.
type stallingGate struct {
	stall       sync.Mutex // while it is held, nothing from the server gets through
	connections atomic.Int32
	firstClosed atomic.Bool
}

// newStallingGate makes one the way to the host named gate.
func (l *lab) newStallingGate(config string) *stallingGate {
	g := new(stallingGate)
	port := serve(l.t, func(near *net.TCPConn) {
		first := g.connections.Add(1) == 1
		far, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", l.port))
		if err != nil {
			l.t.Error(err)
			return
		}
		defer far.Close()
		go func() {
			buf := make([]byte, 32<<10)
			for n, err := far.Read(buf); err == nil; n, err = far.Read(buf) {
				if first {
					g.stall.Lock()
					g.stall.Unlock() //nolint:staticcheck // it only waits
				}
				_, _ = near.Write(buf[:n])
			}
		}()
		_, _ = io.Copy(far, near)
		if first {
			g.firstClosed.Store(true)
		}
	})
	l.write("global", fmt.Sprintf("[127.0.0.1]:%d %s", port, l.hostKey.line()))
	l.configure(fmt.Sprintf("%s\nHost gate\nPort %d", config, port))
	return g
}

// stillEchoes checks a connection to cat.
func stillEchoes(t *testing.T, conn io.ReadWriter) {
	t.Helper()
	_, err := io.WriteString(conn, "here\n")
	must(t, err)
	_, err = bufio.NewReader(conn).ReadString('\n')
	must(t, err)
}

func TestSilentJumpConnectionIsReplacedAndLastsAsLongAsItsUsers(t *testing.T) {
	testenv.Long(t, "timeouts")
	l := newLab(t)
	gate := l.newStallingGate("Host node\nProxyJump gate,second")
	c := newClient(t)
	c.maxAge = 0
	early, err := c.Start(t.Context(), Target{Host: "node"}, "cat", nil)
	must(t, err)

	gate.stall.Lock()
	err = echo(t, c, Target{Host: "node"})
	gate.stall.Unlock()
	must(t, err)

	stillEchoes(t, early)
	must(t, early.Close())
	eventually(t, "the old connection is closed", gate.firstClosed.Load)
	must(t, c.Close())
	noGoroutinesLeft(t)
}

func TestJumpConnectionThatCannotBeReplacedIsUsedWhenItRecovers(t *testing.T) {
	testenv.Long(t, "a timeout")
	l := newLab(t)
	gate := l.newStallingGate("Host node\nProxyJump gate")
	logIn := lateLogins(t)
	must(t, logIn())

	l.write("global", "")
	gate.stall.Lock()
	err := logIn()
	gate.stall.Unlock()
	wantError(t, err, "jump host gate", "is unknown")
	must(t, logIn())
}

func TestSilentHostDoesNotCutOthersBehindItsJumpHost(t *testing.T) {
	testenv.Long(t, "a timeout")
	l := newLab(t)
	gate := l.newStallingGate("Host node\nProxyJump gate")
	c := newClient(t)
	c.maxAge = 0
	healthy, err := c.Start(t.Context(), Target{Host: "node"}, "cat", nil)
	must(t, err)
	defer healthy.Close()

	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	silent := serve(t, func(conn *net.TCPConn) { _, _ = io.Copy(io.Discard, conn) })
	if _, err := c.Start(ctx, Target{Host: "node", Port: silent}, "true", nil); err == nil {
		t.Fatal("logged in to a silent host")
	}
	must(t, echo(t, c, Target{Host: "node"}))
	stillEchoes(t, healthy)
	if gate.firstClosed.Load() {
		t.Error("the connection to the jump host was closed")
	}
}
