package relay

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/golaunch/golaunch/internal/bootstrap"
	"github.com/golaunch/golaunch/internal/daemonconn"
	"github.com/golaunch/golaunch/internal/output"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/wire"
)

var (
	discard = slog.New(slog.DiscardHandler)
	shipper = bootstrap.New(nil, nil)
)

// unreachable is the host whose login never answers.
const unreachable = 99

// A tree is a head, played by the test, and real relays joined by pipes.
// Host 0 is the head's only child.
type tree struct {
	*testing.T
	link      *wire.Link
	services  map[string]Service
	reconnect time.Duration

	messages, marks chan envelope
	stdout          lockedBuffer
	tasks           sync.WaitGroup

	mu      sync.Mutex
	daemons map[string]*daemon // by address
	started chan *daemon
	hosts   map[int]*daemon // belongs to the test's goroutine
}

type envelope struct {
	proto.Header
	proto.Message
}

type daemon struct {
	*Relay
	conn     net.Conn // the present one; under the tree's mu
	received chan proto.Message
	ended    chan error
}

type lockedBuffer struct {
	mu   sync.Mutex
	data []byte
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.data = append(b.data, p...)
	return len(p), nil
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return string(b.data)
}

// newTree returns a tree in which host i+1 is the child of parents[i].
func newTree(t *testing.T, parents ...int) *tree { return (&tree{T: t}).start(parents...) }

func (t *tree) start(parents ...int) *tree {
	t.messages, t.marks = make(chan envelope, 100), make(chan envelope, 100)
	t.daemons, t.hosts, t.started = make(map[string]*daemon), make(map[int]*daemon), make(chan *daemon, 100)
	setup := t.setup(0)
	d := &daemonconn.Daemon{Setup: &setup, Log: discard, Shipper: shipper,
		Open: func(ctx context.Context, script string, stderr io.Writer) (io.ReadWriteCloser, error) {
			return t.login(ctx, &setup, script, stderr)
		},
	}
	link, err := d.Dial(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.link, t.hosts[0] = link, await(t, t.started)
	mergers := [2]*output.Merger{
		output.NewMerger(&t.stdout, output.Text(nil), nil), output.NewMerger(io.Discard, output.Text(nil), nil),
	}
	t.tasks.Go(func() {
		d.Serve(t.Context(), link, daemonconn.Parent{
			Mergers:     mergers,
			Receive:     func(h proto.Header, m proto.Message) { t.messages <- envelope{h, m} },
			AfterOutput: func(h proto.Header, m proto.Message) { t.marks <- envelope{h, m} },
			Gone:        func(err error, _ bool) { t.messages <- envelope{Message: err} },
		})
		_, _ = mergers[0].Close(), mergers[1].Close()
	})
	t.Cleanup(t.tasks.Wait)
	for i, parent := range parents {
		t.dial(t.setup(i+1), parent)
	}
	return t
}

func (t *tree) setup(host int) proto.Setup {
	return proto.Setup{Host: host, Timeout: time.Hour, Reconnect: t.reconnect}
}

func (t *tree) dial(setup proto.Setup, parent int) {
	t.Helper()
	t.send(&proto.Dial{Setup: setup}, parent)
	t.awaitConnected(setup.Host, parent)
}

func (t *tree) awaitConnected(host, parent int) {
	t.Helper()
	if m := expect[proto.Connected](t, parent); m.Host != host {
		t.Fatalf("host %d connected, want %d", m.Host, host)
	}
	t.hosts[host] = await(t, t.started)
}

func (t *tree) send(m proto.Message, hosts ...int) {
	SendDown(t.link, t.encode(0, m), hosts, hosts[0] == 0)
}

func (t *tree) encode(from int, m proto.Message) wire.Message {
	encoded, err := proto.Encode(proto.Header{From: from}, m)
	if err != nil {
		t.Fatal(err)
	}
	return encoded
}

// login starts a daemon, or attaches to the one that has the same address.
func (t *tree) login(ctx context.Context, setup *proto.Setup, _ string, _ io.Writer) (io.ReadWriteCloser, error) {
	if setup.Host == unreachable {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	near, far := net.Pipe()
	t.mu.Lock()
	defer t.mu.Unlock()
	d, running := t.daemons[daemonconn.Address(setup)]
	if !running {
		d = &daemon{received: make(chan proto.Message, 100), ended: make(chan error, 1)}
		t.daemons[daemonconn.Address(setup)] = d
	}
	d.conn = far
	t.tasks.Go(func() {
		fmt.Fprintln(far, "golaunch-boot: exec test")
		if !running {
			d.ended <- t.run(d, far)
			return
		}
		fmt.Fprint(far, daemonconn.AttachHello)
		_, _ = daemonconn.ReadLine(far)
		fmt.Fprint(far, daemonconn.AttachFound)
		t.mu.Lock()
		link := d.Parent
		t.mu.Unlock()
		_ = link.Reattach(far)
	})
	return near, nil
}

// run is the life of a daemon that has no ranks.
func (t *tree) run(d *daemon, conn net.Conn) error {
	link, err := wire.Accept(conn)
	if err != nil {
		return err
	}
	defer link.Close()
	_, first, err := proto.Receive(link)
	if err != nil {
		return err
	}
	setup := first.(*proto.Setup)
	link.SetReconnect(setup.Reconnect)
	o := Options{Host: setup.Host, Parent: link, Log: discard, Open: t.login, Shipper: shipper, Services: t.services}
	streams := []*wire.Stream{link.Stdout, link.Stderr}
	for i, s := range streams {
		o.Mergers[i] = output.NewMerger(s, output.Records, func(error) {})
	}
	t.mu.Lock()
	d.Relay = New(o)
	t.mu.Unlock()
	t.started <- d
	err = d.receiveAll()
	if err != nil {
		link.Fail(err)
		d.Drop()
	}
	d.Wait()
	for i, s := range streams {
		_, _ = o.Mergers[i].Close(), s.End()
	}
	link.End()
	_, _, _ = link.Receive() // the parent's answer
	return err
}

func (d *daemon) receiveAll() error {
	for {
		kind, payload, err := d.Receive()
		if err != nil || kind == finishKind {
			return err
		}
		_, m, err := proto.Decode(kind, payload)
		if err != nil {
			return err
		}
		d.received <- m
	}
}

// cut closes the connection between a host and its parent.
func (t *tree) cut(host int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	_ = t.hosts[host].conn.Close()
}

func await[T any](t testing.TB, c <-chan T) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(time.Minute):
		t.Fatal("nothing happened for a minute")
		panic("unreachable")
	}
}

// expect returns the head's next message, which must be an M from a host.
func expect[M any](t *tree, from int) *M {
	t.Helper()
	e := await(t, t.messages)
	m, ok := e.Message.(*M)
	if !ok || e.From != from {
		t.Fatalf("got %T %+[1]v from host %d, want %T from %d", e.Message, e.From, m, from)
	}
	return m
}

// checkAlive sends a message to each host and one back.
func (t *tree) checkAlive(hosts ...int) {
	t.Helper()
	t.send(&proto.AskTime{}, hosts...)
	for _, host := range hosts {
		if m, ok := await(t, t.hosts[host].received).(*proto.AskTime); !ok {
			t.Fatalf("host %d received %v", host, m)
		}
		t.hosts[host].Send(0, &proto.Time{})
		expect[proto.Time](t, host)
	}
}
