package pool

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/golaunch/golaunch/internal/control"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/sshlogin"
	"github.com/golaunch/golaunch/wire"
)

// A daemon is one host from a Connect until it is down again. The next Connect
// makes another, so that late news of this one cannot be taken for that one's.
// The pool's mutex guards it, and is held in all of this file.
type daemon struct {
	host  *host
	state state

	parent   *daemon // nil if that is the head
	children []*daemon
	link     *link // the head's own, through which it is dialed or reached

	cancel   context.CancelFunc // of the head's own login
	grant    *sshlogin.LoginGrant
	whenIdle bool // it is to end when its children have

	identified bool // it has sent its Identity
}

// A link is one of the head's own.
type link struct {
	*wire.Link
	top     *daemon
	daemons map[int]*daemon // by host, all that were ever dialed through it
}

type state string

const (
	planned  state = "planned" // it waits for its parent to be up
	dialing  state = "dialing"
	up       state = "up"
	draining state = "draining" // it has been told to clean up and end
	ended    state = "ended"
	lost     state = "lost"
)

var transitions = map[state][]state{
	planned:  {dialing, ended, lost},
	dialing:  {up, planned, ended, lost}, // planned again if its parent cannot log in
	up:       {draining, lost},
	draining: {ended, lost},
}

func (d *daemon) move(next state) {
	if !slices.Contains(transitions[d.state], next) {
		panic(fmt.Sprintf("pool: a daemon cannot go from %s to %s", d.state, next))
	}
	d.state, d.grant = next, nil
	if d.down() {
		d.host.daemon = nil
	}
}

func (d *daemon) connected() bool { return d.state == up || d.state == draining }
func (d *daemon) down() bool      { return d.state == ended || d.state == lost }

// liveChildren returns those that still depend on d.
func (d *daemon) liveChildren() []*daemon {
	d.children = slices.DeleteFunc(d.children, func(c *daemon) bool { return c.parent != d || c.down() })
	return slices.Clone(d.children)
}

func (p *Pool) connected(d *daemon) {
	d.move(up)
	if d.parent == nil {
		p.config.Log.Debug("daemon connected", "host", d.host.Name)
	} else {
		p.config.Log.Debug("daemon connected", "host", d.host.Name, "parent", d.parent.host.Name)
	}
	if !p.config.UpWhenIdentified {
		p.tellUp(d)
	}
	for _, child := range d.liveChildren() {
		p.dial(child)
	}
}

func (p *Pool) tellUp(d *daemon) {
	p.emit(control.HostUp{Host: d.host.index})
	if d.parent != nil {
		p.emit(control.HostBehind{Host: d.host.index, Relay: d.parent.host.index})
	}
}

var errUnasked = errors.New("its daemon ended without being told to")

// gone records the end of a daemon that was connected: an orderly one if err is nil.
func (p *Pool) gone(d *daemon, err error, daemonEnded bool) {
	switch {
	case d.state == ended && err != nil:
		p.config.Log.Warn("some output was damaged", "host", d.host.Name, "error", err)
	case d.down():
	case err != nil:
		p.lose(d, err, daemonEnded)
	case d.state == up:
		p.lose(d, errUnasked, daemonEnded)
	default:
		for _, e := range p.cut(d, ended, nil) {
			p.emit(control.HostEnded{Host: e})
		}
		p.drainIfIdle(d.parent)
	}
}

func (p *Pool) lose(d *daemon, err error, daemonEnded bool) {
	behind := p.cut(d, lost, nil)[1:]
	p.emit(control.HostLost{Host: d.host.index, Err: err, Behind: behind, Ended: daemonEnded})
	p.drainIfIdle(d.parent)
}

// cut takes down d and the connected daemons behind it, and appends their hosts
// to list. Those that were only to be behind it are dialed by the head.
func (p *Pool) cut(d *daemon, final state, list []int) []int {
	d.move(final)
	list = append(list, d.host.index)
	for _, child := range d.liveChildren() {
		if child.connected() {
			list = p.cut(child, final, list)
		} else {
			p.dialDirectly(child)
		}
	}
	return list
}

// drop loses a daemon for a reason of the head's own, and has its link cut.
func (p *Pool) drop(d *daemon, err error) {
	if !d.connected() {
		return
	}
	if d.parent == nil {
		p.serving.Go(func() { d.link.Fail(err) }) // closing may take a moment
	} else {
		tell(d.parent, &proto.Drop{Host: d.host.index})
	}
	p.lose(d, err, false)
}

func (p *Pool) release(daemons []*daemon, whenIdle bool) {
	// All logins are given up first, so that none is begun again for the loss of its parent.
	var abandoned []*daemon
	for _, d := range daemons {
		if !d.connected() {
			d.move(ended)
			p.emit(control.HostEnded{Host: d.host.index})
			abandoned = append(abandoned, d)
		}
	}
	for _, d := range daemons {
		d.whenIdle = true
	}
	for _, d := range daemons {
		if !whenIdle && d.state == up { // parents come first, and take their children along
			p.drain(d)
		}
	}
	for _, d := range abandoned {
		if d.cancel != nil {
			d.cancel()
		} else if d.link != nil && d.parent.state == up {
			tell(d.parent, &proto.Drop{Host: d.host.index})
		}
		for _, child := range d.liveChildren() {
			p.dialDirectly(child)
		}
		p.drainIfIdle(d.parent)
	}
	for _, d := range daemons {
		p.drainIfIdle(d)
	}
}

func (p *Pool) drainIfIdle(d *daemon) {
	if d != nil && d.whenIdle && d.state == up && len(d.liveChildren()) == 0 {
		p.drain(d)
	}
}

// drain tells d to end. It passes that on to the daemons behind it.
func (p *Pool) drain(d *daemon) {
	tell(d, &proto.Finish{})
	p.markDraining(d)
}

func (p *Pool) markDraining(d *daemon) {
	d.move(draining)
	for _, child := range d.liveChildren() {
		if child.state == up {
			p.markDraining(child)
		} else if child.state != draining {
			p.dialDirectly(child)
		}
	}
}
