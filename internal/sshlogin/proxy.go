package sshlogin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"

	"github.com/golaunch/golaunch/internal/tail"
)

// A proxyConn is the standard input and output of a ProxyCommand.
type proxyConn struct {
	net.Conn
	stderr *tail.Buffer
	stop   func()
}

func startProxy(s *settings, a account) (net.Conn, error) {
	// The config may have put quotes around a token, so adding our own would be
	// wrong. A value that would need them is refused.
	var unsafe string
	command := expandTokens(s.proxyCommand, func(letter byte) (string, bool) {
		value, ok := s.token(letter, a)
		if !plain(value) {
			unsafe = value
		}
		return value, ok
	})
	if unsafe != "" {
		return nil, fmt.Errorf("%q cannot safely be put in the ssh config's ProxyCommand", unsafe)
	}

	near, far, err := socketPair()
	if err != nil {
		return nil, fmt.Errorf("starting the ProxyCommand: %w", err)
	}
	defer func() { _ = far.Close() }()
	p := &proxyConn{Conn: near, stderr: tail.New(1024)}
	ctx, cancel := context.WithCancel(context.Background())
	cmd := exec.CommandContext(ctx, cmp.Or(os.Getenv("SHELL"), "/bin/sh"), "-c", "exec "+command)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = far, far, p.stderr
	detach(cmd)
	if err := cmd.Start(); err != nil {
		cancel()
		_ = near.Close()
		return nil, fmt.Errorf("starting the ProxyCommand: %w", err)
	}
	p.stop = sync.OnceFunc(func() {
		_ = near.Close()
		cancel()
		_ = cmd.Wait() // hung up on, so its status says nothing
	})
	return p, nil
}

func (p *proxyConn) Close() error {
	p.stop()
	return nil
}

// wasDropped ends the command, and reports whether it is an ssh that its own server has hung up on, as under MaxStartups.
func (p *proxyConn) wasDropped() bool {
	p.stop()
	return strings.Contains(p.stderr.String(), "_exchange_identification")
}

// explain ends the command and adds its last output to a failed login's error.
// The command itself is not repeated, as it may hold a secret.
func (p *proxyConn) explain(err error) error {
	p.stop()
	said := aside(p.stderr.String())
	switch {
	case p.wasDropped():
		return explain(err, "the server of the ssh config's ProxyCommand has hung up on it%s; check its MaxStartups, or use ProxyJump, which needs one login", said)
	case errors.As(err, new(droppedError)):
		return explain(err, "the ssh config's ProxyCommand ended before the login began%s; try it by hand", said)
	case isTimeout(err):
		return explain(err, "the login through the ssh config's ProxyCommand timed out%s; try it by hand", said)
	}
	return err
}

// socketPair returns connected sockets: one for us, and a blocking one for a child.
func socketPair() (net.Conn, *os.File, error) {
	syscall.ForkLock.RLock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fds[0])
		syscall.CloseOnExec(fds[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, err
	}
	ours, theirs := os.NewFile(uintptr(fds[0]), "proxy"), os.NewFile(uintptr(fds[1]), "proxy")
	defer func() { _ = ours.Close() }()
	conn, err := net.FileConn(ours)
	if err != nil {
		_ = theirs.Close()
		return nil, nil, err
	}
	return conn, theirs, nil
}
