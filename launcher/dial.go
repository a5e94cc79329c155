package launcher

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/golaunch/golaunch/internal/backoff"
	"github.com/golaunch/golaunch/internal/bootstrap"
	"github.com/golaunch/golaunch/internal/daemonconn"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/setting"
	"github.com/golaunch/golaunch/internal/sshlogin"
	"github.com/golaunch/golaunch/wire"
)

// A dialer starts the head's own children.
// Its methods may be called from any goroutine.
type dialer struct {
	transport  Transport // nil for ssh
	ssh        *sshlogin.Client
	warm       sync.Once
	shipper    *bootstrap.Shipper
	timeout    time.Duration
	retryUntil time.Time

	dialing, linked context.Context
	cancel          func() // abandons logins in progress
	drop            func() // also closes the links
}

func newDialer(r *run) *dialer {
	newShipper := bootstrap.New
	if !initialized.Load() {
		newShipper = bootstrap.Only
	}
	d := &dialer{
		transport:  r.job.Transport,
		ssh:        sshlogin.New(sshlogin.Options{Logger: r.log, Timeout: r.timeout}),
		shipper:    newShipper(r.job.Daemons, r.log),
		timeout:    r.timeout,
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

func (r *run) setup(h *host) *proto.Setup {
	s := &proto.Setup{
		Host: h.index, Name: h.Name, Remote: !h.local, Pool: r.id, Flags: setting.UsesFlags(), Timeout: r.timeout,
		Debug: r.log.Enabled(r.job.ctx, slog.LevelDebug),
	}
	if r.job.Reconnect > 0 && !h.local {
		s.Reconnect, s.Secret = r.job.Reconnect, r.secret
	}
	return s
}

// daemon describes how the head itself reaches h's daemon.
func (r *run) daemon(h *host) *daemonconn.Daemon {
	daemon := &daemonconn.Daemon{Setup: r.setup(h), Log: r.log, Open: r.dialer.startLocal}
	if !h.local {
		if r.job.Transport == nil { // while the shipper hashes the daemon
			r.dialer.warm.Do(func() { r.dialer.ssh.Warm(h.target()) })
		}
		daemon.Shipper = r.dialer.shipper
		daemon.Open = func(ctx context.Context, script string, stderr io.Writer) (io.ReadWriteCloser, error) {
			return r.dialer.login(ctx, h.Host, script, stderr)
		}
	}
	return daemon
}

// attend is the life of a daemon that is the head's own child.
func (r *run) attend(h *host) {
	daemon := r.daemon(h)
	gone := func(err error) { r.post(func() { r.disconnected(h, err) }) }
	link, err := r.dialer.keepDialing(daemon)
	if err != nil {
		gone(err)
		return
	}
	r.post(func() {
		h.link = link
		r.connected(h)
	})
	daemon.Serve(r.dialer.linked, link, daemonconn.Parent{
		Mergers: r.stdio.mergers,
		Receive: func(head proto.Header, m proto.Message) { r.post(func() { r.receive(h, r.hosts[head.From], m) }) },
		Gone:    func(err error, _ bool) { gone(err) },
	})
}

// keepDialing retries a host that may still be coming up.
func (d *dialer) keepDialing(daemon *daemonconn.Daemon) (*wire.Link, error) {
	pauses := backoff.New(100*time.Millisecond, 2*time.Second)
	for {
		link, err := daemon.Dial(d.dialing)
		// A wrong key stays wrong. Other transports do not say what failed.
		_, unreachable := errors.AsType[net.Error](err)
		_, isSSH := d.transport.(sshTransport)
		unreachable = unreachable || errors.Is(err, io.EOF) || d.transport != nil && !isSSH
		if err == nil || !daemon.Setup.Remote || !unreachable || time.Now().After(d.retryUntil) {
			return link, err
		}
		daemon.Log.Debug("will try the host again", "host", daemon.Setup.Name, "error", err)
		if !pauses.Wait(d.dialing) {
			return nil, err
		}
	}
}

func (d *dialer) login(ctx context.Context, h Host, script string, stderr io.Writer) (io.ReadWriteCloser, error) {
	if d.transport == nil {
		return d.ssh.Start(ctx, h.target(), bootstrap.LoginLine(script), stderr)
	}
	ctx, cancel := context.WithTimeout(ctx, d.timeout)
	defer cancel()
	return d.transport.Start(ctx, h, script, stderr)
}
