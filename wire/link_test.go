package wire

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/golaunch/golaunch/internal/testenv"
)

// simulate runs test in a synctest bubble. There time is simulated, a hang is
// an immediate failure, and so is a goroutine that outlives the test.
func simulate(t *testing.T, test func(*testing.T)) {
	t.Helper()
	// yamux keeps timers in a global pool, and a timer must not leave its
	// bubble. Two collections empty every pool.
	defer runtime.GC()
	defer runtime.GC()
	testenv.WithFakeClock(t, test)
}

// A faultyConn is one end of a connection, whose outgoing half can be interfered with.
type faultyConn struct {
	net.Conn
	sent   atomic.Int64
	muted  atomic.Bool // writes vanish
	broken atomic.Bool // writes fail

	packetTime atomic.Int64 // if set, how long each 32 KiB of large writes takes
}

func (c *faultyConn) Write(p []byte) (int, error) {
	switch {
	case c.muted.Load():
		return len(p), nil
	case c.broken.Load():
		return 0, io.ErrClosedPipe
	}
	c.sent.Add(int64(len(p)))
	const packet = bulk
	written := 0
	for pause := time.Duration(c.packetTime.Load()); pause > 0 && len(p)-written >= packet; written += packet {
		_, _ = c.Conn.Write(p[written:][:packet]) // the last part fails too
		time.Sleep(pause / 2)
	}
	if written == len(p) {
		return written, nil
	}
	n, err := c.Conn.Write(p[written:])
	return written + n, err
}

// An end is a link and its connection.
type end struct {
	*Link
	conn *faultyConn
}

// join returns the two ends of a new link, whose parent starts with connect.
func join(t *testing.T, connect func(io.ReadWriteCloser) (*Link, error)) (parent, daemon end) {
	t.Helper()
	a, b := net.Pipe()
	parent, daemon = end{conn: &faultyConn{Conn: a}}, end{conn: &faultyConn{Conn: b}}
	var parentErr, daemonErr error
	var wg sync.WaitGroup
	wg.Go(func() { daemon.Link, daemonErr = Accept(daemon.conn) })
	parent.Link, parentErr = connect(parent.conn)
	wg.Wait()
	if err := errors.Join(parentErr, daemonErr); err != nil {
		t.Fatal(err)
	}
	return parent, daemon
}

// bubble runs test on the two ends of a link.
func bubble(t *testing.T, test func(t *testing.T, parent, daemon end)) {
	t.Helper()
	simulate(t, func(t *testing.T) {
		parent, daemon := join(t, Connect)
		defer parent.Close()
		defer daemon.Close()
		synctest.Wait()
		test(t, parent, daemon)
	})
}

func (e end) send(t *testing.T, kind byte, payload []byte) {
	t.Helper()
	m, err := NewMessage(kind, payload)
	if err != nil {
		t.Fatal(err)
	}
	e.Send(m)
}

func (e end) expect(t *testing.T, kind byte, payload []byte) {
	t.Helper()
	gotKind, got, err := e.Receive()
	if err != nil || gotKind != kind || !bytes.Equal(got, payload) {
		t.Fatalf("received kind %d, %.40q, %v; want kind %d, %.40q", gotKind, got, err, kind, payload)
	}
}

func (e end) expectLoss(t *testing.T, cause string) {
	t.Helper()
	_, _, err := e.Receive()
	checkLoss(t, err, cause)
}

func checkLoss(t *testing.T, err error, cause string) {
	t.Helper()
	if err == nil || errors.Is(err, io.EOF) || !strings.Contains(err.Error(), cause) {
		t.Fatalf("the error is %v; want one that says %q and is not EOF", err, cause)
	}
}

func (e end) isDone() bool {
	synctest.Wait()
	select {
	case <-e.Done():
		return true
	default:
		return false
	}
}

func noise(n int) []byte {
	p := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(p)
	return p
}

// drain returns the rest of a stream, and the error that ended it.
func drain(s *Stream) ([]byte, error) {
	var all []byte
	for {
		chunk, err := s.Next()
		if err != nil {
			return all, err
		}
		all = append(all, chunk...)
	}
}

func TestMessagesArriveInOrderInBothDirections(t *testing.T) {
	bubble(t, func(t *testing.T, parent, daemon end) {
		payloads := [][]byte{nil, noise(minCompress), make([]byte, minCompress), noise(batchSize), noise(1 << 20), make([]byte, MaxMessage)}
		for i := range 1000 {
			payloads = append(payloads, []byte(strconv.Itoa(i)))
		}
		for _, way := range [][2]end{{parent, daemon}, {daemon, parent}} {
			for i, p := range payloads {
				way[0].send(t, byte(i), p)
			}
			for i, p := range payloads {
				way[1].expect(t, byte(i), p)
			}
		}
	})
}

func TestSendingLeavesAMessageUnchanged(t *testing.T) {
	bubble(t, func(t *testing.T, parent, daemon end) {
		payload := make([]byte, 4*minCompress) // compressed, so its frame has room to spare
		m, _ := NewMessage(1, payload)
		before := bytes.Clone(m.frame[:cap(m.frame)])
		for range 100 {
			parent.Send(m)
			daemon.Send(m)
		}
		for range 100 {
			parent.expect(t, 1, payload)
			daemon.expect(t, 1, payload)
		}
		if !bytes.Equal(before, m.frame[:cap(m.frame)]) {
			t.Error("a link wrote into a message that other links share")
		}
	})
}

func TestOversizedWritesAreRefusedAndTheLinkGoesOn(t *testing.T) {
	bubble(t, func(t *testing.T, parent, daemon end) {
		if _, err := NewMessage(1, make([]byte, MaxMessage+1)); err == nil {
			t.Error("an oversized message was accepted")
		}
		if _, err := daemon.Stdout.Write(make([]byte, maxChunk+1)); err == nil {
			t.Error("an oversized chunk was accepted")
		}
		daemon.send(t, 1, nil)
		parent.expect(t, 1, nil)
	})
}

func TestChunksAreCompressedOnlyWhenAskedAndWorthIt(t *testing.T) {
	text := bytes.Repeat([]byte("step 1: loss 0.25\n"), 4000)
	for _, c := range []struct {
		name             string
		data             []byte
		compress, shrunk bool
	}{
		{"text", text, true, true},
		{"not asked", text, false, false},
		{"short", text[:minCompress-1], true, false},
		{"noise", noise(len(text)), true, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			bubble(t, func(t *testing.T, parent, daemon end) {
				daemon.Stdout.Compress = c.compress
				before := daemon.conn.sent.Load()
				if _, err := daemon.Stdout.Write(c.data); err != nil {
					t.Fatal(err)
				}
				if got, err := parent.Stdout.Next(); err != nil || !bytes.Equal(got, c.data) {
					t.Fatalf("got %d bytes that differ, %v", len(got), err)
				}
				sent := int(daemon.conn.sent.Load() - before)
				if sent < len(c.data) != c.shrunk || sent > len(c.data)+128 {
					t.Errorf("%d bytes travelled as %d", len(c.data), sent)
				}
			})
		})
	}
}

func TestEndReadsAsEOFAndLaterMessagesAreDropped(t *testing.T) {
	bubble(t, func(t *testing.T, parent, daemon end) {
		daemon.send(t, 1, nil)
		daemon.End()
		daemon.send(t, 2, nil)
		if err := daemon.Stdout.End(); err != nil {
			t.Fatal(err)
		}
		parent.expect(t, 1, nil)
		if _, _, err := parent.Receive(); !errors.Is(err, io.EOF) {
			t.Errorf("Receive returned %v, want EOF", err)
		}
		if _, err := parent.Stdout.Next(); !errors.Is(err, io.EOF) {
			t.Errorf("Next returned %v, want EOF", err)
		}
		synctest.Wait()
		_ = daemon.Close()
		if kind, _, err := parent.Receive(); err == nil {
			t.Errorf("message %d arrived after the end", kind)
		}
	})
}

func TestALostConnectionNeverReadsAsEOF(t *testing.T) {
	bubble(t, func(t *testing.T, parent, daemon end) {
		_, _ = daemon.Stderr.raw.Write(appendHeader(nil, 10, formPlain, 0)) // cut inside a frame
		_ = daemon.conn.Close()
		parent.expectLoss(t, "the connection was closed")
		for _, s := range []*Stream{parent.Stdout, parent.Stderr} {
			_, err := s.Next()
			checkLoss(t, err, "the connection was closed")
		}
		_, err := parent.Stdin.Write([]byte("x"))
		checkLoss(t, err, "the connection was closed")
	})
}

func TestAStalledStreamDelaysNothingElseAndLosesNothing(t *testing.T) {
	bubble(t, func(t *testing.T, parent, daemon end) {
		parent.Watch(time.Minute)
		daemon.Watch(time.Minute)
		chunk := noise(64 << 10)
		const chunks = 32
		var written atomic.Int32
		go func() {
			for range chunks {
				_, _ = daemon.Stdout.Write(chunk)
				written.Add(1)
			}
			_ = daemon.Stdout.End()
		}()
		time.Sleep(time.Hour) // longer than any of yamux's own timers
		if n := written.Load(); n > 4 {
			t.Errorf("%d chunks were buffered for a reader that takes none", n)
		}
		daemon.send(t, 1, nil)
		parent.expect(t, 1, nil)
		_, _ = daemon.Stderr.Write([]byte("warning"))
		if got, err := parent.Stderr.Next(); string(got) != "warning" {
			t.Errorf("stderr gave %q, %v", got, err)
		}
		if got, err := drain(parent.Stdout); !errors.Is(err, io.EOF) || !bytes.Equal(got, bytes.Repeat(chunk, chunks)) {
			t.Errorf("stdout gave %d bytes, %v", len(got), err)
		}
	})
}

func TestLastMessagesCanBeReadAfterTheConnectionHasEnded(t *testing.T) {
	bubble(t, func(t *testing.T, parent, daemon end) {
		// A failed write is often the first sign of a peer that is going.
		parent.conn.broken.Store(true)
		parent.send(t, 1, nil)
		synctest.Wait()

		words := noise(200 << 10) // enough that reading it sends a window update
		_, _ = daemon.Stderr.Write(words)
		daemon.send(t, 2, []byte("goodbye"))
		synctest.Wait()
		_ = daemon.Close()
		<-parent.Done()
		_ = parent.Close()

		parent.expect(t, 2, []byte("goodbye"))
		got, err := drain(parent.Stderr)
		if !bytes.Equal(got, words) {
			t.Errorf("got %d of %d bytes", len(got), len(words))
		}
		checkLoss(t, err, "the connection was closed")
	})
}

func TestCloseUnblocksReadersAndWriters(t *testing.T) {
	bubble(t, func(t *testing.T, parent, _ end) {
		errs := make(chan error, 3)
		go func() { _, _, err := parent.Receive(); errs <- err }()
		go func() { _, err := parent.Stdout.Next(); errs <- err }()
		go func() { _, err := parent.Stdin.Write(noise(1 << 20)); errs <- err }()
		parent.send(t, 1, noise(1<<20))
		synctest.Wait()
		_ = parent.Close()
		for range cap(errs) {
			checkLoss(t, <-errs, "closed on this end")
		}
	})
}

func TestTheFirstCauseOfFailureWins(t *testing.T) {
	bubble(t, func(t *testing.T, parent, daemon end) {
		parent.Fail(errors.New("first"))
		parent.Fail(errors.New("second"))
		parent.expectLoss(t, "first")
		daemon.expectLoss(t, "the connection was closed")
	})
}

func TestAPeerThatReadsNoMessagesIsGivenUp(t *testing.T) {
	bubble(t, func(t *testing.T, parent, _ end) {
		m, _ := NewMessage(1, noise(maxWindow))
		parent.Send(m)
		synctest.Wait() // the writer is now stuck
		for range maxQueued / maxWindow {
			parent.Send(m)
		}
		parent.expectLoss(t, "messages unread")
	})
}

func TestSilenceEndsTheLinkAfterTheTimeout(t *testing.T) {
	bubble(t, func(t *testing.T, parent, daemon end) {
		const timeout = 8 * time.Second
		parent.Watch(timeout)
		daemon.Watch(timeout)
		time.Sleep(10 * timeout)
		if parent.isDone() || daemon.isDone() {
			t.Fatal("heartbeats did not keep an idle link alive")
		}
		daemon.conn.muted.Store(true)
		time.Sleep(timeout - time.Second)
		if parent.isDone() {
			t.Fatal("the link ended before the timeout")
		}
		time.Sleep(2 * time.Second)
		if !parent.isDone() {
			t.Fatal("the link outlasted the timeout")
		}
		parent.expectLoss(t, "silent for 8s")
	})
}

func TestSilenceIsIgnoredOnlyWhileAskedFor(t *testing.T) {
	bubble(t, func(t *testing.T, _, daemon end) {
		const timeout = 8 * time.Second
		daemon.Watch(timeout)
		daemon.SetPatient(true)
		time.Sleep(100 * timeout)
		synctest.Wait()
		daemon.SetPatient(false)
		time.Sleep(timeout - time.Second)
		if daemon.isDone() {
			t.Fatal("ignored silence was counted")
		}
		daemon.expectLoss(t, "silent")
	})
}

func TestBadFramesAreErrorsAndAllocateLittle(t *testing.T) {
	claim := func(packed ...byte) []byte {
		return append(appendHeader(nil, len(packed), formCompressed, 0), packed...)
	}
	for name, c := range map[string]struct {
		frame []byte
		cause string
	}{
		"length over the limit":          {[]byte{0xff, 0xff, 0xff, 0xff, formPlain, 0}, "over the limit"},
		"length with nothing behind it":  {appendHeader(nil, MaxMessage, formPlain, 0), "closed"},
		"unpacked length over the limit": {claim(0xff, 0xff, 0xff, 0xff, 0x07), "over the limit"},
		"damaged compression":            {claim(100, 0xff, 0xff), "damaged"},
		"unknown form":                   {appendHeader(nil, 0, 99, 0), "unknown form 99"},
	} {
		t.Run(name, func(t *testing.T) {
			s := replay(c.frame, MaxMessage)
			_, err := s.Next()
			checkLoss(t, err, c.cause)
			if held := cap(s.in) + cap(s.unpacked); held > 1<<20 {
				t.Errorf("a frame of %d bytes made the reader allocate %d", len(c.frame), held)
			}
		})
	}
}

// replay returns a stream on which frames arrive, and which is then lost.
func replay(frames []byte, limit int) *Stream {
	conn := new(transport)
	conn.fail(ErrPeerClosed)
	return &Stream{conn: conn, raw: bytes.NewBuffer(frames), limit: limit}
}

func FuzzFramesStayWithinTheLimit(f *testing.F) {
	f.Add(appendFrame(nil, 1, []byte("hello"), false))
	f.Add(appendHeader(appendFrame(nil, 1, make([]byte, minCompress), true), 0, formEnd, 0))
	f.Fuzz(func(t *testing.T, frames []byte) {
		for s := replay(frames, 4096); ; {
			chunk, err := s.Next()
			if err != nil {
				return
			}
			if len(chunk) > s.limit {
				t.Fatalf("got a chunk of %d bytes", len(chunk))
			}
		}
	})
}

// A script is a peer that says a fixed text and hears nothing.
type script struct{ io.Reader }

func (script) Write(p []byte) (int, error) { return len(p), nil }
func (script) Close() error                { return nil }

func TestAFailedHandshakeSaysWhy(t *testing.T) {
	for name, c := range map[string]struct{ said, cause string }{
		"other version":  {marker + "999\n", `version "999"`},
		"version 1":      {marker + "1 resume\n", `version "1"`},
		"other messages": {marker + version + " 0123\n", `other messages (schema "0123"`},
		"no schema":      {marker + version + "\n", "other messages"},
		"nothing":        {"", "closed before the handshake"},
		"shell error":    {"sh: not found\n", `after "sh: not found\n"`},
		"endless noise":  {strings.Repeat("y\n", maxNoise), "no handshake in the first"},
	} {
		t.Run(name, func(t *testing.T) {
			for _, open := range []func(io.ReadWriteCloser) (*Link, error){Connect, Accept} {
				_, err := open(script{strings.NewReader(c.said)})
				checkLoss(t, err, c.cause)
			}
		})
	}
}

func TestNoiseBeforeTheGreetingIsSkipped(t *testing.T) {
	simulate(t, func(t *testing.T) {
		a, b := net.Pipe()
		go func() {
			_, _ = io.WriteString(b, "Welcome!\nno newline")
			if l, err := Accept(b); err == nil {
				<-l.Done()
				_ = l.Close()
			}
		}()
		l, err := Connect(a)
		if err != nil {
			t.Fatal(err)
		}
		_ = l.Close()
	})
}

func TestNoiseAfterTheGreetingIsAnError(t *testing.T) {
	simulate(t, func(t *testing.T) {
		_, err := Accept(script{strings.NewReader(marker + version + " " + schema + "\nthis is not a yamux frame")})
		checkLoss(t, err, "damaged")
	})
}
