package pool

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/pipes"
	"github.com/golaunch/golaunch/internal/role"
)

// localKillWait is how long a local daemon may take to clean up and end, once
// its link has been closed.
const localKillWait = 10 * time.Second

// stderrWait is how long a dead keeper's stderr may stay open.
const stderrWait = time.Second

// A localConn is the link to a daemon on the head's own host.
type localConn struct {
	*os.File
	lines *os.File
	close func() error
}

func (c localConn) Close() error { return c.close() }

// Lines returns the pipe in which the daemon puts floods of output. The caller closes it.
func (c localConn) Lines() *os.File { return c.lines }

// startLocal starts a daemon as a child, with no login.
func (p *Pool) startLocal(_ context.Context, arg string, stderr io.Writer) (io.ReadWriteCloser, error) {
	return p.startHolding(arg, stderr, nil)
}

// startHolding is like startLocal, with a socket that the keeper keeps open.
func (p *Pool) startHolding(arg string, stderr io.Writer, hold syscall.Conn) (io.ReadWriteCloser, error) {
	name, find := os.Args[0], role.Self
	if !p.config.Self {
		name, find = "golaunch", p.shipper.Local
	}
	path, err := find()
	if err != nil {
		return nil, fmt.Errorf("cannot find a program to start as the daemon: %w", err)
	}
	ours, theirs, err := pipes.SocketPair()
	if err != nil {
		return nil, fmt.Errorf("cannot start the daemon: %w", err)
	}
	defer theirs.Close()
	lines, theirLines, err := os.Pipe()
	if err != nil {
		_ = ours.Close()
		return nil, fmt.Errorf("cannot start the daemon: %w", err)
	}
	defer theirLines.Close()
	keeper, copied, err := startKeeper(path, []string{name, arg, role.Local}, theirs, theirLines, stderr, hold)
	if err != nil {
		_, _ = ours.Close(), lines.Close()
		return nil, fmt.Errorf("cannot start the daemon: %w", err)
	}
	return localConn{ours, lines, sync.OnceValue(func() error {
		_ = ours.Close() // to the daemon, the order to clean up and go
		// TERM wakes a daemon that was stopped. KILL is for one that is stuck.
		defer time.AfterFunc(time.Second, func() { _ = keeper.Signal(syscall.SIGTERM) }).Stop()
		defer time.AfterFunc(localKillWait, func() { _ = keeper.Kill() }).Stop()
		exited := make(chan error, 1)
		go func() {
			state, err := keeper.Wait()
			copied()
			if err == nil && !state.Success() {
				err = &exec.ExitError{ProcessState: state}
			}
			exited <- err
		}()
		select {
		case err := <-exited:
			return err
		case <-time.After(localKillWait + 2*stderrWait):
			return fmt.Errorf("process %d has outlived SIGKILL; look for a hung device or file system", keeper.Pid)
		}
	})}, nil
}

// startKeeper returns the process, and a function that waits a little for the
// rest of its stderr. Package exec would first fork to probe the kernel, which
// is a twentieth of a short job; here that happens while the keeper starts.
func startKeeper(path string, args []string, link, lines *os.File, stderr io.Writer, hold syscall.Conn) (keeper *os.Process, copied func(), err error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	defer w.Close()
	var pid int
	start := func(more ...uintptr) {
		pid, err = syscall.ForkExec(path, args, &syscall.ProcAttr{
			Env: os.Environ(), Files: append([]uintptr{link.Fd(), link.Fd(), w.Fd(), lines.Fd()}, more...),
			Sys: &syscall.SysProcAttr{Setsid: true}, // so that it hears of Ctrl-C only from the head
		})
	}
	if hold == nil {
		start()
	} else if raw, rawErr := hold.SyscallConn(); rawErr != nil || raw.Control(func(fd uintptr) { start(fd) }) != nil {
		err = os.ErrClosed // the run is over
	}
	if err != nil {
		_ = r.Close()
		return nil, nil, &os.PathError{Op: "fork/exec", Path: path, Err: err}
	}
	var copying sync.WaitGroup
	copying.Go(func() {
		defer r.Close()
		_, _ = io.Copy(stderr, r) // it only explains a failure
	})
	keeper, _ = os.FindProcess(pid) // never fails on Unix
	return keeper, func() {
		_ = r.SetReadDeadline(time.Now().Add(stderrWait)) // fails if all has been read
		copying.Wait()
	}, nil
}
