// Package relay makes a daemon the parent of others, so that the head of a
// large job needs only a few links of its own.
//
// The head shapes the tree and keeps all state. A relay logs in where it is
// told to, and learns its routes from the news that passes up through it.
// Messages go down as they are, so that a broadcast is encoded and compressed
// once. On the way up only the parts of a barrier are merged, and output joins
// that of the relay's own ranks. A daemon with no children is a relay too.
package relay

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync"

	"github.com/golaunch/golaunch/internal/bootstrap"
	"github.com/golaunch/golaunch/internal/daemonconn"
	"github.com/golaunch/golaunch/internal/output"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/wire"
)

// Options is what a relay needs from its daemon.
type Options struct {
	Host    int
	Parent  *wire.Link
	Mergers [2]*output.Merger
	Log     *slog.Logger

	// These are for simulations. Open, if set, replaces the SSH login and the
	// bootstrap. Decode replaces [proto.Decode] for the parent's messages.
	Open   func(ctx context.Context, child *proto.Setup) (io.ReadWriteCloser, error)
	Decode func(kind byte, payload []byte) (proto.Header, proto.Message, error)
}

// A Relay stands between a daemon's link and the rest of it.
type Relay struct {
	Options
	shipper *bootstrap.Shipper
	tasks   sync.WaitGroup

	linked, dialing context.Context
	drop, cancel    context.CancelFunc

	mu       sync.Mutex
	children []*wire.Link
	routes   map[int]route // to each host below
	finished bool
	calls    map[int]chan *proto.Login
	lastCall int

	merge merge
}

type route struct {
	link   *wire.Link
	direct bool
}

// New returns a relay with no children.
func New(o Options) *Relay {
	r := &Relay{Options: o, routes: make(map[int]route), calls: make(map[int]chan *proto.Login)}
	if r.Decode == nil {
		r.Decode = proto.Decode
	}
	r.shipper = bootstrap.New(nil, o.Log)
	r.linked, r.drop = context.WithCancel(context.Background())
	r.dialing, r.cancel = context.WithCancel(r.linked)
	return r
}

// Receive returns the parent's next message for this host, with the errors of
// [wire.Link.Receive]. Meanwhile it passes on those for others.
func (r *Relay) Receive() (proto.Header, proto.Message, error) {
	for {
		kind, payload, err := r.Parent.Receive()
		if err != nil {
			return proto.Header{}, nil, err
		}
		h, m, err := r.Decode(kind, payload)
		if f, ok := m.(*proto.Forward); ok {
			if kind, payload, err = r.Parent.Receive(); err != nil {
				return proto.Header{}, nil, err
			}
			if r.forward(f.Hosts, r.Parent.Last()); !slices.Contains(f.Hosts, r.Host) {
				continue
			}
			h, m, err = r.Decode(kind, payload)
		}
		switch m := m.(type) {
		case *proto.Dial:
			r.dial(&m.Setup)
			continue
		case *proto.Login:
			r.answer(m)
			continue
		case *proto.Finish:
			r.finish()
		}
		return h, m, err
	}
}

func (r *Relay) forward(hosts []int, m wire.Message) {
	r.mu.Lock()
	defer r.mu.Unlock()
	byLink := make(map[*wire.Link][]int)
	for _, host := range hosts {
		if to, ok := r.routes[host]; ok {
			byLink[to.link] = append(byLink[to.link], host)
		}
	}
	for link, hosts := range byLink {
		SendDown(link, m, hosts, r.routes[hosts[0]].direct)
	}
}

// SendDown sends m to hosts that are all reached through link. Direct says
// whether the first is the link's own daemon. Calls must not overlap.
func SendDown(link *wire.Link, m wire.Message, hosts []int, direct bool) {
	if len(hosts) > 1 || !direct {
		address, _ := proto.Encode(proto.Header{}, &proto.Forward{Hosts: hosts}) // the most hosts there can be fit
		link.Send(address)
	}
	link.Send(m)
}

// Send sends one of this host's messages to the head. It never blocks.
func (r *Relay) Send(session int, m proto.Message) {
	if !r.hold(session, m) {
		r.sendUp(session, m)
	}
}

func (r *Relay) sendUp(session int, m proto.Message) {
	encoded, err := proto.Encode(proto.Header{Session: session, From: r.Host}, m)
	if err != nil {
		r.sendUp(0, &proto.DaemonError{Text: fmt.Sprintf("cannot send a %T: %v", m, err)})
		return
	}
	r.Parent.Send(encoded)
}

func (r *Relay) dial(setup *proto.Setup) {
	d := &daemonconn.Daemon{Setup: setup, Log: r.Log, Shipper: r.shipper, Open: r.login(setup)}
	if r.Open != nil {
		d.Shipper = nil
		d.Open = func(ctx context.Context, _ string, _ io.Writer) (io.ReadWriteCloser, error) {
			return r.Open(ctx, setup)
		}
	}
	r.tasks.Go(func() {
		link, err := d.Dial(r.dialing)
		if err != nil {
			r.sendUp(0, &proto.Gone{Host: setup.Host, Err: err.Error()})
			return
		}
		r.adopt(setup.Host, link)
		d.Serve(r.linked, link, daemonconn.Parent{
			Mergers: r.Mergers,
			Receive: func(h proto.Header, m proto.Message) { r.pass(link, h, m) },
			Gone:    func(err error) { r.disown(setup.Host, link, err) },
		})
	})
}

func (r *Relay) adopt(host int, link *wire.Link) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.children = append(r.children, link)
	r.routes[host] = route{link, true}
	r.sendUp(0, &proto.Connected{Host: host})
	if r.finished {
		link.Send(finishMessage())
	}
}

func (r *Relay) disown(host int, link *wire.Link, err error) {
	r.mu.Lock()
	r.children = slices.DeleteFunc(r.children, func(l *wire.Link) bool { return l == link })
	for below, to := range r.routes {
		if to.link == link {
			delete(r.routes, below)
		}
	}
	r.mu.Unlock()
	gone := &proto.Gone{Host: host}
	if err != nil {
		gone.Err = err.Error()
	}
	r.flush()
	r.sendUp(0, gone)
}

// pass sends a child's message on to the head.
func (r *Relay) pass(from *wire.Link, h proto.Header, m proto.Message) {
	if c, ok := m.(*proto.Connected); ok {
		r.mu.Lock()
		r.routes[c.Host] = route{link: from}
		r.mu.Unlock()
	}
	if !r.hold(h.Session, m) {
		r.Parent.Send(from.Last())
	}
}

// Inputs returns the stdin streams that lead to the hosts that want it.
func (r *Relay) Inputs(wants func(host int) bool) []*wire.Stream {
	r.mu.Lock()
	defer r.mu.Unlock()
	var streams []*wire.Stream
	for host, to := range r.routes {
		if wants(host) && !slices.Contains(streams, to.link.Stdin) {
			streams = append(streams, to.link.Stdin)
		}
	}
	return streams
}

func finishMessage() wire.Message {
	m, _ := proto.Encode(proto.Header{}, &proto.Finish{}) // it is empty
	return m
}

// finish passes Finish to every child, also those that the head has not heard of.
func (r *Relay) finish() {
	r.cancel()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.finished = true
	for _, link := range r.children {
		link.Send(finishMessage())
	}
}

// Wait returns, after Finish, when all children have ended and their output
// has gone to the mergers.
func (r *Relay) Wait() {
	r.tasks.Wait()
	r.flush()
}

// Drop closes the children's links, which makes them end their ranks. It waits
// for that, since a child that may reconnect must hear that this end is final.
func (r *Relay) Drop() {
	r.drop()
	r.mu.Lock()
	children := slices.Clone(r.children)
	r.mu.Unlock()
	for _, link := range children {
		_ = link.Close() // all are closing already
	}
}
