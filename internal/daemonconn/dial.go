// Package daemonconn is a parent's side of one daemon: starting it, listening to
// it, finding it again when the connection drops, and saying why it was lost.
//
// The parent is the head or, in a large job, another daemon.
package daemonconn

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/golaunch/golaunch/internal/bootstrap"
	"github.com/golaunch/golaunch/internal/exception"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/role"
	"github.com/golaunch/golaunch/internal/setting"
	"github.com/golaunch/golaunch/internal/tail"
	"github.com/golaunch/golaunch/wire"
)

// A Daemon is a daemon that is to be started.
type Daemon struct {
	Setup *proto.Setup
	Log   *slog.Logger

	// Open runs a command on the daemon's host, and returns its standard input
	// and output. The command is the Shipper's script, or with no Shipper the
	// argument to start this program with.
	Open    func(ctx context.Context, command string, stderr io.Writer) (io.ReadWriteCloser, error)
	Shipper *bootstrap.Shipper

	// Lent says that the daemon is a pool's, which waits for its end and explains its loss.
	Lent bool

	finisher finisher // nil unless the connection is one
	stderr   *tail.Buffer
	lines    *os.File // nil unless the connection has a Lines method

	firstLogin time.Duration // how long it took
}

// A finisher is a connection that may be closed as soon as its daemon has said
// all. It is told of that first.
type finisher interface{ Finished() }

// Dial starts the daemon and sets it up. The context governs only that.
func (d *Daemon) Dial(ctx context.Context) (*wire.Link, error) {
	if d.Setup.Timeout < ticks {
		return nil, fmt.Errorf("cannot start the daemon: %v is too short for %v", d.Setup.Timeout, setting.HostTimeout)
	}
	setup, err := proto.Encode(proto.Header{}, d.Setup)
	if err != nil {
		return nil, err
	}
	d.stderr = tail.New(32 << 10)
	var link *wire.Link
	began := time.Now()
	err = d.start(ctx, role.Keeper, d.stderr, func(conn io.ReadWriteCloser) (err error) {
		if c, ok := conn.(interface{ Lines() *os.File }); ok {
			d.lines = c.Lines()
		}
		d.finisher, _ = conn.(finisher)
		if d.Setup.Reconnect > 0 {
			link, err = wire.ConnectResumable(conn)
		} else {
			link, err = wire.Connect(conn)
		}
		return err
	})
	d.firstLogin = time.Since(began)
	if err != nil {
		d.closeLines()
		return nil, err
	}
	link.Watch(d.Setup.Timeout + d.Setup.Patience)
	link.SetReconnect(d.Setup.Reconnect)
	link.Stdin.Compress = d.Setup.Remote
	link.Send(setup)
	return link, nil
}

// Discard closes a link from Dial that is not to be served.
func (d *Daemon) Discard(link *wire.Link) {
	_ = link.Close() // nobody is waiting for the daemon
	d.closeLines()
}

func (d *Daemon) closeLines() {
	if d.lines != nil {
		_ = d.lines.Close() // it is only read
	}
}

// start runs this program on the host in a role, and lets greet take over the connection.
func (d *Daemon) start(ctx context.Context, as string, stderr *tail.Buffer, greet func(io.ReadWriteCloser) error) error {
	if d.Shipper == nil {
		_, err := d.run(ctx, as, stderr, greet)
		return err
	}
	scripts := []func(...string) (string, error){d.Shipper.Script, d.Shipper.CheckingScript}
	if as == role.Attach { // the daemon runs this copy, and may well refuse
		scripts = scripts[:1]
	} else if d.Setup.Generation > 0 { // the last daemon may have died of a damaged copy
		scripts = scripts[1:]
	}
	for i := 0; ; i++ {
		command, err := scripts[i](as)
		if err != nil {
			return err
		}
		crashed, err := d.run(ctx, command, stderr, greet)
		if !crashed || i == len(scripts)-1 {
			return err
		}
		d.Log.Debug("will check the host's copy of the daemon", "host", d.Setup.Name, "error", err)
		stderr.Reset()
	}
}

// run is one try of start. Crashed says that the program was executed, and ended
// or spoke nonsense in place of its greeting.
func (d *Daemon) run(ctx context.Context, command string, stderr *tail.Buffer, greet func(io.ReadWriteCloser) error) (crashed bool, err error) {
	conn, err := d.Open(ctx, command, stderr)
	if err != nil {
		return false, err
	}
	watched := &watchedConn{ReadWriteCloser: conn, maxWrite: maxWrite(d.Setup.Timeout)}
	stop := watched.watch(ctx, d.Setup.Timeout)
	var failureHint func() string
	if d.Shipper != nil {
		failureHint, err = d.Shipper.Boot(watched)
	}
	if err == nil {
		err = greet(conn)
		crashed = err != nil && ctx.Err() == nil
		if crashed && failureHint != nil {
			if why := failureHint(); why != "" {
				err = fmt.Errorf("%w; %s", err, why)
			}
		}
	}
	if silent := stop(); silent && err != nil {
		crashed, err = false, fmt.Errorf("nothing happened for %v; look for a hung login, file system or shell start-up file", d.Setup.Timeout)
	}
	if err != nil {
		return crashed, explain(fmt.Errorf("cannot start the daemon: %w", err), conn.Close(), stderr)
	}
	return false, nil
}

// explain adds what a login left behind to the error that ended it.
func explain(err, closeErr error, stderr *tail.Buffer) error {
	const maxLines = 12
	lines := stderr.Lines(maxLines)
	e := exception.Find(stderr.String())
	if e.Type != "" { // its end would hide its start
		lines = tail.Lines(e.Type+": "+e.Message+"\n"+e.Stack, len(e.Message)+len(e.Stack)+1)
		lines = lines[:min(len(lines), maxLines)]
	}
	if closeErr != nil && !errors.Is(err, closeErr) {
		err = fmt.Errorf("%w (%w)", err, closeErr)
	}
	if e.Message == "out of memory" || strings.HasPrefix(e.Message, "failed to reserve") {
		err = fmt.Errorf("%w; free some memory there, and check that ulimit -v allows the daemon 1.4 GB of address space", err)
	}
	if len(lines) > 0 {
		text := strings.ReplaceAll(strings.Join(lines, "\n    "), "golaunch: ", "")
		err = fmt.Errorf("%w; its last output was:\n    %s", err, text)
	}
	return err
}

// ticks is how often a start is looked at within its timeout.
const ticks = 8

// A watchedConn tells a slow upload from one that has stalled.
type watchedConn struct {
	io.ReadWriteCloser
	maxWrite             int
	wrote, moved, paused atomic.Bool
}

// Pause keeps the watch from counting, while the delay is this end's.
func (c *watchedConn) Pause() (resume func()) {
	c.paused.Store(true)
	return func() { c.paused.Store(false) }
}

// maxWrite returns how much to write at once. SSH makes a packet of each write,
// and the host sees only whole packets. Small ones cost time, so a packet is
// what the slowest of links carries within the timeout.
func maxWrite(timeout time.Duration) int {
	const slowest = 1 << 10 // bytes a second
	return int(min(max(timeout.Seconds()*slowest, 8<<10), 32<<10))
}

// Read counts the host's reports of what it has received. Output before the
// first write is a start-up file's, which could go on for ever.
func (c *watchedConn) Read(p []byte) (int, error) {
	n, err := c.ReadWriteCloser.Read(p)
	if n > 0 && c.wrote.Load() {
		c.moved.Store(true)
	}
	return n, err
}

func (c *watchedConn) Write(p []byte) (n int, err error) {
	c.wrote.Store(true)
	for part := range slices.Chunk(p, c.maxWrite) {
		m, err := c.ReadWriteCloser.Write(part)
		n += m
		if err != nil {
			return n, err
		}
		c.moved.Store(true)
	}
	return n, nil
}

// watch closes the connection when ctx ends, or when no byte has moved
// for timeout. It counts ticks, so time that this process was stopped is free.
// The function that it returns ends the watch.
func (c *watchedConn) watch(ctx context.Context, timeout time.Duration) (stop func() (silent bool)) {
	stopped, result := make(chan struct{}), make(chan bool, 1)
	go func() {
		ticker := time.NewTicker(timeout / ticks)
		defer ticker.Stop()
		idle := 0
		for idle < ticks && ctx.Err() == nil {
			select {
			case <-stopped:
				result <- false
				return
			case <-ctx.Done():
			case <-ticker.C:
				idle++
				if c.moved.Swap(false) || c.paused.Load() {
					idle = 0
				}
			}
		}
		_ = c.Close() // start asks for the result
		result <- idle == ticks
	}()
	return func() bool {
		close(stopped)
		return <-result
	}
}
