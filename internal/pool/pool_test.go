package pool

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/golaunch/golaunch/internal/control"
	"github.com/golaunch/golaunch/internal/hostlist"
	"github.com/golaunch/golaunch/internal/output"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/relay"
	"github.com/golaunch/golaunch/wire"
)

// A fixture is a pool of seven hosts whose daemons are played by the test:
//
//	head ─┬─ 0 ─┬─ 1 ─── 2
//	      │     └─ 3
//	      └─ 4 ─┬─ 5
//	            └─ 6
type fixture struct {
	t       *testing.T
	session *Session
	events  []control.Event
	logins  []chan *peer // by host
}

// A peer is the far end of one of the head's links.
type peer struct {
	*wire.Link
	t     *testing.T
	setup *proto.Setup
}

func newFixture(t *testing.T, reconnect time.Duration) *fixture {
	f := &fixture{t: t}
	merger := output.NewMerger(io.Discard, output.Records, func(error) {})
	c := Config{
		ID: "test", FanOut: 2, Self: true, HostTimeout: time.Hour, Reconnect: reconnect, Login: f.login,
		Mergers: [2]*output.Merger{merger, merger}, Log: slog.New(slog.DiscardHandler),
	}
	for i := range 7 {
		c.Hosts = append(c.Hosts, control.Host{Host: hostlist.Host{Name: fmt.Sprint("h", i)}})
		f.logins = append(f.logins, make(chan *peer, 4))
	}
	f.session = New(c).Open(1)
	t.Cleanup(func() {
		f.session.Do(control.Abort{})
		f.session.Do(control.Disconnect{})
		for f.next() != (control.Disconnected{}) {
		}
		_ = merger.Close()
	})
	f.session.Do(control.Connect{Hosts: []int{0, 1, 2, 3, 4, 5, 6}})
	return f
}

func (f *fixture) login(context.Context, hostlist.Host, string, io.Writer) (io.ReadWriteCloser, error) {
	near, far := net.Pipe()
	go func() {
		_, _ = io.WriteString(far, "golaunch-boot: exec test\n") // what follows fails too
		if l, err := wire.Accept(far); err == nil {
			if _, m, err := proto.Receive(l); err == nil {
				f.logins[m.(*proto.Setup).Host] <- &peer{l, f.t, m.(*proto.Setup)}
			}
		}
	}()
	return near, nil
}

// next returns the next event, leaving out those of the branch of host 4.
func (f *fixture) next() control.Event {
	for {
		for len(f.events) == 0 {
			<-f.session.Ready()
			f.events = f.session.Take()
		}
		e := f.events[0]
		f.events = f.events[1:]
		if e != (control.HostUp{Host: 4}) {
			return e
		}
	}
}

func (f *fixture) expect(want ...control.Event) {
	f.t.Helper()
	for _, w := range want {
		if got := f.next(); !reflect.DeepEqual(got, w) {
			f.t.Fatalf("got %T%+[1]v, want %T%+[2]v", got, w)
		}
	}
}

func (f *fixture) expectLoss(host int, words string, behind ...int) {
	f.t.Helper()
	got := f.next()
	if e, _ := got.(control.HostLost); e.Err == nil || e.Host != host || !strings.Contains(e.Err.Error(), words) || !slices.Equal(e.Behind, behind) {
		f.t.Fatalf("got %T%+[1]v, want the loss of host %d and %v, with %q", got, host, behind, words)
	}
}

// up returns the daemon of host 0, with hosts 1 and 2 connected and 3 being dialed.
func (f *fixture) up() *peer {
	p := <-f.logins[0]
	f.expect(control.HostUp{Host: 0})
	p.send(0, 0, &proto.Connected{Host: 1})
	p.send(0, 1, &proto.Connected{Host: 2})
	f.expect(control.HostUp{Host: 1}, control.HostBehind{Host: 1, Relay: 0}, control.HostUp{Host: 2}, control.HostBehind{Host: 2, Relay: 1})
	return p
}

func (p *peer) send(session, from int, m proto.Message) {
	encoded, err := proto.Encode(proto.Header{Session: session, From: from}, m)
	if err != nil {
		p.t.Fatal(err)
	}
	p.Send(encoded)
}

// await returns the next message of a type, and the hosts that it is forwarded to.
func await[M proto.Message](p *peer) (want M, hosts []int) {
	for {
		_, m, err := proto.Receive(p.Link)
		if err != nil {
			p.t.Fatalf("no %T came: %v", want, err)
		}
		if want, ok := m.(M); ok {
			return want, hosts
		}
		hosts = nil
		if f, ok := m.(*proto.Forward); ok {
			hosts = f.Hosts
		}
	}
}

func TestBadMessageLosesTheHostThatSentIt(t *testing.T) {
	for name, test := range map[string]struct {
		session, from int
		m             proto.Message
		culprit       int
		words         string
	}{
		"a sender that does not exist":  {1, 99, new(proto.Exited), 0, "host 99"},
		"a negative sender":             {1, -1, new(proto.Exited), 0, "host -1"},
		"a sender on another link":      {1, 4, new(proto.Exited), 0, "not behind"},
		"a sender that is being dialed": {1, 3, new(proto.Exited), 0, "not connected"},
		"no such session":               {2, 2, new(proto.Exited), 2, "no session 2"},
		"no session at all":             {0, 2, new(proto.Exited), 2, "names no session"},
		"a message for daemons":         {0, 1, new(proto.Dial), 1, "invalid Dial"},
		"another's call":                {1, 2, &proto.Lookup{Call: proto.Call{Host: 4}}, 2, "its caller"},
		"another's login":               {0, 2, &proto.AskLogin{Call: proto.Call{Host: -7}}, 2, "its caller"},
		"a barrier of hosts above it":   {1, 1, &proto.Fence{Hosts: []int{1, 0}}, 1, "host 0 is not behind"},
		"a barrier of unknown hosts":    {1, 2, &proto.Fence{Hosts: []int{1 << 40}}, 2, "is not behind"},
		"another's child":               {0, 1, &proto.Connected{Host: 3}, 1, "not told to start host 3"},
		"a child that is connected":     {0, 1, &proto.Connected{Host: 2}, 1, "already"},
		"the loss of another branch":    {0, 2, &proto.Gone{Host: 4, Err: "x"}, 2, "not told"},
		"the loss of no host":           {0, 2, &proto.Gone{Host: -1}, 2, "not told"},
		"a mark outside the output":     {1, 2, new(proto.OutputDone), 0, "wrong stream"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, 0)
			p := f.up()
			p.send(test.session, test.from, test.m)
			f.expectLoss(test.culprit, test.words, []int{1, 2}[test.culprit:]...)
			if test.culprit > 0 {
				if drop, _ := await[*proto.Drop](p); drop.Host != test.culprit {
					t.Errorf("the relay is told to drop host %d", drop.Host)
				}
			}
		})
	}
}

func TestLateNewsOfAnOldDaemonIsNotTakenForTheNewOnes(t *testing.T) {
	f := newFixture(t, 0)
	relay := f.up()
	f.session.Do(control.Drop{Host: 2, Err: errors.New("it is stuck")})
	f.expectLoss(2, "it is stuck")
	f.session.Do(control.Connect{Hosts: []int{2}})
	if again := <-f.logins[2]; again.setup.Generation != 1 {
		t.Errorf("the new daemon is of generation %d", again.setup.Generation)
	}
	f.expect(control.HostUp{Host: 2})

	relay.send(1, 2, new(proto.Exited))
	relay.send(0, 1, &proto.Gone{Host: 2, Err: "dropped"})
	relay.send(1, 1, new(proto.Suspended))
	f.expect(control.Message{Host: 1, Message: new(proto.Suspended)})
}

func TestHeadLogsInWhereARelayCannotOrIsLost(t *testing.T) {
	f := newFixture(t, 0)
	relay := <-f.logins[0]
	f.expect(control.HostUp{Host: 0})
	relay.send(0, 0, &proto.Gone{Host: 1, Err: "no route"})
	f.expect(control.HostUp{Host: 1})
	if dial, _ := await[*proto.Dial](<-f.logins[1]); dial.Setup.Host != 2 {
		t.Errorf("host 1 is told to start host %d", dial.Setup.Host)
	}
	_ = relay.Close()
	f.expectLoss(0, "closed")
	f.expect(control.HostUp{Host: 3})
}

func TestRelayThatIsReleasedWhenIdleOutlastsItsChildren(t *testing.T) {
	f := newFixture(t, 0)
	relay := f.up()
	f.session.Do(control.Release{Hosts: []int{1}, WhenIdle: true})
	f.session.Do(control.Release{Hosts: []int{2}})
	if _, to := await[*proto.Finish](relay); !slices.Equal(to, []int{2}) {
		t.Fatalf("Finish goes first to %v", to)
	}
	relay.send(0, 1, &proto.Gone{Host: 2})
	if _, to := await[*proto.Finish](relay); !slices.Equal(to, []int{1}) {
		t.Fatalf("Finish then goes to %v", to)
	}
	relay.send(0, 0, &proto.Gone{Host: 1})
	f.expect(control.HostEnded{Host: 2}, control.HostEnded{Host: 1})
}

func TestStreamReachesOnlyAHostThatIsUp(t *testing.T) {
	f := newFixture(t, 0)
	p := <-f.logins[0]
	f.expect(control.HostUp{Host: 0})
	relay.New(relay.Options{Parent: p.Link, Log: slog.New(slog.DiscardHandler), Services: map[string]relay.Service{
		"greet": func(_ context.Context, conn *wire.Conn) error {
			_, err := io.WriteString(conn, "hello")
			return err
		},
	}})
	conn, err := f.session.pool.OpenStream(t.Context(), 0, "greet")
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if text, err := io.ReadAll(conn); string(text) != "hello" || err != nil {
		t.Errorf("read %q, %v", text, err)
	}
	if _, err := f.session.pool.OpenStream(t.Context(), 1, "greet"); err == nil || !strings.Contains(err.Error(), "h1") {
		t.Errorf("a host that is being dialed gave %v", err)
	}
}

func TestDaemonThatEndsUnaskedIsLost(t *testing.T) {
	f := newFixture(t, 0)
	f.up().send(0, 0, &proto.Gone{Host: 1})
	f.expectLoss(1, "without being told to", 2)
}

func TestHeadAuthorizesOnlyLoginsThatItAskedFor(t *testing.T) {
	for _, reconnect := range []time.Duration{0, time.Hour} {
		f := newFixture(t, reconnect)
		relay := f.up()
		p := f.session.pool
		expect := func(when string, by, target int, want bool) {
			t.Helper()
			p.mu.Lock()
			defer p.mu.Unlock()
			if d := p.hosts[by].daemon; p.asked(d, d.link.daemons[target]) != want {
				t.Errorf("%s: allowed is %v", when, !want)
			}
		}
		expect("after the order", 0, 3, true)
		expect("from another relay", 1, 3, false)
		expect("for another branch", 0, 5, false)
		expect("for a child of the head", 0, 0, false)
		expect("once connected", 1, 2, reconnect > 0)
		relay.send(0, 1, &proto.Gone{Host: 2, Err: "killed"})
		f.expectLoss(2, "killed")
		expect("once lost", 1, 2, false)

		relay.send(0, 0, &proto.Sign{Target: 3, Data: "anything"})
		if answer, _ := await[*proto.Login](relay); answer.Err == "" || len(answer.Keys) > 0 {
			t.Errorf("a signature that follows no login is answered with %+v", answer)
		}
	}
}
