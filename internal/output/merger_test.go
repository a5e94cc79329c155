package output

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/golaunch/golaunch/internal/testenv"
)

// The tests run in synctest bubbles, where a sleep only advances a simulated clock.

// A screen records what is written to it.
type screen struct {
	mu    sync.Mutex
	text  []byte
	delay time.Duration // of each write
}

func (s *screen) Write(p []byte) (int, error) {
	time.Sleep(s.delay)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.text = append(s.text, p...)
	return len(p), nil
}

func (s *screen) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return string(s.text)
}

// after checks what the screen shows once d has passed.
func (s *screen) after(t *testing.T, d time.Duration, want string) {
	t.Helper()
	time.Sleep(d)
	synctest.Wait()
	if got := s.String(); got != want {
		t.Errorf("the output is %.200q, want %.200q", got, want)
	}
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func ignore(error) {}

// A writer is one rank's stdout.
type writer struct {
	feed *Feed
	from Origin
}

func newWriter(m *Merger, rank int) writer { return writer{m.NewFeed(), Origin{Rank: rank, FD: 1}} }

func (w writer) say(text string) { _ = w.feed.Put([]Piece{{From: w.from, Data: []byte(text)}}) }
func (w writer) end()            { _ = w.feed.Put([]Piece{{From: w.from, End: true}}) }

// newDaemon returns a merger that feeds head, as a daemon's does over its link.
func newDaemon(t *testing.T, head *Merger) *Merger {
	feed := head.NewFeed()
	return NewMerger(writerFunc(func(batch []byte) (int, error) {
		pieces, err := ParseRecords(nil, batch, 1)
		return len(batch), errors.Join(err, feed.Put(pieces))
	}), Records, func(err error) { t.Error(err) })
}

// twoRanks runs test on a merger with two writers.
func twoRanks(t *testing.T, test func(t *testing.T, s *screen, a, b writer)) {
	t.Helper()
	testenv.WithFakeClock(t, func(t *testing.T) {
		s := new(screen)
		m := NewMerger(s, Text(nil), ignore)
		defer m.Close()
		test(t, s, newWriter(m, 0), newWriter(m, 1))
	})
}

func TestCompleteLinesPassAtOnceAndOvertakeUnfinishedOnes(t *testing.T) {
	twoRanks(t, func(t *testing.T, s *screen, a, b writer) {
		a.say("one\ntw")
		b.say("other\n")
		s.after(t, 0, "one\nother\n")
		a.say("o\n")
		s.after(t, 0, "one\nother\ntwo\n")
	})
}

func TestAPromptShowsWithin100msThroughDaemonAndHead(t *testing.T) {
	testenv.WithFakeClock(t, func(t *testing.T) {
		s := new(screen)
		head := NewMerger(s, Text(nil), ignore)
		defer head.Close()
		daemon := newDaemon(t, head)
		defer daemon.Close()
		w := newWriter(daemon, 0)
		w.say("name? ")
		s.after(t, 100*time.Millisecond, "name? ")
		w.say("\r50%")
		s.after(t, 0, "name? \r50%")
		s.after(t, time.Hour, "name? \r50%")
	})
}

func TestAShownLineHoldsOthersBackUntilItEnds(t *testing.T) {
	for name, c := range map[string]struct {
		finish func(writer)
		want   string
	}{
		"with a newline":  {func(w writer) { w.say("done\n") }, "wait...done\nother\n"},
		"with its writer": {writer.end, "wait...\nother\n"},
	} {
		t.Run(name, func(t *testing.T) {
			twoRanks(t, func(t *testing.T, s *screen, a, b writer) {
				a.say("wait...")
				s.after(t, showAfter, "wait...")
				go b.say("other\n")
				s.after(t, holdFor/2, "wait...")
				c.finish(a)
				s.after(t, 0, c.want)
			})
		})
	}
}

func TestAShownLineIsCutAfterASecondEvenIfItKeepsGrowing(t *testing.T) {
	twoRanks(t, func(t *testing.T, s *screen, a, b writer) {
		a.say("1")
		s.after(t, showAfter, "1")
		go b.say("other\n")
		s.after(t, 999*time.Millisecond, "1")
		a.say("2")
		s.after(t, time.Millisecond, "12\nother\n")
		a.say("3\n")
		s.after(t, 0, "12\nother\n3\n")
	})
}

func TestTimeUnderBackPressureDoesNotCutALine(t *testing.T) {
	testenv.WithFakeClock(t, func(t *testing.T) {
		s := &screen{delay: time.Minute}
		m := NewMerger(s, Text(nil), ignore)
		defer m.Close()
		a, b := newWriter(m, 0), newWriter(m, 1)
		a.say("first ")
		time.Sleep(time.Second)
		go b.say("other\n")
		s.after(t, time.Minute-time.Second+showAfter+holdFor/2, "first ")
		a.say("half\n")
		s.after(t, time.Hour, "first half\nother\n")
	})
}

func TestOnlyAFastReaderGetsLargeBatches(t *testing.T) {
	testenv.WithFakeClock(t, func(t *testing.T) {
		var delay time.Duration
		var last int
		m := NewMerger(writerFunc(func(batch []byte) (int, error) {
			time.Sleep(delay)
			last = len(batch)
			return last, nil
		}), Text(nil), ignore)
		defer m.Close()
		w, text := newWriter(m, 0), strings.Repeat("1234567\n", largeBatch/8)
		for _, phase := range []struct {
			delay        time.Duration
			pieces, want int
		}{{0, 1, smallBatch}, {0, largeAfter / largeBatch, largeBatch}, {time.Second, 2, smallBatch}} {
			delay = phase.delay
			for range phase.pieces {
				w.say(text)
			}
			if last != phase.want {
				t.Errorf("after %d pieces at %v a write, a batch has %d bytes; want %d", phase.pieces, delay, last, phase.want)
			}
		}
	})
}

func TestAnUnfinishedLineDoesNotThrottleAFloodingRank(t *testing.T) {
	twoRanks(t, func(t *testing.T, s *screen, a, b writer) {
		a.say("\r10%")
		lines := strings.Repeat("flood\n", 1000)
		for range 100 {
			b.say(lines)
			time.Sleep(time.Millisecond)
		}
		s.after(t, 0, strings.Repeat(lines, 100))
		s.after(t, 100*time.Millisecond, strings.Repeat(lines, 100)+"\r10%")
	})
}

func TestUnfinishedLinesTakeBoundedMemory(t *testing.T) {
	testenv.WithFakeClock(t, func(t *testing.T) {
		m := NewMerger(io.Discard, Records, ignore)
		defer m.Close()
		text := strings.Repeat("x", maxLine)
		const ranks = 24
		for rank := range ranks {
			newWriter(m, rank).say(text)
			synctest.Wait()
			written, _ := m.Progress()
			if kept := (rank+1)*len(text) - int(written); kept > maxPending {
				t.Fatalf("%d ranks made the merger keep %d bytes", rank+1, kept)
			}
		}
	})
}

func TestCloseWritesUnfinishedLinesAndAddsNothing(t *testing.T) {
	testenv.WithFakeClock(t, func(t *testing.T) {
		s := new(screen)
		m := NewMerger(s, Text(nil), ignore)
		newWriter(m, 0).say("last words")
		if err := m.Close(); err != nil {
			t.Error(err)
		}
		s.after(t, 0, "last words")
	})
}

func TestAWriteErrorIsReportedOnceAndFeedsGoOn(t *testing.T) {
	testenv.WithFakeClock(t, func(t *testing.T) {
		var reported []error
		failing := writerFunc(func([]byte) (int, error) { return 0, io.ErrClosedPipe })
		m := NewMerger(failing, Text(nil), func(err error) { reported = append(reported, err) })
		w := newWriter(m, 0)
		for range 3 {
			w.say("line\n")
			synctest.Wait()
		}
		if err := m.Close(); !errors.Is(err, io.ErrClosedPipe) || len(reported) != 1 {
			t.Errorf("Close returned %v, after reports of %v", err, reported)
		}
	})
}

func TestAbandonFreesFeedsFromABlockedWriterOnly(t *testing.T) {
	testenv.WithFakeClock(t, func(t *testing.T) {
		unblock := make(chan struct{})
		defer close(unblock)
		m := NewMerger(writerFunc(func(p []byte) (int, error) { <-unblock; return len(p), nil }), Text(nil), ignore)
		m.Abandon() // no write is under way
		newWriter(m, 0).say("line\n")
		synctest.Wait()
		if written, busy := m.Progress(); written != 0 || !busy {
			t.Errorf("Progress returned %d, %v during the first write", written, busy)
		}
		waiting := make(chan error)
		go func() {
			waiting <- m.NewFeed().Fill(func([]byte) Piece { t.Error("a feed was read out of turn"); return Piece{} })
		}()
		synctest.Wait()
		m.Abandon()
		if feedErr, closeErr := <-waiting, m.Close(); !errors.Is(feedErr, ErrAbandoned) || !errors.Is(closeErr, ErrAbandoned) {
			t.Errorf("the feed got %v, and Close %v", feedErr, closeErr)
		}
	})
}

// dribble writes text in random parts, with pauses shorter than maxPause.
func dribble(rng *rand.Rand, w writer, text []byte, maxPart int, maxPause time.Duration) {
	for len(text) > 0 {
		_ = w.feed.Fill(func(buf []byte) Piece {
			n := copy(buf[:1+rng.IntN(min(maxPart, len(buf)))], text)
			text = text[n:]
			return Piece{From: w.from, Data: buf[:n]}
		})
		if rng.IntN(2) == 0 {
			time.Sleep(time.Duration(rng.Int64N(int64(maxPause))))
		}
	}
}

func TestASingleWritersBytesAreUnchanged(t *testing.T) {
	for seed := range uint64(12) {
		testenv.WithFakeClock(t, func(t *testing.T) {
			rng := rand.New(rand.NewPCG(seed, 0))
			var text []byte
			for range 8 {
				size := rng.IntN(1 << rng.IntN(22))
				text = append(text, bytes.Repeat([]byte{byte(rng.Uint32()), 0xff, 0, '\r'}, size/4)...)
				text = append(text, "\n\n"[:rng.IntN(3)]...)
			}
			s := &screen{delay: time.Duration(seed%3) * time.Second}
			head := NewMerger(s, Text(nil), ignore)
			daemon := newDaemon(t, head)
			w := newWriter(daemon, 0)
			dribble(rng, w, text, readSize, 2*holdFor)
			w.end()
			if err := errors.Join(daemon.Close(), head.Close()); err != nil || s.String() != string(text) {
				t.Errorf("seed %d: %d bytes arrived as %d others, %v", seed, len(text), len(s.String()), err)
			}
		})
	}
}

func TestLinesOfDifferentRanksNeverMix(t *testing.T) {
	const hosts, each = 3, 3
	for seed := range uint64(12) {
		testenv.WithFakeClock(t, func(t *testing.T) {
			s := &screen{delay: time.Duration(seed%2) * time.Minute}
			head := NewMerger(s, Text(nil), ignore)
			want := make([][]string, hosts*each)
			var daemons sync.WaitGroup
			for host := range hosts {
				daemons.Go(func() {
					daemon := newDaemon(t, head)
					defer daemon.Close()
					var ranks sync.WaitGroup
					defer ranks.Wait()
					for rank := host * each; rank < (host+1)*each; rank++ {
						ranks.Go(func() { want[rank] = writeLines(rand.New(rand.NewPCG(seed, uint64(rank))), newWriter(daemon, rank)) })
					}
				})
			}
			daemons.Wait()
			_ = head.Close()
			for line := range strings.Lines(s.String()) {
				rank := int(line[0] - 'a')
				if rank >= len(want) || len(want[rank]) == 0 || line != want[rank][0] {
					t.Fatalf("seed %d: nobody was to write a line of %d bytes that starts %.20q", seed, len(line), line)
				}
				want[rank] = want[rank][1:]
			}
			if lost := slices.Concat(want...); len(lost) > 0 {
				t.Errorf("seed %d: %d lines were lost", seed, len(lost))
			}
		})
	}
}

// writeLines writes lines of the rank's own letter, each well within a second.
func writeLines(rng *rand.Rand, w writer) []string {
	var lines []string
	for i := range 12 {
		size, maxPause := 1+rng.IntN(1<<rng.IntN(16)), 2*showAfter
		if i == w.from.Rank && rng.IntN(3) == 0 {
			size, maxPause = maxLine-1, showAfter/2
		}
		line := strings.Repeat(string(rune('a'+w.from.Rank)), size) + "\n"
		dribble(rng, w, []byte(line), size, maxPause)
		lines = append(lines, line)
	}
	w.end()
	return lines
}

func TestLabelsStartEveryLineOnce(t *testing.T) {
	format := Text(func(dst []byte, from Origin) []byte { return fmt.Appendf(dst, "[%d] ", from.Rank) })
	var got []byte
	for _, p := range []struct {
		rank int
		text string
	}{{0, "a\n\nb"}, {1, ""}, {0, "c"}, {1, "d\n"}, {0, "e"}} {
		got = format(got, Piece{From: Origin{Rank: p.rank}, Data: []byte(p.text)})
	}
	if want := "[0] a\n[0] \n[0] bc\n[1] d\n[0] e"; string(got) != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestACutRecordIsAnError(t *testing.T) {
	batch := Records(nil, Piece{From: Origin{1, 300, 2}, Data: []byte("text"), End: true})
	for n := 1; n < len(batch); n++ {
		if pieces, err := ParseRecords(nil, batch[:n], 2); err == nil {
			t.Errorf("the first %d bytes parsed as %v", n, pieces)
		}
	}
}

func FuzzRecordsSurviveARoundTrip(f *testing.F) {
	f.Add(Records(Records(nil, Piece{From: Origin{1, 300, 2}, Data: []byte("text")}), Piece{End: true}))
	f.Add(Records(nil, Piece{Mark: "mark"}))
	f.Add(Records(nil, Piece{Piped: Piped{Size: 70_000}}))
	f.Fuzz(func(t *testing.T, batch []byte) {
		pieces, _ := ParseRecords(nil, batch, 2)
		for _, p := range pieces {
			again, err := ParseRecords(nil, Records(nil, p), 2)
			if err != nil || len(again) != 1 || again[0].From != p.From || again[0].End != p.End || again[0].Mark != p.Mark || again[0].Piped != p.Piped || !bytes.Equal(again[0].Data, p.Data) {
				t.Fatalf("%v came back as %v, %v", p, again, err)
			}
		}
	})
}

func TestARestartedRankDoesNotContinueItsOldLine(t *testing.T) {
	format, from := Text(nil), Origin{FD: 1}
	var got []byte
	for _, p := range []Piece{{From: from, Data: []byte("old")}, {From: from, End: true}, {From: from, Data: []byte("new"), End: true}} {
		got = format(got, p)
	}
	if string(got) != "old\nnew" {
		t.Errorf("got %q", got)
	}
}

func TestAnOriginThatComesByAnotherFeedBeginsANewLine(t *testing.T) {
	for name, wait := range map[string]time.Duration{"kept back": 0, "shown": time.Hour} {
		t.Run(name, func(t *testing.T) {
			testenv.WithFakeClock(t, func(t *testing.T) {
				s := new(screen)
				head := NewMerger(s, Text(nil), ignore)
				defer head.Close()
				relay := newDaemon(t, head)
				defer relay.Close()
				newWriter(relay, 0).say("half")
				time.Sleep(wait)
				newWriter(relay, 0).say("whole\n")
				s.after(t, time.Hour, "half\nwhole\n")
			})
		})
	}
}

func TestTheEndOfALineThatOthersHaveInterruptedIsPassedOn(t *testing.T) {
	testenv.WithFakeClock(t, func(t *testing.T) {
		var ended []int
		m := NewMerger(io.Discard, func(batch []byte, p Piece) []byte {
			if p.End {
				ended = append(ended, p.From.Rank)
			}
			return batch
		}, ignore)
		a, b := newWriter(m, 0), newWriter(m, 1)
		a.say("half")
		time.Sleep(time.Hour)
		b.say("other\n")
		a.end()
		b.end()
		if err := m.Close(); err != nil || !slices.Equal(ended, []int{0}) {
			t.Errorf("the ranks that ended in a line are %v (%v), want only 0", ended, err)
		}
	})
}
