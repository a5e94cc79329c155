package launcher

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/role"
)

// A localConn is the link to a daemon on the head's own host.
type localConn struct {
	*os.File
	close func() error
}

func (c localConn) Close() error { return c.close() }

// startLocal starts a daemon as a child, with no login.
func (d *dialer) startLocal(_ context.Context, arg string, stderr io.Writer) (io.ReadWriteCloser, error) {
	name, find := os.Args[0], role.Self
	if !initialized.Load() {
		name, find = "golaunch", d.shipper.Local
	}
	path, err := find()
	if err != nil {
		return nil, fmt.Errorf("cannot find a program to start as the daemon: %w", err)
	}
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, fmt.Errorf("cannot start the daemon: %w", err)
	}
	defer theirs.Close()
	cmd := &exec.Cmd{
		Path: path, Args: []string{name, arg},
		Stdin: theirs, Stdout: theirs, Stderr: stderr,
		// In a session of its own, it hears of Ctrl-C only from the head.
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
		WaitDelay:   time.Second,
	}
	if err := cmd.Start(); err != nil {
		_ = ours.Close()
		return nil, fmt.Errorf("cannot start the daemon: %w", err)
	}
	return localConn{ours, sync.OnceValue(func() error {
		_ = ours.Close() // to the daemon, the order to clean up and go
		// TERM wakes a daemon that was stopped. KILL is for one that is stuck.
		defer time.AfterFunc(time.Second, func() { _ = cmd.Process.Signal(syscall.SIGTERM) }).Stop()
		defer time.AfterFunc(2*killWait, func() { _ = cmd.Process.Kill() }).Stop()
		return cmd.Wait()
	})}, nil
}

// socketPair returns connected sockets, the first of which Close can interrupt.
func socketPair() (ours, theirs *os.File, err error) {
	// The lock keeps a child that another goroutine starts from inheriting them.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, err
	}
	syscall.CloseOnExec(fds[0])
	syscall.CloseOnExec(fds[1])
	_ = syscall.SetNonblock(fds[0], true) // fails only on a closed descriptor
	return os.NewFile(uintptr(fds[0]), "link"), os.NewFile(uintptr(fds[1]), "link"), nil
}
