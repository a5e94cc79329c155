package daemonconn

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/golaunch/golaunch/internal/backoff"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/role"
	"github.com/golaunch/golaunch/internal/tail"
	"github.com/golaunch/golaunch/wire"
)

// To find a daemon again, its parent logs in and starts this program in the
// role Attach. The parent answers AttachHello with a line that holds the
// daemon's address and the run's secret, and hears one of the other two.
const (
	AttachHello = "golaunch-attach\n"
	AttachFound = "found\n"
	AttachGone  = "gone\n"
)

// Address names the socket on which a daemon waits for new connections. It is
// abstract, so it leaves no file and is the same whatever a login's /tmp is.
// The generation lets a new daemon start beside an old one.
func Address(s *proto.Setup) string {
	return fmt.Sprintf("@golaunch-%s-%d-%d", s.Pool, s.Host, s.Generation)
}

var errGone = errors.New("its daemon is no longer running: it was killed, the host was restarted, or it gave up waiting while this machine was away")

// keepConnected adds a task that reconnects a resumable link. Once stop has
// returned, report is called no more, though a login may still be ending. If the
// link is broken then, stop returns the error of the last login.
func (d *Daemon) keepConnected(ctx context.Context, link *wire.Link, tasks *sync.WaitGroup, report func(restored bool, cause error)) (stop func() error) {
	if link.Broken() == nil {
		return func() error { return nil }
	}
	ctx, cancel := context.WithCancel(ctx)
	var mu sync.Mutex
	var failure atomic.Pointer[error]
	tasks.Go(func() {
		d.reconnect(ctx, link, &failure, func(restored bool, cause error) {
			mu.Lock()
			defer mu.Unlock()
			if report != nil && ctx.Err() == nil {
				report(restored, cause)
			}
		})
	})
	return func() (err error) {
		mu.Lock()
		defer mu.Unlock()
		if last := failure.Load(); last != nil {
			err = *last
		}
		cancel()
		return err
	}
}

// reconnect reconnects the link each time that it breaks, until ctx ends.
// The link keeps the time limit itself.
func (d *Daemon) reconnect(ctx context.Context, link *wire.Link, failure *atomic.Pointer[error], report func(restored bool, cause error)) {
	for {
		var cause error
		select {
		case <-ctx.Done():
			return
		case cause = <-link.Broken():
		}
		d.Log.Info("reconnecting", "host", d.Setup.Name, "error", cause)
		report(false, cause)
		pauses := backoff.New(20*time.Millisecond, time.Second)
		// A site may lock the account after many failed logins, as when a ticket has expired.
		longPauses := backoff.New(2*time.Second, time.Minute)
		for {
			err := d.reattach(ctx, link)
			if errors.Is(err, errGone) {
				failure.Store(nil)
				link.Fail(fmt.Errorf("%w, and %w", cause, errGone))
				return
			} else if err == nil {
				failure.Store(nil)
				d.Log.Info("reconnected", "host", d.Setup.Name)
				report(true, cause)
				break
			}
			failure.Store(&err)
			d.Log.Debug("cannot reconnect yet", "host", d.Setup.Name, "error", err)
			next := pauses
			if errors.As(err, new(interface{ Refused() })) {
				next = longPauses
			}
			if !next.Wait(ctx) {
				return
			}
		}
	}
}

// attemptLimit keeps one try from sitting out TCP's long pauses between SYNs
// while the network is back.
const attemptLimit = 10 * time.Second

// loginLimit also leaves room for a login that is as slow as the first was.
func (d *Daemon) loginLimit() time.Duration {
	return max(attemptLimit, d.Setup.Timeout/2, min(2*d.firstLogin, d.Setup.Timeout))
}

func (d *Daemon) reattach(ctx context.Context, link *wire.Link) error {
	var found io.ReadWriteCloser
	err := d.find(ctx, func(conn io.ReadWriteCloser) error {
		found = conn
		return nil
	})
	if err != nil {
		return err
	}
	return link.Reattach(found)
}

// dismiss ends a daemon that has finished, and may have missed the answer. It
// would wait to be reconnected to, in case its last messages were lost.
func (d *Daemon) dismiss(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, d.loginLimit())
	defer cancel()
	err := d.find(ctx, func(conn io.ReadWriteCloser) error {
		defer conn.Close()
		return wire.Dismiss(conn)
	})
	if err != nil && !errors.Is(err, errGone) {
		d.Log.Debug("an idle daemon may stay until its time to reconnect is over", "host", d.Setup.Name, "error", err)
	}
}

// find logs in again, and lets greet take over a connection to the running daemon.
func (d *Daemon) find(ctx context.Context, greet func(io.ReadWriteCloser) error) error {
	// Only the login is limited. The host's cache may have lost this program, and an upload may take any time.
	setup := *d.Setup
	setup.Timeout = min(setup.Timeout, d.loginLimit()) // for a stall after it
	again := &Daemon{Setup: &setup, Log: d.Log, Shipper: d.Shipper}
	again.Open = func(ctx context.Context, script string, stderr io.Writer) (io.ReadWriteCloser, error) {
		ctx, cancel := context.WithTimeout(ctx, d.loginLimit())
		defer cancel()
		return d.Open(ctx, script, stderr)
	}
	return again.start(ctx, role.Attach, tail.New(1<<10), func(conn io.ReadWriteCloser) error {
		for line := ""; !strings.HasSuffix(line, AttachHello); {
			var err error
			if line, err = ReadLine(conn); err != nil {
				return err
			}
		}
		// The secret travels here, since a command line is for all users to see.
		if _, err := fmt.Fprintln(conn, Address(d.Setup), d.Setup.Secret); err != nil {
			return err
		}
		switch answer, err := ReadLine(conn); {
		case answer == AttachGone:
			return errGone
		case answer != AttachFound:
			return errors.Join(fmt.Errorf("the host answered %q", answer), err)
		}
		return greet(conn)
	})
}

// ReadLine reads a short line, with its newline, and nothing beyond it.
func ReadLine(r io.Reader) (string, error) {
	var line []byte
	for b := make([]byte, 1); b[0] != '\n'; line = append(line, b[0]) {
		if len(line) == 4<<10 {
			return "", errors.New("a line is too long")
		}
		if _, err := io.ReadFull(r, b); err != nil {
			return "", err
		}
	}
	return string(line), nil
}
