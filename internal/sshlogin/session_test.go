package sshlogin

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

func TestBytesPassBothWaysWhileStderrFloods(t *testing.T) {
	newLab(t)
	var stderr bytes.Buffer
	data := bytes.Repeat([]byte("\x00\xff\r\n"), 1<<20)
	command := fmt.Sprintf("sh -c 'head -c 3000000 /dev/zero >&2; head -c %d'", len(data))
	conn, err := newClient(t).Start(t.Context(), Target{Host: "node"}, command, &stderr)
	must(t, err)
	go func() { _, _ = conn.Write(data) }()
	got, err := io.ReadAll(conn)
	must(t, errors.Join(err, conn.Close()))
	if !bytes.Equal(got, data) || stderr.Len() != 3000000 {
		t.Errorf("got %d bytes of output and %d of stderr", len(got), stderr.Len())
	}
}

func TestCloseSaysHowTheCommandEnded(t *testing.T) {
	newLab(t)
	c := newClient(t)
	for command, want := range map[string]string{"exit 3": "exit status 3", "kill -KILL $$": "SIGKILL"} {
		var stderr bytes.Buffer
		conn, err := c.Start(t.Context(), Target{Host: "node"}, "exec sh -c 'echo last words >&2; "+command+"'", &stderr)
		must(t, err)
		_, err = io.ReadAll(conn)
		must(t, err)
		wantError(t, conn.Close(), want)
		wantError(t, conn.Close(), want)
		if stderr.String() != "last words\n" {
			t.Errorf("stderr is %q", &stderr)
		}
	}
}

func TestBrokenConnectionIsNotEOF(t *testing.T) {
	cable := newLab(t).newCable()
	conn, err := newClient(t).Start(t.Context(), Target{Host: "node", Port: cable.port}, "cat", nil)
	must(t, err)
	close(cable.reset)
	if _, err := io.ReadAll(conn); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("Read gave %v", err)
	}
	wantError(t, conn.Close(), "connection reset")
}

func TestCloseUnblocksEverythingWhenThePeerIsSilent(t *testing.T) {
	for _, way := range []string{"direct", "jump", "proxy"} {
		t.Run(way, func(t *testing.T) {
			l := newLab(t)
			cable := l.newCable()
			l.configure(fmt.Sprintf("Host direct\nPort %d\nHost jump\nProxyJump direct\nHost proxy\nProxyCommand %s\n",
				cable.port, l.relayCommand("direct")))
			c := newClient(t)
			conn, err := c.Start(t.Context(), Target{Host: way}, "cat", nil)
			must(t, err)
			cable.silent.Store(true)

			var wg sync.WaitGroup
			for _, use := range []func([]byte) (int, error){conn.Read, conn.Write} {
				wg.Go(func() {
					if _, err := use(make([]byte, 8<<20)); !errors.Is(err, net.ErrClosed) {
						t.Errorf("got %v; want net.ErrClosed", err)
					}
				})
			}
			time.Sleep(50 * time.Millisecond) // so that they are likely to be blocked
			for range 2 {
				wg.Go(func() {
					if err := conn.Close(); err != nil {
						t.Error(err)
					}
				})
			}
			wg.Wait()
			must(t, c.Close())
			noGoroutinesLeft(t)
		})
	}
}

func noGoroutinesLeft(t *testing.T) {
	t.Helper()
	eventually(t, "the goroutines end", func() bool {
		stacks := make([]byte, 1<<20)
		stacks = stacks[:runtime.Stack(stacks, true)]
		return !bytes.Contains(stacks, []byte("x/crypto/ssh")) && !bytes.Contains(stacks, []byte("sshlogin.(*Client)"))
	})
}

func TestContextGovernsOnlyTheStart(t *testing.T) {
	newLab(t)
	ctx, cancel := context.WithCancel(t.Context())
	conn, err := newClient(t).Start(ctx, Target{Host: "node"}, "head -n 1", nil)
	cancel()
	must(t, err)
	_, err = io.WriteString(conn, "still here\n")
	must(t, err)
	if got, err := io.ReadAll(conn); string(got) != "still here\n" {
		t.Errorf("read %q, %v", got, err)
	}
	must(t, conn.Close())
}

func TestSilentServerEndsByTimeoutCancelOrClose(t *testing.T) {
	newHome(t)
	t.Setenv("PATH", "") // no ssh program, so the short timeout is all the server's
	connected := make(chan struct{}, 3)
	target := Target{Host: "127.0.0.1", Port: serve(t, func(conn *net.TCPConn) {
		connected <- struct{}{}
		_, _ = io.Copy(io.Discard, conn)
	})}

	ctx, cancel := context.WithCancel(t.Context())
	c := newClient(t)
	go func() { <-connected; cancel(); <-connected; _ = c.Close() }()
	if _, err := c.Start(ctx, target, "true", nil); !errors.Is(err, context.Canceled) {
		t.Errorf("cancelled: got %v", err)
	}
	wantError(t, echo(t, c, target), "closed")

	c = New(Options{Timeout: 100 * time.Millisecond})
	err := echo(t, c, target)
	wantError(t, err, "timed out")
	if !errors.Is(err, context.DeadlineExceeded) {
		t.Error("the timeout is not a DeadlineExceeded")
	}
	must(t, c.Close())
	noGoroutinesLeft(t)
}

func TestRefusedConnectionIsExplained(t *testing.T) {
	l := newLab(t)
	// The local end of a connection is a port that is ours and does not listen.
	conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", l.port))
	must(t, err)
	defer func() { _ = conn.Close() }()
	closed := Target{Host: "node", Port: conn.LocalAddr().(*net.TCPAddr).Port}
	err = echo(t, newClient(t), closed)
	wantError(t, err, "refused", "sshd")
	if !errors.Is(err, syscall.ECONNREFUSED) {
		t.Error("the cause is not wrapped")
	}
	l.configure("Host node\nProxyJump gate")
	wantError(t, echo(t, newClient(t), closed), "jump host gate cannot connect", "refused")
}

func TestEarlyResetsAreRetried(t *testing.T) {
	l := newLab(t)
	l.dropNext.Store(3)
	l.works()
}

func TestHostsShareOneConnectionToEachJumpHost(t *testing.T) {
	l := newLab(t)
	l.configure(fmt.Sprintf("Host node*\nProxyJump second,third:%d\nHost second\nProxyJump first", l.port))
	c := newClient(t)
	var wg sync.WaitGroup
	for i := range 4 {
		wg.Go(func() {
			if err := echo(t, c, Target{Host: fmt.Sprint("node", i)}); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	if n := l.accepted.Load(); n != 3+4 {
		t.Errorf("%d connections for 3 jump hosts and 4 hosts", n)
	}
	must(t, c.Close())
	noGoroutinesLeft(t)
}

func TestJumpHostsInALoopFail(t *testing.T) {
	l := newLab(t)
	l.configure("Host node\nProxyJump a\nHost a\nProxyJump b:2\nHost b\nProxyJump a:1")
	l.fails("loop")
}

// relayCommand is a ProxyCommand that runs the ssh program on the lab's files.
func (l *lab) relayCommand(via string) string {
	return strings.Join([]string{
		"ssh -F", l.path("config"), "-i", l.path("id_ed25519"), "-o UserKnownHostsFile=" + l.path("known_hosts"),
		"-o UpdateHostKeys=no -W %h:%p", via,
	}, " ")
}

func TestProxyCommand(t *testing.T) {
	l := newLab(t)
	l.configure("Host node\nProxyCommand " + l.relayCommand("gate"))
	l.works()

	l.configure("Host node\nProxyCommand sh -c 'echo no way to %n >&2'")
	l.fails("ProxyCommand", "no way to node")

	first := t.TempDir() + "/first"
	l.write("gate", "mkdir "+first+" 2>/dev/null && echo kex_exchange_identification: reset >&2 && exit\nexec \"$@\"\n")
	l.configure("Host node\nProxyCommand sh " + l.path("gate") + " " + l.relayCommand("gate"))
	l.works()

	l.configure("Host node\nProxyCommand echo %r")
	wantError(t, echo(t, newClient(t), Target{Host: "node", User: "a b"}), "cannot safely")
}
