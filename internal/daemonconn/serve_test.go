package daemonconn

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/golaunch/golaunch/internal/output"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/role"
	"github.com/golaunch/golaunch/wire"
)

// A fixture is a served link whose daemon the test plays.
type fixture struct {
	*testing.T
	setup  proto.Setup
	stdout io.Writer
	stderr string              // what the login prints
	endErr error               // what the parent reads in place of EOF
	exit   error               // what closing the login returns
	attach func(conn net.Conn) // answers a second login; nil refuses it

	conn           net.Conn // the daemon's end
	parent, daemon *wire.Link
	mergers        [2]*output.Merger
	events         chan string
}

type login struct {
	net.Conn
	f *fixture
}

func (l login) Read(p []byte) (int, error) {
	n, err := l.Conn.Read(p)
	if err != nil && l.f.endErr != nil {
		err = l.f.endErr
	}
	return n, err
}

func (l login) Close() error { return errors.Join(l.Conn.Close(), l.f.exit) }

func (f *fixture) start(t *testing.T) *fixture {
	f.T, f.events = t, make(chan string, 100)
	f.setup.Remote = true
	if f.setup.Timeout == 0 {
		f.setup.Timeout = time.Hour
	}
	if f.stdout == nil {
		f.stdout = io.Discard
	}
	var accepting, serving sync.WaitGroup
	d := &Daemon{Setup: &f.setup, Log: slog.New(slog.DiscardHandler)}
	d.Open = func(_ context.Context, command string, stderr io.Writer) (io.ReadWriteCloser, error) {
		near, far := net.Pipe()
		switch {
		case command == role.Keeper:
			fmt.Fprint(stderr, f.stderr)
			f.conn = far
			accepting.Go(func() { f.daemon, _ = wire.Accept(far) })
		case f.attach == nil:
			return nil, syscall.EHOSTUNREACH
		default:
			go f.attach(far)
		}
		return login{near, f}, nil
	}
	var err error
	f.parent, err = d.Dial(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	accepting.Wait()
	f.daemon.SetReconnect(f.setup.Reconnect)
	if _, _, err := f.daemon.Receive(); err != nil {
		t.Fatal(err)
	}
	f.mergers = [2]*output.Merger{output.NewMerger(f.stdout, output.Text(nil), nil), output.NewMerger(io.Discard, output.Text(nil), nil)}
	serving.Go(func() {
		d.Serve(t.Context(), f.parent, Parent{
			Mergers:      f.mergers,
			Receive:      func(_ proto.Header, m proto.Message) { f.events <- fmt.Sprintf("%T", m) },
			AfterOutput:  func(h proto.Header, m proto.Message) { f.events <- fmt.Sprint("mark ", h, m) },
			Reconnecting: func(restored bool, _ error) { f.events <- fmt.Sprint("restored ", restored) },
			Gone:         func(err error, ended bool) { f.events <- fmt.Sprint("gone, ended ", ended, ": ", err) },
		})
	})
	t.Cleanup(func() {
		_ = f.daemon.Close()
		serving.Wait()
		_, _ = f.mergers[0].Close(), f.mergers[1].Close()
	})
	return f
}

// expect checks how the next events begin.
func (f *fixture) expect(events ...string) {
	f.Helper()
	for _, want := range events {
		select {
		case got := <-f.events:
			if !strings.HasPrefix(got+"$", want) {
				f.Fatalf("got  %s\nwant %s", got, want)
			}
		case <-time.After(time.Minute):
			f.Fatalf("nothing happened; want %s", want)
		}
	}
}

func (f *fixture) write(pieces ...output.Piece) {
	var batch []byte
	for _, p := range pieces {
		batch = output.Records(batch, p)
	}
	if _, err := f.daemon.Stdout.Write(batch); err != nil {
		f.Fatal(err)
	}
}

// end ends the link in order.
func (f *fixture) end() {
	_, _ = f.daemon.Stdout.End(), f.daemon.Stderr.End()
	f.daemon.End()
	_, _, _ = f.daemon.Receive()
	_ = f.daemon.Close()
}

// answer returns an attach function that says a line, and then calls then.
func answer(line string, then func(net.Conn)) func(net.Conn) {
	return func(conn net.Conn) {
		fmt.Fprint(conn, AttachHello)
		_, _ = ReadLine(conn)
		fmt.Fprint(conn, line)
		then(conn)
	}
}

func TestGoneSaysWhetherTheDaemonKnows(t *testing.T) {
	exit := func(code string) error { return exec.Command("sh", "-c", "exit "+code).Run() }
	cut := func(f *fixture) { _ = f.conn.Close() }
	resumable := proto.Setup{Reconnect: time.Hour}
	for name, c := range map[string]struct {
		fixture
		act    func(*fixture)
		events []string
	}{
		"in order": {fixture{}, (*fixture).end, []string{"gone, ended true: <nil>"}},
		"closed": {fixture{}, cut, []string{
			"gone, ended true: the connection was closed; check the host and its network, or ride out such breaks with Job.Reconnect$"}},
		"crashed": {fixture{stderr: "out of memory\n", exit: exit("2")}, cut, []string{
			"gone, ended true: the connection was closed (exit status 2); its last output was:\n    out of memory$"}},
		"ssh failed":  {fixture{exit: exit("255")}, cut, []string{"gone, ended false: the connection was closed (exit status 255)"}},
		"reset":       {fixture{endErr: syscall.ECONNRESET}, cut, []string{"gone, ended false: the connection broke: connection reset"}},
		"failed here": {fixture{}, func(f *fixture) { f.parent.Fail(errors.New("bad")) }, []string{"gone, ended false: bad"}},
		"closed here": {fixture{}, func(f *fixture) { _ = f.parent.Close() }, []string{"gone, ended false: the link was closed on this end"}},
		"silent": {fixture{}, func(f *fixture) { f.parent.Watch(40 * time.Millisecond) }, []string{
			"gone, ended false: the connection was silent for 40ms, which is the Job.HostTimeout; check"}},
		"goodbye": {fixture{setup: resumable}, func(f *fixture) { _ = f.daemon.Close() }, []string{"gone, ended true: the connection was closed$"}},
		"not found again": {fixture{setup: resumable, attach: answer(AttachGone, func(net.Conn) {})}, cut, []string{
			"restored false", "gone, ended true: the connection was closed, and its daemon is no longer running"}},
		"not reached again": {fixture{setup: proto.Setup{Reconnect: time.Second}}, cut, []string{
			"restored false", "gone, ended false: the connection was closed, and was not restored within 1s; the last login failed: no route to host$"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := c.start(t)
			c.act(f)
			f.expect(c.events...)
		})
	}
}

func TestABrokenLinkIsRestoredAndSaysSo(t *testing.T) {
	f := &fixture{setup: proto.Setup{Reconnect: time.Hour}}
	f.attach = answer(AttachFound, func(conn net.Conn) { _ = f.daemon.Reattach(conn) })
	f.start(t)
	_ = f.conn.Close()
	f.expect("restored false", "restored true")
	m, _ := proto.Encode(proto.Header{}, &proto.Time{})
	f.daemon.Send(m)
	f.expect("*proto.Time")
}

func TestEachGenerationHasItsOwnAddress(t *testing.T) {
	if a, b := Address(&proto.Setup{Host: 1, Generation: 11}), Address(&proto.Setup{Host: 1, Generation: 12}); a == b {
		t.Errorf("both are %s", a)
	}
}

// A stuckWriter blocks until it is released.
type stuckWriter struct{ entered, released chan struct{} }

func (w stuckWriter) Write(p []byte) (int, error) {
	w.entered <- struct{}{}
	<-w.released
	return len(p), nil
}

func stuckFixture(t *testing.T) (*fixture, stuckWriter) {
	w := stuckWriter{make(chan struct{}, 10), make(chan struct{})}
	f := (&fixture{stdout: w}).start(t)
	f.write(output.Piece{Data: []byte("stuck\n")})
	<-w.entered
	return f, w
}

func TestAMarkWaitsBehindOutputUntilThatIsAbandoned(t *testing.T) {
	f, w := stuckFixture(t)
	defer close(w.released)
	mark, _ := Mark(proto.Header{Session: 1, From: 2}, &proto.OutputDone{Restart: 3, Job: 4})
	line := output.Piece{Data: []byte("waiting\n")}
	f.write(line, mark, line)
	f.write(mark)
	f.end()
	f.expect("gone, ended true: <nil>")
	f.mergers[0].Abandon()
	f.expect("mark {1 2} &{3 4 false 0 0}", "mark {1 2} &{3 4 false 0 0}")
}

func TestADamagedMarkFailsTheLink(t *testing.T) {
	f := new(fixture).start(t)
	_, _ = f.daemon.Stdout.Write(output.Records(nil, output.Piece{Mark: "\xff"})) // the link may fail before this returns
	f.expect("gone, ended false: the link carried a message of unknown kind 255")
}

func TestDamageAfterAnOrderlyEndIsReportedToo(t *testing.T) {
	f, w := stuckFixture(t)
	f.write(output.Piece{Data: []byte("waiting\n")}, output.Piece{Mark: "\xff"})
	f.end()
	f.expect("gone, ended true: <nil>")
	close(w.released)
	f.expect("gone, ended true: the link carried a message of unknown kind")
}
