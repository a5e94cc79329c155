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

	// Open runs a script on a child's host, and returns its standard input and
	// output. Nil means an SSH login that the head authorizes.
	Open func(ctx context.Context, child *proto.Setup, script string, stderr io.Writer) (io.ReadWriteCloser, error)

	// Shipper supplies the script and the children's binary. Nil means a new one.
	Shipper *bootstrap.Shipper

	// Omit, if set, takes hosts off the address of a message that passes through.
	// With it a simulation spares its one machine what only thousands could carry.
	Omit func(kind byte, host int) bool

	// Services are what the head can ask for with [OpenStream], by name.
	Services map[string]Service
}

// A Relay stands between a daemon's link and the rest of it.
type Relay struct {
	Options
	tasks   sync.WaitGroup // one for each child
	sockets sync.WaitGroup // streams to those of ranks; added to only while their child has a route

	linked  context.Context
	dropAll context.CancelFunc

	mu       sync.Mutex
	children map[int]*child // by host, from Dial to Gone
	routes   routes
	finished bool
	patient  bool // with the children
	calls    map[int]chan *proto.Login
	lastCall int

	merge merge
}

// New returns a relay with no children.
func New(o Options) *Relay {
	r := &Relay{Options: o, children: make(map[int]*child), routes: make(routes), calls: make(map[int]chan *proto.Login)}
	if r.Open == nil {
		r.Open = r.login
	}
	if r.Shipper == nil {
		r.Shipper = bootstrap.New(nil, o.Log)
	}
	r.linked, r.dropAll = context.WithCancel(context.Background())
	go r.acceptStreams() // ends with the link
	return r
}

// The kinds of message that a relay acts on.
var (
	forwardKind = proto.Kind(&proto.Forward{})
	treeKinds   = []byte{proto.Kind(&proto.Dial{}), proto.Kind(&proto.Drop{}), proto.Kind(&proto.Login{})}
	finishKind  = proto.Kind(&proto.Finish{})
)

// Receive returns the parent's next message for this host's daemon, as
// [wire.Link.Receive] does. Meanwhile it passes on those for other hosts, and
// handles those that shape the tree.
func (r *Relay) Receive() (kind byte, payload []byte, err error) {
	for {
		kind, payload, err = r.next()
		if err != nil {
			return 0, nil, err
		}
		if kind == finishKind {
			r.finish()
		}
		if !slices.Contains(treeKinds, kind) {
			return kind, payload, nil
		}
		_, m, err := proto.Decode(kind, payload)
		if err != nil {
			return 0, nil, err
		}
		switch m := m.(type) {
		case *proto.Dial:
			r.dial(&m.Setup)
		case *proto.Drop:
			r.drop(m.Host)
		case *proto.Login:
			r.answer(m)
		}
	}
}

// next returns the next message that is addressed to this host.
func (r *Relay) next() (kind byte, payload []byte, err error) {
	for {
		kind, payload, err = r.Parent.Receive()
		if err != nil || kind != forwardKind {
			return kind, payload, err
		}
		_, m, err := proto.Decode(kind, payload)
		if err != nil {
			return 0, nil, err
		}
		hosts := m.(*proto.Forward).Hosts
		kind, payload, err = r.Parent.Receive()
		if err != nil {
			return 0, nil, err
		}
		if r.Omit != nil {
			hosts = slices.DeleteFunc(hosts, func(host int) bool { return r.Omit(kind, host) })
		}
		r.forward(hosts, r.Parent.Last())
		if slices.Contains(hosts, r.Host) {
			return kind, payload, nil
		}
	}
}

func (r *Relay) forward(hosts []int, m wire.Message) {
	r.mu.Lock()
	defer r.mu.Unlock()
	byChild := make(map[*child][]int)
	for _, host := range hosts {
		if c := r.routes.to(host); c != nil {
			byChild[c] = append(byChild[c], host)
		}
	}
	for c, hosts := range byChild {
		SendDown(c.link, m, hosts, hosts[0] == c.host)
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
		r.cannotSend(m, err)
		return
	}
	r.Parent.Send(encoded)
}

func (r *Relay) cannotSend(m proto.Message, err error) {
	r.sendUp(0, &proto.DaemonError{Text: fmt.Sprintf("cannot send a %T: %v", m, err)})
}

// SendAfterOutput sends the head a small message within stdout and again within
// stderr, behind every piece that the mergers have taken. It blocks until they
// have taken it too, so it must return before they are closed.
func (r *Relay) SendAfterOutput(session int, m proto.Message) {
	mark, err := daemonconn.Mark(proto.Header{Session: session, From: r.Host}, m)
	if err != nil {
		r.cannotSend(m, err)
		return
	}
	for _, merger := range r.Mergers {
		_ = merger.NewFeed().Put([]output.Piece{mark}) // a daemon never abandons output
	}
}

// Inputs returns the stdin streams that lead to the hosts that want it.
func (r *Relay) Inputs(wants func(host int) bool) []*wire.Stream {
	r.mu.Lock()
	defer r.mu.Unlock()
	var streams []*wire.Stream
	for host, to := range r.routes {
		if wants(host) && !slices.Contains(streams, to.child.link.Stdin) {
			streams = append(streams, to.child.link.Stdin)
		}
	}
	return streams
}

// FinishIfChildless reports whether there is no child, and if so refuses any from now on.
func (r *Relay) FinishIfChildless() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.finished = r.finished || len(r.children) == 0
	return len(r.children) == 0
}

// finish passes Finish to every child, also those that the head has not heard of.
func (r *Relay) finish() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.finished {
		return
	}
	r.finished = true
	for _, c := range r.children {
		c.finish()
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
	r.dropAll()
	var links []*wire.Link
	r.mu.Lock()
	for _, c := range r.children {
		if c.link != nil {
			links = append(links, c.link)
		}
	}
	r.mu.Unlock()
	for _, link := range links {
		_ = link.Close() // all are closing already
	}
}
