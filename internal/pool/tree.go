package pool

import (
	"github.com/golaunch/golaunch/internal/hook"
	"github.com/golaunch/golaunch/internal/proto"
)

// DefaultFanOut takes 16,000 hosts in two levels.
const DefaultFanOut = 128

// maxRefusals is how many logins relays may fail before the head stops asking.
const maxRefusals = 8

// connect plans a daemon for each host that is down, and dials those that can
// be. Only daemons that are planned together are each other's parents, so a
// host is never dialed twice through one link.
func (p *Pool) connect(hosts []int) {
	var all, remote []*daemon
	for _, index := range hosts {
		h := p.hosts[index]
		if h.daemon != nil {
			continue
		}
		h.daemon = &daemon{host: h, state: planned}
		all = append(all, h.daemon)
		if !h.Local {
			remote = append(remote, h.daemon)
		}
	}
	if p.config.FanOut > 0 && p.refusals < maxRefusals {
		buildTree(nil, remote, p.config.FanOut)
	}
	for _, d := range all {
		if d.parent == nil {
			p.dial(d)
		}
	}
}

// buildTree splits daemons into groups of neighbours, each headed by its first.
func buildTree(parent *daemon, daemons []*daemon, fanOut int) {
	for groups := min(fanOut, len(daemons)); groups > 0; groups-- {
		n := (len(daemons) + groups - 1) / groups
		daemons[0].parent = parent
		if parent != nil {
			parent.children = append(parent.children, daemons[0])
		}
		buildTree(daemons[0], daemons[1:n], fanOut)
		daemons = daemons[n:]
	}
}

// dial starts a planned daemon whose parent is up.
func (p *Pool) dial(d *daemon) {
	if p.refusals >= maxRefusals {
		d.parent = nil
	}
	d.move(dialing)
	setup := p.setup(d.host)
	d.host.generation++
	if dialing := p.config.Hooks.Dialing; dialing != nil && !d.host.loan.lendsDaemon() {
		dialing(hook.Daemon{Pool: setup.Pool, Index: setup.Host, Host: d.host.Host.Host, Local: d.host.Local})
	}
	if d.parent == nil {
		p.login(d, setup)
		return
	}
	d.link = d.parent.link
	d.link.daemons[d.host.index] = d
	setup.Limits = p.limits()
	tell(d.parent, &proto.Dial{Setup: *setup})
}

// dialDirectly has the head log in where a parent cannot.
func (p *Pool) dialDirectly(d *daemon) {
	if d.state == dialing {
		d.move(planned)
	}
	d.parent, d.link = nil, nil
	p.dial(d)
}

// refused takes a relay's word that it could not start d.
func (p *Pool) refused(d *daemon, why string) {
	parent := d.parent
	p.config.Log.Debug("logging in directly", "host", d.host.Name, "parent", parent.host.Name, "error", why)
	p.refusals++
	p.dialDirectly(d)
	p.drainIfIdle(parent)
}

// behind reports whether d is reached through relay, or is relay.
func (d *daemon) behind(relay *daemon) bool {
	for d != nil && d != relay {
		d = d.parent
	}
	return d != nil
}
