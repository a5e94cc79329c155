package sshlogin

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/golaunch/golaunch/internal/scheduler"
)

// A child is the standard input and output of a running [Program].
type child struct {
	name          string
	pid           int
	stdin, stdout *os.File

	ended   chan struct{} // closed when it is reaped, and outcome is set
	outcome error

	sawEnd atomic.Bool // a Read or Write failed before Close
	close  func() error
}

// startChild starts cmd in a session of its own. There it cannot prompt, and
// hears nothing of Ctrl-C and Ctrl-Z while the job still needs it.
func startChild(cmd *exec.Cmd) (*child, error) {
	theirIn, stdin, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirIn.Close()
	stdout, theirOut, err := os.Pipe()
	if err != nil {
		_ = stdin.Close()
		return nil, err
	}
	defer theirOut.Close()
	cmd.Stdin, cmd.Stdout = theirIn, theirOut
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.WaitDelay = linger / 2
	name := filepath.Base(cmd.Path)
	if name == "ssh" && scheduler.WarnsAll(os.Getenv) { // it would die of that, and its ranks lose the time that they were given
		cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", ignoreWarnings + `exec "$@"`, "sh", cmd.Path}, cmd.Args[1:]...)
	}
	if err := cmd.Start(); err != nil {
		_, _ = stdin.Close(), stdout.Close()
		return nil, err
	}

	c := &child{name: name, pid: cmd.Process.Pid, stdin: stdin, stdout: stdout, ended: make(chan struct{})}
	c.close = sync.OnceValue(c.shutDown)
	release := startGuard(c.pid)
	go func() {
		defer close(c.ended)
		err := cmd.Wait()
		_ = syscall.Kill(-c.pid, syscall.SIGKILL) // whatever a wrapper left behind
		release()
		if err != nil && !errors.Is(err, exec.ErrWaitDelay) {
			c.outcome = fmt.Errorf("%s ended with %w", c.name, err)
		}
	}()
	return c, nil
}

const ignoreWarnings = `trap '' USR1 USR2; `

// guardScript waits for the end of its input, and then ends a process group.
// The first pause lets the group finish by itself.
const guardScript = ignoreWarnings + `read -r line; for signal in TERM KILL; do sleep 1; kill -s $signal -- "-$1" || exit; done`

// startGuard has a process group ended if this process dies. Mostly the end of
// its input does that, but not to an ssh that waits on a dead network.
// A parent-death signal would miss the children of a wrapper.
func startGuard(group int) (release func()) {
	cmd := exec.Command("/bin/sh", "-c", guardScript, "golaunch-guard", strconv.Itoa(group))
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if _, err := cmd.StdinPipe(); err != nil || cmd.Start() != nil {
		return func() {} // no reason to refuse a job
	}
	return func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait() // closes the pipe
	}
}

func (c *child) Read(p []byte) (int, error) {
	n, err := c.stdout.Read(p)
	return n, c.failure(err)
}

func (c *child) Write(p []byte) (int, error) {
	n, err := c.stdin.Write(p)
	err = c.failure(err)
	if errors.Is(err, syscall.EPIPE) {
		err = explain(err, "%s has stopped reading", c.name)
	}
	return n, err
}

func (c *child) failure(err error) error {
	if errors.Is(err, os.ErrClosed) {
		return net.ErrClosed
	}
	if err != nil {
		c.sawEnd.Store(true)
	}
	return err
}

func (c *child) Close() error { return c.close() }

// CloseWrite ends the program's input, and leaves it time to act on that.
func (c *child) CloseWrite() error { return c.stdin.Close() }

// abandon is like Close, for a child that has nothing to finish.
func (c *child) abandon() {
	c.signal(syscall.SIGTERM)
	_ = c.Close()
}

// shutDown starts with the end of the input, which tells the far end to clean
// up. A signal is harsher: srun answers it by killing all that it started.
func (c *child) shutDown() error {
	sawEnd := c.sawEnd.Load()
	_, _ = c.stdin.Close(), c.stdout.Close()
	if wait(c.ended) {
		if sawEnd {
			return c.outcome
		}
		return nil
	}
	c.signal(syscall.SIGTERM)
	if !wait(c.ended) {
		c.signal(syscall.SIGKILL)
	}
	<-c.ended
	return nil
}

func (c *child) signal(sig syscall.Signal) {
	select {
	case <-c.ended: // the id may be another's by now
	default:
		_ = syscall.Kill(-c.pid, sig)
	}
}
