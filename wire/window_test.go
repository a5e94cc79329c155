package wire

import (
	"io"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// A flow is a stream whose writer always has more.
type flow struct {
	from          *Stream
	chunk         int
	written, read atomic.Int64
}

const smallChunk = 32 << 10

func newFlow(parent, daemon end, size int) *flow {
	return flowBetween(daemon.Stdout, parent.Stdout, size)
}

func flowBetween(writer, reader *Stream, size int) *flow {
	f := &flow{from: reader, chunk: size}
	go func() {
		for chunk := make([]byte, size); ; f.written.Add(int64(size)) {
			if _, err := writer.Write(chunk); err != nil {
				return
			}
		}
	}()
	return f
}

// take reads so many bytes, and returns how far ahead the writer then gets.
func (f *flow) take(t *testing.T, size int, pause time.Duration) (ahead int) {
	t.Helper()
	for range size / f.chunk {
		if _, err := f.from.Next(); err != nil {
			t.Fatal(err)
		}
		f.read.Add(int64(f.chunk))
		time.Sleep(pause)
	}
	synctest.Wait()
	return int(f.written.Load() - f.read.Load())
}

func TestAWindowFollowsTheSpeedOfItsReader(t *testing.T) {
	bubble(t, func(t *testing.T, parent, daemon end) {
		f := newFlow(parent, daemon, smallChunk)
		for _, phase := range []struct {
			reader      string
			size        int
			pause       time.Duration
			least, most int
		}{
			{"absent", 0, 0, minWindow / 2, minWindow},
			{"slow", 2 << 20, time.Second, minWindow / 2, minWindow},
			{"fast", 2 << 20, time.Millisecond, maxWindow / 2, maxWindow},
			{"slow again", 8 << 20, time.Second, minWindow / 2, minWindow},
		} {
			if ahead := f.take(t, phase.size, phase.pause); ahead < phase.least || ahead > phase.most {
				t.Errorf("when the reader is %s, the writer gets %d bytes ahead; want %d to %d", phase.reader, ahead, phase.least, phase.most)
			}
		}
	})
}

func TestRepetitiveOutputGetsNoFurtherAheadThanItsRatioAllows(t *testing.T) {
	bubble(t, func(t *testing.T, parent, daemon end) {
		daemon.Stdout.Compress = true
		f := newFlow(parent, daemon, smallChunk)
		for _, size := range []int{0, 64 << 20} {
			if ahead, most := f.take(t, size, time.Second), maxRatio*minWindow+smallChunk; ahead < most/2 || ahead > most {
				t.Errorf("after %d bytes, the writer gets %d ahead; want about %d", size, ahead, most)
			}
		}
	})
}

func TestLargeChunksDoNotMakeASlowReaderLookFast(t *testing.T) {
	bubble(t, func(t *testing.T, parent, daemon end) {
		f := newFlow(parent, daemon, minWindow)
		f.take(t, 2<<20, 2*drainTime)
		for range 8 {
			if ahead := f.take(t, minWindow, 2*drainTime); ahead > minWindow {
				t.Fatalf("the writer gets %d bytes ahead", ahead)
			}
		}
	})
}

func TestLargeChunksDoNotMakeASlowLinkLookFast(t *testing.T) {
	for packetTime, grows := range map[time.Duration]bool{time.Millisecond: true, time.Second: false} {
		bubble(t, func(t *testing.T, parent, daemon end) {
			daemon.conn.packetTime.Store(int64(packetTime))
			if _, err := daemon.Stdout.Write(make([]byte, minWindow*3/4)); err != nil {
				t.Fatal(err)
			}
			if _, err := parent.Stdout.Next(); err != nil {
				t.Fatal(err)
			}
			w := parent.Stdout.raw.(*windowed)
			if w.beginChunk(); w.size > minWindow != grows {
				t.Errorf("at %v a packet, the window has %d bytes", packetTime, w.size)
			}
		})
	}
}

func TestWindowOfInputGrowsOnlyOverALongRoundTrip(t *testing.T) {
	for roundTrip, grows := range map[time.Duration]bool{time.Millisecond: false, 200 * time.Millisecond: true} {
		simulate(t, func(t *testing.T) {
			parent, daemon := join(t, func(conn io.ReadWriteCloser) (*Link, error) {
				time.Sleep(roundTrip)
				return Connect(conn)
			})
			defer parent.Close()
			defer daemon.Close()
			if ahead := flowBetween(parent.Stdin, daemon.Stdin, smallChunk).take(t, 2<<20, 0); ahead > minWindow != grows {
				t.Errorf("over a round trip of %v, the writer gets %d bytes ahead", roundTrip, ahead)
			}
		})
	}
}

func TestWindowsShareOneBudgetAndGiveItBack(t *testing.T) {
	simulate(t, func(t *testing.T) {
		const links = 12
		var all []end
		total := 0
		for range links {
			parent, daemon := join(t, Connect)
			all = append(all, parent, daemon)
			total += newFlow(parent, daemon, smallChunk).take(t, 1<<20, 0)
		}
		if total < windowBudget/2 || total > windowBudget+links*minWindow {
			t.Errorf("%d stalled readers keep %d bytes", links, total)
		}
		for _, e := range all {
			_ = e.Close()
		}
		parent, daemon := join(t, Connect)
		defer parent.Close()
		defer daemon.Close()
		if ahead := newFlow(parent, daemon, smallChunk).take(t, 1<<20, 0); ahead < maxWindow/2 {
			t.Errorf("after they have closed, a window grows only to %d bytes", ahead)
		}
	})
}
