package pool

import (
	"errors"
	"syscall"

	"github.com/golaunch/golaunch/internal/control"
	"github.com/golaunch/golaunch/internal/hostname"
)

// loginFailed loses a daemon that the head could not start, unless its host is the
// head itself, which has no sshd. A name that only the name server or the ssh
// config knows for the head's is found out in this way, at no cost to other launches.
func (p *Pool) loginFailed(d *daemon, err error) {
	h := d.host.Host
	if h.Local || h.User != "" || h.Port != 0 || p.config.Login != nil || !errors.Is(err, syscall.ECONNREFUSED) {
		p.lose(d, err, false)
		return
	}
	p.logins.Go(func() {
		names := hostname.New()
		defer names.Close()
		to, direct := p.ssh.Destination(p.open, Target(h.Host))
		isHead := direct && names.LeadsToHead(to)

		p.mu.Lock()
		defer p.mu.Unlock()
		switch {
		case d.state != dialing:
		case isHead:
			p.config.Log.Debug("the host is this one, and needs no login", "host", h.Name)
			d.host.Local = true
			p.emit(control.HostIsHead{Host: d.host.index})
			p.dialDirectly(d)
		default:
			p.lose(d, err, false)
		}
	})
}
