package launcher

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/relay"
	"github.com/golaunch/golaunch/internal/sshlogin"
	"github.com/golaunch/golaunch/wire"
)

// defaultFanOut takes 16,000 hosts in two levels.
const defaultFanOut = 128

// A host is the head's view of one host and its daemon.
type host struct {
	Host
	index int
	local bool
	name  string // what it calls itself

	parent   *host // nil if that is the head
	children []*host
	link     *wire.Link // of the head's own children, while connected
	permit   *sshlogin.LoginGrant

	listed                            bool // by the caller, and not only named by a spawn
	dialed, connected, gone, replaced bool
	loss                              error // why it is gone

	ranks []*rank
	load  int // ranks that run or are about to
}

// top returns the child of the head through which h is reached.
func (h *host) top() *host {
	for h.parent != nil {
		h = h.parent
	}
	return h
}

// plant arranges hosts that are yet to be dialed in a tree, if they are many.
func (r *run) plant(hosts []*host) {
	// Daemons log in with SSH. Only a simulation has another way to offer.
	if t, ok := r.job.Transport.(interface{ Relays() bool }); r.job.Transport == nil || ok && t.Relays() {
		remote := slices.DeleteFunc(slices.Clone(hosts), func(h *host) bool { return h.local || h.dialed })
		branch(nil, remote, cmp.Or(r.job.FanOut, defaultFanOut))
	}
}

// branch splits hosts into runs of neighbours, each headed by its first.
func branch(parent *host, hosts []*host, fanOut int) {
	for groups := min(fanOut, len(hosts)); groups > 0; groups-- {
		n := (len(hosts) + groups - 1) / groups
		if hosts[0].parent = parent; parent != nil {
			parent.children = append(parent.children, hosts[0])
		}
		branch(hosts[0], hosts[1:n], fanOut)
		hosts = hosts[n:]
	}
}

// dial starts a host's daemon, unless that has been done or its parent is not there yet.
func (r *run) dial(h *host) {
	if h.parent != nil && (h.parent.gone || r.flat) && !h.dialed {
		h.parent = nil
	}
	switch {
	case h.dialed || r.finishing:
	case h.parent == nil:
		h.dialed = true
		r.background(func() { r.attend(h) })
	case h.parent.connected:
		h.dialed = true
		r.send(&proto.Dial{Setup: *r.setup(h)}, h.parent)
	}
}

func (r *run) connected(h *host) {
	h.connected, h.permit = true, nil
	if h.parent == nil {
		r.log.Debug("daemon connected", "host", h.Name)
	} else {
		r.log.Debug("daemon connected", "host", h.Name, "parent", h.parent.Name)
	}
	if r.finishing {
		if h.parent == nil { // a relay tells its own
			r.send(&proto.Finish{}, h)
		}
		return
	}
	r.send(&proto.Open{Run: r.id}, h)
	if r.suspension != nil {
		r.send(&proto.Suspend{}, h)
	}
	for _, w := range r.worlds {
		if !r.restart.clearing() {
			r.deliver(w.prepare, h)
		}
	}
	for _, child := range h.children {
		r.dial(child)
	}
}

// maxRefusals is how many logins relays may fail before the head stops asking.
const maxRefusals = 8

// childGone takes a relay's news of its child.
func (r *run) childGone(h *host, m *proto.Gone) {
	switch {
	case h.connected || h.gone:
		var err error
		if m.Err != "" {
			err = errors.New(m.Err)
		}
		r.disconnected(h, err)
	case !r.finishing:
		r.log.Debug("logging in directly", "host", h.Name, "parent", h.parent.Name, "error", m.Err)
		r.refusals++
		r.flat = r.refusals >= maxRefusals
		h.parent, h.dialed, h.permit = nil, false, nil
		r.dial(h)
	}
}

// disconnected records the end of a host's daemon: an orderly one if err is nil.
func (r *run) disconnected(h *host, err error) {
	if h.gone && (h.loss != nil || err == nil) {
		return
	}
	behind := r.cutOff(h, nil)[1:]
	if err == nil {
		return
	}
	h.loss = err
	for _, b := range behind {
		b.loss = behindError{h.Name}
		if b.parent == h && r.job.Reconnect > 0 {
			r.dismiss(b)
		}
	}
	r.lost(h, behind)
	r.cleared(append(behind, h)...)
	r.settleCheck()
}

// dismiss ends a daemon that would keep its ranks, and those of the hosts
// behind it, running for a parent that will never reconnect.
func (r *run) dismiss(h *host) {
	r.restart.orphans++
	r.background(func() {
		if err := r.daemon(h).Dismiss(r.dialer.linked); err != nil {
			r.log.Warn("ranks may run on until the time to reconnect is over", "host", h.Name, "error", err)
		}
		r.post(func() {
			r.restart.orphans--
			r.cleared()
		})
	})
}

// A behindError is the loss of a host that did nothing wrong.
type behindError struct{ relay string }

func (e behindError) Error() string { return "it was reached through " + e.relay }

// cutOff marks h and the connected hosts behind it as gone, and appends them to
// list. Those that were only to be behind it are dialed directly.
func (r *run) cutOff(h *host, list []*host) []*host {
	h.link, h.connected, h.gone = nil, false, true
	r.hub.Lose(h.index)
	r.suspension.confirm(h)
	list = append(list, h)
	for _, child := range h.children {
		if child.connected && child.parent == h {
			list = r.cutOff(child, list)
		} else if !child.gone && child.parent == h {
			child.dialed = false
			r.dial(child)
		}
	}
	return list
}

var session = proto.Header{Session: 1}

// send encodes m once and queues it for those of the hosts that are connected.
func (r *run) send(m proto.Message, hosts ...*host) {
	encoded, err := proto.Encode(session, m)
	if err != nil {
		r.fail(fmt.Errorf("cannot send a %T to the daemons: %w", m, err))
		return
	}
	r.deliver(encoded, hosts...)
}

func (r *run) deliver(m wire.Message, hosts ...*host) {
	byTop := make(map[*host][]int)
	for _, h := range hosts {
		if h.connected {
			byTop[h.top()] = append(byTop[h.top()], h.index)
		}
	}
	for top, indexes := range byTop {
		relay.SendDown(top.link, m, indexes, indexes[0] == top.index)
	}
}

func (r *run) sendTo(m proto.Message, indexes ...int) {
	hosts := make([]*host, len(indexes))
	for i, index := range indexes {
		hosts[i] = r.hosts[index]
	}
	r.send(m, hosts...)
}
