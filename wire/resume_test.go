package wire

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/golaunch/golaunch/internal/testenv"
)

// A breakingConn is a connection that breaks once it has carried so many bytes out.
// Some more vanish first, as those in a network's buffers do.
type breakingConn struct {
	net.Conn
	carried, lost int
}

func (f *breakingConn) Write(p []byte) (int, error) {
	n := min(len(p), f.carried)
	f.carried -= n
	if n > 0 {
		if _, err := f.Conn.Write(p[:n]); err != nil {
			return 0, err
		}
	}
	f.lost -= len(p) - n
	if f.lost < 0 {
		_ = f.Close()
		return n, io.ErrClosedPipe
	}
	return len(p), nil
}

func resumableOn(conn io.ReadWriteCloser, limit time.Duration) *resumableConn {
	p := newResumableConn(conn, bufio.NewReader(conn))
	p.mu.Lock()
	defer p.mu.Unlock()
	p.limit = limit
	return p
}

func (c *resumableConn) kept() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.replay.Len()
}

// anySize returns from 1 to limit, with every order of magnitude as likely.
func anySize(random *rand.Rand, limit int) int {
	return 1 + random.IntN(max(1, limit>>random.IntN(18)))
}

func TestResumableConnCarriesExactBytesWhereverItIsCut(t *testing.T) {
	const maxWrite = 256 << 10
	all := noise(3 * maxReplay)
	for seed := range uint64(30) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			testenv.WithFakeClock(t, func(t *testing.T) {
				random := rand.New(rand.NewPCG(seed, 0))
				size := []int{1 << 10, 100 << 10, 1 << 20}[seed%3]
				if seed%10 == 0 {
					size = maxReplay + maxReplay/2
				}
				connect := func() (ends [2]io.ReadWriteCloser) {
					a, b := net.Pipe()
					for i, conn := range []net.Conn{a, b} {
						ends[i] = &breakingConn{conn, anySize(random, max(size/8, 64)) + random.IntN(size/16), anySize(random, size/4) - 1}
					}
					return ends
				}
				conns := connect()
				ends := [2]*resumableConn{resumableOn(conns[0], time.Hour), resumableOn(conns[1], time.Hour)}
				texts := [2][]byte{all[:size], all[len(all)-size:]}
				var transfers, readers sync.WaitGroup
				for i, p := range ends {
					transfers.Go(func() {
						random := rand.New(rand.NewPCG(seed, uint64(1+i)))
						for rest := texts[i]; len(rest) > 0; {
							n, err := p.Write(rest[:min(len(rest), anySize(random, maxWrite))])
							rest = rest[n:]
							if err != nil || p.kept() >= maxReplay+maxWrite {
								t.Errorf("end %d keeps %d bytes after a write with error %v", i, p.kept(), err)
								return
							}
						}
					})
					transfers.Add(1)
					readers.Go(func() {
						got := make([]byte, size)
						if _, err := io.ReadFull(p, got); err != nil || !bytes.Equal(got, texts[1-i]) {
							t.Errorf("end %d did not read what was written; its error is %v", i, err)
						}
						transfers.Done()
						if n, _ := io.Copy(io.Discard, p); n > 0 {
							t.Errorf("end %d read %d bytes too many", i, n)
						}
					})
				}
				done := make(chan struct{})
				go func() { transfers.Wait(); close(done) }()

				cuts := 0
				for finished := false; !finished; cuts++ {
					select {
					case <-done:
						finished = true
						continue
					case <-ends[0].broken:
					case <-time.After(time.Second): // all is still, so bytes have vanished
						ends[0].cut(errors.New("silence"))
						<-ends[0].broken
					}
					// Either end may get the new connection first, and well before the other.
					conns, first := connect(), random.IntN(2)
					err := ends[first].attach(conns[first])
					if random.IntN(2) == 0 {
						synctest.Wait()
					}
					if err := errors.Join(err, ends[1-first].attach(conns[1-first])); err != nil {
						t.Errorf("after %d cuts: %v", cuts, err)
						break
					}
				}
				_, _ = ends[0].Close(), ends[1].Close()
				readers.Wait()
				if cuts < 3 {
					t.Errorf("only %d connections were used", cuts)
				}
			})
		})
	}
}

// resumable runs test on the ends of a link that may be without a connection for limit.
func resumable(t *testing.T, limit time.Duration, test func(t *testing.T, parent, daemon end)) {
	t.Helper()
	simulate(t, func(t *testing.T) {
		parent, daemon := join(t, ConnectResumable)
		for _, e := range []end{parent, daemon} {
			defer e.Close()
			e.SetReconnect(limit)
		}
		synctest.Wait()
		test(t, parent, daemon)
	})
}

func rejoin(t *testing.T, parent, daemon end) net.Conn {
	t.Helper()
	a, b := net.Pipe()
	if err := errors.Join(parent.Reattach(a), daemon.Reattach(b)); err != nil {
		t.Fatal(err)
	}
	synctest.Wait()
	return a
}

func TestSilenceBreaksAResumableLinkAndLosesNothing(t *testing.T) {
	resumable(t, time.Hour, func(t *testing.T, parent, daemon end) {
		for _, e := range []end{parent, daemon} {
			e.Watch(time.Minute)
			e.conn.muted.Store(true)
			e.send(t, 1, []byte("into the void"))
		}
		checkLoss(t, <-parent.Broken(), "")
		time.Sleep(30 * time.Minute)
		rejoin(t, parent, daemon)
		time.Sleep(2 * time.Hour) // the limit no longer runs
		for _, way := range [][2]end{{parent, daemon}, {daemon, parent}} {
			way[0].send(t, 2, nil)
			way[1].expect(t, 1, []byte("into the void"))
			way[1].expect(t, 2, nil)
		}
	})
}

func TestWritersWaitWhileTheReplayBufferIsFull(t *testing.T) {
	testenv.WithFakeClock(t, func(t *testing.T) {
		a, b := net.Pipe()
		p := resumableOn(a, time.Hour)
		_ = b.Close()
		go func() { _, _ = io.Copy(io.Discard, p) }()
		written := make(chan int, 1)
		go func() {
			n, _ := io.CopyBuffer(p, rand.NewChaCha8([32]byte{}), make([]byte, 4<<10))
			written <- int(n)
		}()
		synctest.Wait()
		_ = p.Close()
		if n := <-written; n != maxReplay {
			t.Errorf("a broken stream took %d bytes, want %d", n, maxReplay)
		}
	})
}

func TestBothEndsGiveUpAtTheLimit(t *testing.T) {
	resumable(t, time.Hour, func(t *testing.T, parent, daemon end) {
		_ = parent.conn.Close()
		time.Sleep(time.Hour / 2)
		// A connection on which the peer is never heard restores nothing.
		mute, _ := net.Pipe()
		if err := parent.Reattach(mute); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Hour/2 - time.Second)
		if parent.isDone() || daemon.isDone() {
			t.Fatal("an end gave up early")
		}
		time.Sleep(time.Second)
		if !parent.isDone() || !daemon.isDone() {
			t.Fatal("an end waits beyond the limit")
		}
		parent.expectLoss(t, "not restored within 1h")
		daemon.expectLoss(t, "not restored within 1h")

		late, other := net.Pipe()
		if err := daemon.Reattach(late); err == nil {
			t.Error("a link that had ended took a connection")
		}
		if _, err := other.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			t.Errorf("that connection was not closed: %v", err)
		}
	})
}

func TestEachBreakGetsTheWholeLimit(t *testing.T) {
	resumable(t, time.Hour, func(t *testing.T, parent, daemon end) {
		conn := parent.conn.Conn
		for range 3 {
			_ = conn.Close()
			time.Sleep(59 * time.Minute)
			conn = rejoin(t, parent, daemon)
		}
		parent.send(t, 1, nil)
		daemon.expect(t, 1, nil)
	})
}

func TestPeerThatClosesIsNotWaitedFor(t *testing.T) {
	resumable(t, time.Hour, func(t *testing.T, parent, daemon end) {
		start := time.Now()
		_ = parent.Close()
		daemon.expectLoss(t, "closed")
		if waited := time.Since(start); waited > 0 {
			t.Errorf("it took %v of simulated time", waited)
		}
	})
}

func TestGoodbyeGetsThroughAServerThatDropsWhatItHoldsOnClose(t *testing.T) {
	testenv.WithFakeClock(t, func(t *testing.T) {
		a, b := net.Pipe()
		parent, daemon := resumableOn(&slowConn{Conn: a}, time.Hour), resumableOn(b, time.Hour)
		defer daemon.Close()
		go parent.Close()
		if _, err := daemon.Read(make([]byte, 1)); !errors.Is(describeEnd(err), ErrPeerClosed) || len(daemon.broken) > 0 {
			t.Errorf("the daemon waited, and then got %v", err)
		}
	})
}

// A slowConn takes writes at once, and passes them on later if it is still open.
type slowConn struct {
	net.Conn
	delay time.Duration
}

func (l *slowConn) Write(p []byte) (int, error) {
	p = bytes.Clone(p)
	l.delay += time.Millisecond // keeps them in order
	time.AfterFunc(l.delay, func() { _, _ = l.Conn.Write(p) })
	return len(p), nil
}

func TestBreakAfterTheLastMessageIsFinal(t *testing.T) {
	resumable(t, time.Hour, func(t *testing.T, parent, daemon end) {
		daemon.End()
		if _, _, err := parent.Receive(); !errors.Is(err, io.EOF) {
			t.Fatal(err)
		}
		_ = daemon.conn.Close()
		if !parent.isDone() {
			t.Error("the parent waits for a daemon that has said all")
		}
	})
}

func TestDismissedDaemonStopsWaiting(t *testing.T) {
	resumable(t, time.Hour, func(t *testing.T, parent, daemon end) {
		_ = parent.conn.Close()
		a, b := net.Pipe()
		go func() { _ = daemon.Reattach(b) }()
		if err := Dismiss(a); err != nil || !daemon.isDone() {
			t.Fatalf("Dismiss returned %v, and the daemon goes on", err)
		}
	})
}

func record(length uint32, confirmed uint64, data string) []byte {
	return append(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(nil, length), confirmed), data...)
}

// hear gives records to a stream that has sent ten bytes, and returns what it makes of them.
func hear(records []byte) ([]byte, error) {
	p := resumableOn(struct {
		io.Reader
		io.Writer
		io.Closer
	}{bytes.NewReader(records), io.Discard, io.NopCloser(nil)}, 0)
	defer p.Close()
	_, _ = p.Write(make([]byte, 10))
	data, err := io.ReadAll(p)
	return data, describeEnd(err)
}

func TestDamagedRecordEndsTheStream(t *testing.T) {
	for name, bad := range map[string][]byte{
		"too long":               record(maxRecord+1, 5, ""),
		"confirms the unwritten": record(0, 11, ""),
		"takes back its word":    record(0, 4, ""),
	} {
		data, err := hear(append(record(2, 5, "ok"), bad...))
		if checkLoss(t, err, "damaged record"); string(data) != "ok" {
			t.Errorf("%s: read %q before it", name, data)
		}
	}
}

func FuzzResumableRecords(f *testing.F) {
	f.Add(append(record(2, 0, "ab"), record(1, 10, "c")...))
	f.Add(append(record(0, 3, ""), record(goodbye, 0, "more")...))
	f.Add(record(maxRecord, 1<<63, "short"))
	f.Fuzz(func(t *testing.T, records []byte) {
		var want []byte
		for rest, before := records, uint64(0); len(rest) >= recordHeader; {
			length, confirmed := binary.BigEndian.Uint32(rest), binary.BigEndian.Uint64(rest[4:])
			if length > maxRecord || confirmed < before || confirmed > 10 {
				break
			}
			rest, before = rest[recordHeader:], confirmed
			n := min(int(length), len(rest))
			want, rest = append(want, rest[:n]...), rest[n:]
		}
		if got, err := hear(records); !bytes.Equal(got, want) || errors.Is(err, io.EOF) {
			t.Errorf("read %q, %v; want %q, and an error that is not EOF", got, err, want)
		}
	})
}
