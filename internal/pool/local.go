package pool

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/pipes"
	"github.com/golaunch/golaunch/internal/proc"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/role"
)

// localKillWait is how long a local daemon may take to clean up and end, once
// its link has been closed.
const localKillWait = 10 * time.Second

// stderrWait is how long a dead daemon's stderr may stay open.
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

// A local is a daemon on the head's own host, as its child or grandchild.
type local struct {
	path, name          string
	link, lines, stderr *os.File // the daemon's ends

	child     *os.Process
	killAfter time.Duration // the closing of its link
	wait      func() error  // until nothing of it is left
}

// startLocal starts a daemon with no login. Hold, if not nil, is a socket that
// must stay open for as long as anything of the daemon is left, whatever becomes of us.
func (p *Pool) startLocal(setup *proto.Setup, stderr io.Writer, hold syscall.Conn) (io.ReadWriteCloser, error) {
	l, find := &local{name: os.Args[0]}, role.Self
	if !p.config.Self {
		l.name, find = "golaunch", p.shipper.Local
	}
	var ours, lines, said *os.File
	var errs [4]error
	if l.path, errs[0] = find(); errs[0] != nil {
		return nil, fmt.Errorf("cannot find a program to start as the daemon: %w", errs[0])
	}
	ours, l.link, errs[1] = pipes.SocketPair()
	lines, l.lines, errs[2] = os.Pipe()
	said, l.stderr, errs[3] = os.Pipe()
	err := cmp.Or(errs[:]...)
	if err == nil && hold == nil && p.config.Hooks.IsCommand && proc.CanMark() {
		err = l.startUnkept(proc.NewMark(setup.Pool, setup.Host, setup.Generation+1))
	} else if err == nil {
		err = l.startKeeper(hold)
	}
	closeFiles(l.lines)
	if err != nil {
		closeFiles(ours, lines, said, l.link, l.stderr)
		if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.EAGAIN) {
			err = fmt.Errorf("%w; check ulimit -n and -u", err)
		}
		return nil, fmt.Errorf("cannot start the daemon: %w", err)
	}

	var copying sync.WaitGroup
	copying.Go(func() {
		defer said.Close()
		_, _ = io.Copy(stderr, said) // it only explains a failure
	})
	ended := make(chan error, 1)
	go func() {
		err := l.wait()
		closeFiles(l.link, l.stderr)                         // only now, so that the end of the link means a clean host
		_ = said.SetReadDeadline(time.Now().Add(stderrWait)) // fails if all has been read
		copying.Wait()
		ended <- err
	}()
	return localConn{ours, lines, sync.OnceValue(func() error {
		_ = ours.Close() // to the daemon, the order to clean up and go
		return l.awaitEnd(ended)
	})}, nil
}

func (l *local) awaitEnd(ended <-chan error) error {
	// TERM and CONT are for a daemon that was stopped. KILL is for one that is stuck.
	defer time.AfterFunc(time.Second, func() { _, _ = l.child.Signal(syscall.SIGTERM), l.child.Signal(syscall.SIGCONT) }).Stop()
	defer time.AfterFunc(l.killAfter, func() { _ = l.child.Kill() }).Stop()
	select {
	case err := <-ended:
		return err
	case <-time.After(localKillWait + 2*stderrWait):
		return fmt.Errorf("process %d, or one that it started, has outlived SIGKILL; look for a hung device or file system", l.child.Pid)
	}
}

func (l *local) startKeeper(hold syscall.Conn) (err error) {
	l.killAfter, l.wait = localKillWait, func() error {
		state, err := l.child.Wait()
		if err == nil && !state.Success() {
			err = &exec.ExitError{ProcessState: state}
		}
		return err
	}
	start := func(more ...uintptr) {
		err = l.start([]string{role.Keeper, role.Local}, &syscall.SysProcAttr{}, append([]uintptr{l.lines.Fd()}, more...))
	}
	if hold == nil {
		start()
	} else if raw, rawErr := hold.SyscallConn(); rawErr != nil || raw.Control(func(fd uintptr) { start(fd) }) != nil {
		err = os.ErrClosed // the run is over
	}
	return err
}

// start starts the child, with more descriptors from 3 on. Package exec would first fork to
// probe the kernel, which is a twentieth of a short job; here that happens while the child starts.
func (l *local) start(args []string, sys *syscall.SysProcAttr, more []uintptr) error {
	sys.Setsid = true // so that it hears of Ctrl-C only from the head
	attr := &syscall.ProcAttr{Env: os.Environ(), Files: append([]uintptr{l.link.Fd(), l.link.Fd(), l.stderr.Fd()}, more...), Sys: sys}
	var pid int
	var err error
	proc.WithSlack(proc.DaemonSlack, func() { pid, err = syscall.ForkExec(l.path, append([]string{l.name}, args...), attr) })
	if err != nil {
		return &os.PathError{Op: "fork/exec", Path: l.path, Err: err}
	}
	l.child, _ = os.FindProcess(pid) // never fails on Unix
	return nil
}

// closeFiles allows for nil.
func closeFiles(files ...*os.File) {
	for _, f := range files {
		_ = f.Close() // nothing is buffered
	}
}
