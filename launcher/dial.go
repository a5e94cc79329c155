package launcher

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/golaunch/golaunch/internal/bootstrap"
	"github.com/golaunch/golaunch/internal/exception"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/role"
	"github.com/golaunch/golaunch/internal/sshlogin"
	"github.com/golaunch/golaunch/internal/tail"
	"github.com/golaunch/golaunch/wire"
)

// farewellWait is how long a daemon that has said everything may take to exit.
const farewellWait = 2 * time.Second

// A dialer starts daemons. Its methods may be called from any goroutine.
type dialer struct {
	transport  Transport // nil for ssh
	retryUntil time.Time
	log        *slog.Logger
	ssh        *sshlogin.Client
	shipper    *bootstrap.Shipper
	timeout    time.Duration

	dialing, linked context.Context
	cancel          func() // abandons logins in progress
	drop            func() // also closes the links
}

func newDialer(r *run) *dialer {
	d := &dialer{
		ssh:        sshlogin.New(sshlogin.Options{Logger: r.log, Timeout: r.timeout}),
		shipper:    bootstrap.New(r.job.Daemons, r.log),
		timeout:    r.timeout,
		log:        r.log,
		transport:  r.job.Transport,
		retryUntil: time.Now().Add(r.job.WaitForHosts),
	}
	d.linked, d.drop = context.WithCancel(context.Background())
	d.dialing, d.cancel = context.WithCancel(d.linked)
	return d
}

func (d *dialer) close() {
	d.drop()
	_ = d.ssh.Close() // every login has ended
}

// attend is the life of one host's daemon, as the head sees it.
func (r *run) attend(h *host) {
	stderr := tail.New(32 << 10)
	link, err := r.dialer.keepDialing(h, stderr)
	if err != nil {
		r.post(func() { r.disconnected(h, err) })
		return
	}
	defer context.AfterFunc(r.dialer.linked, func() { _ = link.Close() })()
	link.Watch(r.timeout)
	r.post(func() { r.connected(h, link) })

	var ended atomic.Bool
	var copiers sync.WaitGroup
	defer copiers.Wait()
	for i, stream := range []*wire.Stream{link.Stdout, link.Stderr} {
		copiers.Go(func() {
			if err := r.stdio.copyOutput(stream, i+1); err != nil {
				link.Fail(err)
				if ended.Load() { // too late for Receive to notice
					r.post(func() { r.lost(h, err) })
				}
			}
		})
	}
	for err == nil {
		var m proto.Message
		if m, err = proto.Receive(link); err == nil {
			r.post(func() { r.receive(m) })
		}
	}
	if errors.Is(err, io.EOF) {
		// The output was sent before that last message, so it has all arrived.
		ended.Store(true)
		link.End()
		select {
		case <-link.Done():
		case <-time.After(farewellWait):
		}
		err = nil
	}
	if closeErr := link.Close(); err != nil {
		err = explainLoss(err, closeErr, stderr)
		if !strings.Contains(err.Error(), "\n") {
			err = fmt.Errorf("%w; check the host and its network, or raise --host-timeout if it was only silent", err)
		}
	}
	r.post(func() { r.disconnected(h, err) })
}

// explainLoss adds what a login left behind to the error that ended it.
func explainLoss(err, closeErr error, stderr *tail.Buffer) error {
	lines := stderr.Lines(12)
	if e := exception.Find(stderr.String()); e.Type != "" {
		lines = append([]string{Exception(e).headline()}, firstLines(e.Stack, 12)...)
	}
	if len(lines) > 0 {
		text := strings.ReplaceAll(strings.Join(lines, "\n    "), "golaunch: ", "")
		return fmt.Errorf("%w; its last words were:\n    %s", err, text)
	}
	if closeErr != nil && !strings.Contains(err.Error(), closeErr.Error()) {
		return fmt.Errorf("%w (%w)", err, closeErr)
	}
	return err
}

// keepDialing retries a host that may still be coming up.
func (d *dialer) keepDialing(h *host, stderr *tail.Buffer) (*wire.Link, error) {
	for pause := 100 * time.Millisecond; ; pause = min(2*pause, 2*time.Second) {
		link, err := d.dial(h, stderr)
		// A wrong key stays wrong. Other transports do not say what failed.
		_, unreachable := errors.AsType[net.Error](err)
		unreachable = unreachable || errors.Is(err, io.EOF) || d.transport != nil
		if err == nil || h.local || !unreachable || time.Now().After(d.retryUntil) {
			return link, err
		}
		d.log.Debug("will try the host again", "host", h.Name, "error", err)
		select {
		case <-d.dialing.Done():
			return nil, err
		case <-time.After(pause):
			stderr.Reset()
		}
	}
}

// dial starts a host's daemon and connects to it.
func (d *dialer) dial(h *host, stderr *tail.Buffer) (*wire.Link, error) {
	conn, err := d.open(h, stderr)
	if err != nil {
		return nil, err
	}
	watched := &watchedConn{ReadWriteCloser: conn}
	stop := watched.watch(d.dialing, d.timeout)
	var link *wire.Link
	if !h.local {
		err = d.shipper.Boot(watched)
	}
	if err == nil {
		link, err = wire.Connect(conn)
	}
	if silent := stop(); silent && err != nil {
		err = fmt.Errorf("nothing happened for %v; look for a hung login, file system or shell start-up file", d.timeout)
	}
	if err != nil {
		return nil, explainLoss(fmt.Errorf("cannot start the daemon: %w", err), conn.Close(), stderr)
	}
	return link, nil
}

func (d *dialer) open(h *host, stderr io.Writer) (io.ReadWriteCloser, error) {
	if h.local {
		return startLocal(stderr)
	}
	script, err := d.shipper.Script(role.Keeper)
	if err != nil {
		return nil, err
	}
	if d.transport != nil {
		ctx, cancel := context.WithTimeout(d.dialing, d.timeout)
		defer cancel()
		return d.transport.Start(ctx, h.Host, script, stderr)
	}
	target := sshlogin.Target{Host: h.Name, User: h.User, Port: h.Port}
	return d.ssh.Start(d.dialing, target, bootstrap.LoginLine(script), stderr)
}

// A watchedConn tells a slow upload from one that has stalled.
type watchedConn struct {
	io.ReadWriteCloser
	moved atomic.Bool
}

func (c *watchedConn) Write(p []byte) (n int, err error) {
	for part := range slices.Chunk(p, 64<<10) {
		m, err := c.ReadWriteCloser.Write(part)
		if n += m; err != nil {
			return n, err
		}
		c.moved.Store(true)
	}
	return n, nil
}

// watch closes the connection when ctx ends, or when no write has made progress
// for timeout. It counts ticks, so time that this process was stopped is free.
// The function that it returns ends the watch.
func (c *watchedConn) watch(ctx context.Context, timeout time.Duration) (stop func() (silent bool)) {
	const ticks = 8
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
				if idle++; c.moved.Swap(false) {
					idle = 0
				}
			}
		}
		_ = c.Close() // dial asks for the result
		result <- idle == ticks
	}()
	return func() bool {
		close(stopped)
		return <-result
	}
}
