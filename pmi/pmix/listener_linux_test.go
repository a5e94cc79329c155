package pmix

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/testenv"
)

func listen(t *testing.T, log *slog.Logger) *Listener {
	t.Helper()
	l, err := Listen(log)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.Close() })
	return l
}

func connectTo(t *testing.T, l *Listener) *net.TCPConn {
	t.Helper()
	conn, err := net.DialTCP("tcp4", nil, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: l.Port()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

// acceptOnly checks that the next connection that l accepts is conn, and returns it.
func acceptOnly(t *testing.T, l *Listener, conn net.Conn) int {
	t.Helper()
	fd, err := l.Accept()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { unix.Close(fd) })
	peer, err := unix.Getpeername(fd)
	if err != nil || peer.(*unix.SockaddrInet4).Port != conn.LocalAddr().(*net.TCPAddr).Port {
		t.Fatalf("accepted %v (%v), want %v", peer, err, conn.LocalAddr())
	}
	return fd
}

func TestOwnUserIsAccepted(t *testing.T) {
	l := listen(t, nil)
	fd := acceptOnly(t, l, connectTo(t, l))
	if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err != nil || flags&unix.FD_CLOEXEC == 0 {
		t.Errorf("ranks would inherit the descriptor (%v)", err)
	}
	if on, err := unix.GetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY); err != nil || on == 0 {
		t.Errorf("replies would be delayed (%v)", err)
	}
}

func TestPeerThatHasLeftIsRefused(t *testing.T) {
	l := listen(t, nil)
	gone := connectTo(t, l)
	// Unlike Close, this takes effect even if a fork shares the descriptor.
	if err := gone.CloseWrite(); err != nil {
		t.Fatal(err)
	}
	acceptOnly(t, l, connectTo(t, l))
}

func TestAnotherUserIsRefused(t *testing.T) {
	if os.Geteuid() != 0 {
		testenv.Missing(t, "root's right to become another user")
	}
	var log bytes.Buffer
	l := listen(t, slog.New(slog.NewTextHandler(&log, nil)))
	accepted := make(chan error, 1)
	go func() {
		fd, err := l.Accept()
		if err == nil {
			unix.Close(fd)
			l.Close() // or the shell's next try would hang
		}
		accepted <- err
	}()

	const tries = maxWarnings + 2
	script := fmt.Sprintf("for ((i = 0; i < %d; i++)); do cat </dev/tcp/127.0.0.1/%d; done", tries, l.Port())
	cmd := exec.CommandContext(t.Context(), testenv.Program(t, "bash"), "-c", script)
	cmd.Dir = "/"
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	out, err := cmd.Output()
	l.Close()
	if err != nil {
		t.Errorf("the other user's shell: %v", err)
	}

	if err := <-accepted; !errors.Is(err, net.ErrClosed) {
		t.Fatalf("Accept returned %v, want it to wait until Close", err)
	}
	if want := strings.Repeat("\xff\xff\xff\xf4", tries); string(out) != want {
		t.Errorf("the other user read %x, want %x", out, want)
	}
	if n := strings.Count(log.String(), "user 65534"); n != maxWarnings {
		t.Errorf("got %d warnings, want %d:\n%s", n, maxWarnings, &log)
	}
}
