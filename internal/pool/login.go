package pool

import (
	"context"
	"io"
	"log/slog"
	"time"

	"github.com/golaunch/golaunch/internal/backoff"
	"github.com/golaunch/golaunch/internal/bootstrap"
	"github.com/golaunch/golaunch/internal/control"
	"github.com/golaunch/golaunch/internal/daemonconn"
	"github.com/golaunch/golaunch/internal/hostlist"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/setting"
	"github.com/golaunch/golaunch/internal/sshlogin"
	"github.com/golaunch/golaunch/wire"
)

func (p *Pool) setup(h *host) *proto.Setup {
	c := &p.config
	s := &proto.Setup{
		Host: h.index, Name: h.Name, Remote: !h.Local, Pool: c.ID, Generation: h.generation,
		Timeout: c.HostTimeout, Debug: c.Log.Enabled(p.open, slog.LevelDebug), Flags: setting.UsesFlags(),
		LoginEnv: c.LoginEnv, Transfers: c.Transfers, Relocated: c.Hooks.Relocated,
	}
	if h.loan != nil {
		s.Allotment, s.Patience = h.loan.Allotment, h.loan.Patience
	} else if c.Reconnect > 0 && !h.Local {
		s.Reconnect, s.Secret = c.Reconnect, p.secret
	}
	return s
}

// limits may block, but not once a login has called it.
func (p *Pool) limits() proto.Limits {
	if p.config.Limits == nil {
		return proto.Limits{}
	}
	return p.config.Limits()
}

// Target returns a host as an SSH login needs it.
func Target(h hostlist.Host) sshlogin.Target {
	return sshlogin.Target{Host: h.Name, User: h.User, Port: h.Port}
}

// login starts a daemon that is the head's own child, in the background.
func (p *Pool) login(d *daemon, setup *proto.Setup) {
	ctx, cancel := context.WithCancel(p.open)
	d.cancel = cancel
	h, loan := d.host.Host, d.host.loan
	p.logins.Go(func() {
		defer cancel()
		if !h.Local || loan.lendsDaemon() { // the head's own child inherits them
			setup.Limits = p.limits()
		}
		conn := p.newConn(h, loan, setup)
		l, err := p.keepDialing(ctx, conn)

		p.mu.Lock()
		defer p.mu.Unlock()
		switch {
		case err == nil && d.state == dialing:
			d.link = &link{l, d, map[int]*daemon{setup.Host: d}}
			p.serve(conn, d.link)
			p.connected(d)
		case err == nil: // it is no longer wanted, and cleans up when its link closes
			p.logins.Go(func() { conn.Discard(l) })
		case d.state == dialing:
			p.loginFailed(d, err)
		}
	})
}

func (p *Pool) newConn(h control.Host, loan *Loan, setup *proto.Setup) *daemonconn.Daemon {
	conn := &daemonconn.Daemon{Setup: setup, Log: p.config.Log}
	conn.Open = func(_ context.Context, _ string, stderr io.Writer) (io.ReadWriteCloser, error) {
		if loan != nil {
			return p.startLocal(setup, stderr, loan.Hold)
		}
		return p.startLocal(setup, stderr, nil)
	}
	if loan.lendsDaemon() {
		conn.Lent, conn.Open = true, func(ctx context.Context, _ string, stderr io.Writer) (io.ReadWriteCloser, error) {
			return loan.Open(ctx, stderr)
		}
		return conn
	} else if loan != nil {
		return conn
	}
	if node := p.findNode(h); node != "" {
		conn.Open = p.openInStep(h, node, setup)
		return conn
	} else if h.Local {
		return conn
	}
	conn.Shipper = p.shipper
	if login := p.config.Login; login != nil {
		conn.Open = func(ctx context.Context, script string, stderr io.Writer) (io.ReadWriteCloser, error) {
			ctx, cancel := context.WithTimeout(ctx, p.config.HostTimeout)
			defer cancel()
			return login(ctx, h.Host, script, stderr)
		}
		return conn
	}
	p.warmSSH.Do(func() { p.ssh.Warm(Target(h.Host)) }) // while the shipper hashes the daemon
	conn.Open = func(ctx context.Context, script string, stderr io.Writer) (io.ReadWriteCloser, error) {
		return p.ssh.Start(ctx, Target(h.Host), bootstrap.LoginLine(script), stderr)
	}
	return conn
}

// ExcuseLogins gives those under way another try if they fail. This process
// may have been stopped meanwhile, and the time limits of both ends have run on.
func (p *Pool) ExcuseLogins() { p.excuses.Add(1) }

// keepDialing retries a host that may still be coming up.
func (p *Pool) keepDialing(ctx context.Context, conn *daemonconn.Daemon) (*wire.Link, error) {
	pauses := backoff.New(100*time.Millisecond, 2*time.Second)
	for {
		excuses := p.excuses.Load()
		l, err := conn.Dial(ctx)
		again := sshlogin.MayComeUp(err, p.config.OpaqueErrors) && time.Now().Before(p.retryUntil) || p.excuses.Load() != excuses
		if err == nil || !conn.Setup.Remote || conn.Lent || !again {
			return l, err
		}
		conn.Log.Debug("will try the host again", "host", conn.Setup.Name, "error", err)
		if !pauses.Wait(ctx) {
			return nil, err
		}
	}
}

// serve listens to a link, in the background, until it ends.
func (p *Pool) serve(conn *daemonconn.Daemon, l *link) {
	locked := func(f func()) {
		p.mu.Lock()
		defer p.mu.Unlock()
		f()
	}
	p.serving.Go(func() {
		conn.Serve(p.open, l.Link, daemonconn.Parent{
			Mergers:      p.config.Mergers,
			Receive:      func(h proto.Header, m proto.Message) { p.receive(l, h, m, false) },
			AfterOutput:  func(h proto.Header, m proto.Message) { p.receive(l, h, m, true) },
			Reconnecting: func(restored bool, cause error) { locked(func() { p.reconnecting(l.top, restored, cause) }) },
			Gone:         func(err error, ended bool) { locked(func() { p.gone(l.top, err, ended) }) },
		})
	})
}

func (p *Pool) reconnecting(d *daemon, restored bool, cause error) {
	if d.connected() {
		p.emit(control.LinkChanged{Host: d.host.index, Broken: !restored, Err: cause})
	}
}
