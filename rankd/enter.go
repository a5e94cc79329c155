package rankd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/output"
	"github.com/golaunch/golaunch/internal/proc"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/rankenv"
	"github.com/golaunch/golaunch/internal/remoteio"
	"github.com/golaunch/golaunch/wire"
)

const (
	// commandWait is how long an entered command may outlast ranks that have exited
	// by themselves. A profiler writes its results then, and SIGHUP would spoil them.
	commandWait = 2 * time.Second

	// hangUpGrace is how long it has from SIGHUP to SIGKILL.
	hangUpGrace = 2 * time.Second
)

var errRankRestarts = errors.New("the command was ended, since its rank is being restarted; enter the new process")

// A command runs beside a rank, for as long as its client and the rank's attempt.
// It leads a session, by which its processes are told from the rank's.
type command struct {
	d      *daemon
	client *remoteio.Host
	rank   *rank
	app    proto.App
	env    []string

	// wanted ends when its rank is told to. A debugger would keep that from the rank.
	wanted context.Context
	end    context.CancelCauseFunc

	stdin          *os.File  // a pipe, or else
	terminal       *pty      // stands for that and for stdout
	stdout, stderr *rankPipe // the second is nil if it is the terminal too

	// These are under daemon.mu.
	pid    int                     // 0 until it is known
	early  earlyExits              // until then
	status chan syscall.WaitStatus // holds one
	exited bool
}

// serveCommand is the service that runs one.
func (d *daemon) serveCommand(linked context.Context, conn *wire.Conn) error {
	client, err := remoteio.Accept(conn)
	if err != nil {
		return err
	}
	c := d.newCommand(client)
	if c == nil {
		client.Ended(remoteio.Exit{Code: proto.CodeLauncher, Err: "the rank has just ended, or is being restarted"})
		return nil
	}
	defer d.streams.Done()
	exit := c.run(linked)
	c.end(nil)
	d.locked(func() { delete(d.commands, c) })
	if exit.Err != "" {
		exit.Err = fmt.Sprintf("on %s, %s", d.Name, exit.Err)
	}
	client.Ended(exit)
	<-conn.PeerClosed() // until then, output may lie in the head, which exits with the job
	return nil
}

// newCommand returns nil unless the client's rank runs here.
func (d *daemon) newCommand(client *remoteio.Host) *command {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, s := range d.sessions {
		r := s.attempt.rank(proto.Proc{Rank: client.Rank})
		if r == nil || r.state != rankRunning || r.restarting != restartNone {
			continue
		}
		c := &command{
			d: d, client: client, rank: r,
			app: proto.App{Dir: r.app().Dir}, env: rankenv.Beside(r.environment(), r.pid),
			early: make(earlyExits), status: make(chan syscall.WaitStatus, 1),
		}
		c.wanted, c.end = context.WithCancelCause(s.attempt.tracing)
		for _, arg := range client.Args {
			c.app.Args = append(c.app.Args, string(arg))
		}
		if len(c.app.Args) == 0 { // the rank's SHELL is the head's, which this host may lack
			c.app.Args = []string{cmp.Or(os.Getenv("SHELL"), "/bin/sh")}
		}
		d.commands[c] = true
		d.streams.Add(1)
		return c
	}
	return nil
}

// endCommands ends those beside a rank that is to get another process.
func (r *rank) endCommands() {
	for c := range r.job.attempt.d.commands {
		if c.rank == r {
			c.end(errRankRestarts)
		}
	}
}

// reaped takes the status of any child.
func (c *command) reaped(pid int, status syscall.WaitStatus) {
	if c.pid == 0 {
		c.early[pid] = status
	} else if pid == c.pid && !c.exited {
		c.exit(status)
	}
}

func (c *command) exit(status syscall.WaitStatus) {
	c.exited = true
	c.status <- status
}

// awaitCommands gives them time to exit, unless it is the default shell. The caller does not hold daemon.mu.
func (d *daemon) awaitCommands() {
	for deadline := time.Now().Add(commandWait); d.linked.Err() == nil && time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		var running bool
		d.locked(func() {
			for c := range d.commands {
				isShell := len(c.client.Args) == 0
				running = running || !c.exited && !isShell && c.wanted.Err() == nil
			}
		})
		if !running {
			return
		}
	}
}

// run returns when nothing of the command is left, and its output has been sent.
func (c *command) run(linked context.Context) (exit remoteio.Exit) {
	ctx, cancel := context.WithCancel(c.wanted)
	defer cancel()
	defer context.AfterFunc(linked, cancel)()
	var copies sync.WaitGroup
	defer c.closeStdio()
	if problem := c.start(ctx); problem.Code != 0 {
		return remoteio.Exit{Code: problem.Code, Err: problem.Text}
	}
	c.client.Started()
	go func() { _ = c.client.Serve(c); cancel() }() // ends with the stream
	pipes := []*rankPipe{c.stdout}
	copies.Go(func() { c.stdout.copyTo(c.client.Stdout) })
	if c.stderr != nil {
		pipes = append(pipes, c.stderr)
		copies.Go(func() { c.stderr.copyTo(c.client.Stderr) })
	}

	if status, ok := c.wait(ctx); ok {
		if exit.Code = status.ExitStatus(); status.Signaled() {
			exit.Code = 128 + int(status.Signal())
		}
		c.terminal.release()
		awaitPipes(ctx, pipes...)
	} else {
		exit = remoteio.Exit{Code: proto.CodeLauncher, Err: "the command was ended, since the job's ranks are being stopped or have ended"}
		if cause := context.Cause(ctx); errors.Is(cause, errRankRestarts) {
			exit.Err = cause.Error()
		}
	}
	if err := proc.EndSession(c.pid, hangUpGrace); err != nil {
		c.d.log.Warn("could not clean up after an entered command", "error", err)
	}
	for _, p := range pipes {
		p.cutOff()
	}
	copies.Wait()
	return exit
}

// wait reports false if ctx ends while the command runs.
func (c *command) wait(ctx context.Context) (syscall.WaitStatus, bool) {
	select {
	case status := <-c.status:
		return status, true
	case <-ctx.Done():
	}
	if len(c.status) > 0 { // its exit may be why
		return <-c.status, true
	}
	return 0, false
}

func (c *command) start(ctx context.Context) proto.PrepareError {
	d := c.d
	type result struct {
		path    string
		problem proto.PrepareError
	}
	found, ok := resultWithin(d.Timeout, func() (r result) {
		r.path, r.problem = locate(c.app, c.env, pathOrigin{name: "the rank's PATH"})
		return r
	})
	if !ok {
		return hung("the command could not be looked for", d.Timeout)
	} else if found.problem.Code != 0 {
		return found.problem
	}

	attr := &syscall.ProcAttr{Dir: c.app.Dir, Env: c.env, Sys: sessionAttr()}
	theirs, err := c.openStdio(attr)
	defer closeAll(theirs...)
	if err != nil {
		return prepareError(proto.CodeLauncher, "cannot create the command's input and output: %v; check ulimit -n there, and /dev/pts", err)
	}
	ctx, cancel := context.WithTimeout(ctx, d.Timeout)
	defer cancel()
	var pid int
	d.limits.Starting(filesPerStart, func() {
		proc.WithStarters(1, func() { pid, err = proc.Start(ctx, found.path, c.app.Args, attr) })
	})
	if errors.Is(err, context.Canceled) {
		return prepareError(proto.CodeLauncher, "the job's ranks are being stopped")
	} else if err != nil {
		return explainStart(err, found.path, d.Timeout)
	}
	d.locked(func() {
		if status, ended := c.early.take(pid); ended {
			c.exit(status)
		}
		c.pid, c.early = pid, nil
	})
	return proto.PrepareError{}
}

// openStdio fills in attr, and returns the descriptors to close once the command has them.
func (c *command) openStdio(attr *syscall.ProcAttr) (theirs []int, err error) {
	attr.Files = make([]uintptr, 3)
	piped := []int{0, 1, 2}
	if t := c.client.Terminal; t != nil {
		if c.terminal, err = openPty(t.Size, t.Erase); err != nil {
			return nil, err
		}
		c.terminal.control(attr, t.Type)
		if c.stdout, piped = c.terminal.output, piped[2:]; t.Stderr {
			piped = nil
		}
	}
	for _, fd := range piped {
		ours, their, err := pipe()
		if err != nil {
			return theirs, err
		}
		switch fd {
		case 0:
			ours, their = their, ours
			c.stdin = pollable(ours)
		case 1:
			c.stdout = newRankPipe(ours, output.Origin{})
		case 2:
			c.stderr = newRankPipe(ours, output.Origin{})
		}
		theirs, attr.Files[fd] = append(theirs, their), uintptr(their)
	}
	return theirs, nil
}

func (c *command) closeStdio() {
	c.CloseInput()
	c.terminal.close()
	for _, p := range []*rankPipe{c.stdout, c.stderr} {
		if p != nil {
			_ = p.file.Close() // the second time, if the command has started
		}
	}
}

func (c *command) Write(p []byte) (int, error) {
	if c.terminal != nil {
		return c.terminal.input.Write(p)
	}
	return c.stdin.Write(p)
}

func (c *command) CloseInput() { _ = c.stdin.Close() } // which may be nil, or closed

func (c *command) Resize(size remoteio.Size) { c.terminal.resize(size) }
