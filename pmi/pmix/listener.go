package pmix

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// maxWarnings keeps another user from filling the log.
const maxWarnings = 5

// A Listener accepts the connections of ranks on this host.
//
// Current clients speak only TCP, which any local user can reach, and their
// credential is a user ID that they state themselves. So the Listener asks the
// kernel who owns the other end. Where it cannot, it refuses.
type Listener struct {
	tcp     *net.TCPListener
	log     *slog.Logger
	refused atomic.Int64
}

// Listen listens on a free port of 127.0.0.1. It reports the first few refused
// connections to log, which may be nil.
func Listen(log *slog.Logger) (*Listener, error) {
	if log == nil {
		log = slog.New(slog.DiscardHandler)
	}
	// Package net picks the longest backlog that the system allows.
	config := net.ListenConfig{KeepAlive: -1}
	config.SetMultipathTCP(false)
	l, err := config.Listen(context.Background(), "tcp4", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("listening for PMIx clients: %w", err)
	}
	return &Listener{tcp: l.(*net.TCPListener), log: log}, nil
}

// Port returns the port that l listens on.
func (l *Listener) Port() int { return l.tcp.Addr().(*net.TCPAddr).Port }

// Close stops listening. Connections that have been accepted stay open.
func (l *Listener) Close() error { return l.tcp.Close() }

// Accept waits for a connection from a process of our own user. The caller owns
// the descriptor, which is non-blocking, close-on-exec and has TCP_NODELAY.
// After Close, the error matches [net.ErrClosed].
func (l *Listener) Accept() (fd int, err error) {
	for {
		conn, err := l.tcp.AcceptTCP() // sets TCP_NODELAY
		if err != nil {
			return -1, err
		}
		if err := checkOwner(conn); err != nil {
			l.refuse(conn, err)
			continue
		}
		return detach(conn)
	}
}

func checkOwner(conn *net.TCPConn) error {
	uid, err := owner(conn.RemoteAddr().(*net.TCPAddr), conn.LocalAddr().(*net.TCPAddr))
	if err != nil {
		return fmt.Errorf("cannot tell whose it is: %w", err)
	}
	if uid != os.Geteuid() {
		return fmt.Errorf("it belongs to user %d", uid)
	}
	return nil
}

func (l *Listener) refuse(conn *net.TCPConn, why error) {
	if l.refused.Add(1) <= maxWarnings {
		l.log.Warn("refused a PMIx connection", "reason", why)
	}
	// The write fits an empty buffer, and the peer is owed no more than a try.
	_, _ = conn.Write(statusBadCredential.refusal())
	_ = conn.Close()
}

// detach trades conn for a descriptor that the runtime's poller does not watch.
func detach(conn *net.TCPConn) (fd int, err error) {
	defer conn.Close()
	raw, err := conn.SyscallConn()
	if err != nil {
		return -1, err
	}
	var dupErr error
	err = raw.Control(func(old uintptr) { fd, dupErr = unix.FcntlInt(old, unix.F_DUPFD_CLOEXEC, 0) })
	if err := errors.Join(err, dupErr); err != nil {
		return -1, fmt.Errorf("accepting a PMIx client: %w", err)
	}
	return fd, nil
}
