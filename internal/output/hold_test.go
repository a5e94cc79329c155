package output

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/golaunch/golaunch/internal/testenv"
)

// buffered returns a function that calls put later, as a pipe or a link would,
// and one that waits for the last call.
func buffered(put func([]byte)) (write writerFunc, drain func()) {
	queue := make(chan []byte, 1<<12)
	var reader sync.WaitGroup
	reader.Go(func() {
		for data := range queue {
			put(data)
		}
	})
	return func(p []byte) (int, error) { queue <- bytes.Clone(p); return len(p), nil }, func() { close(queue); reader.Wait() }
}

// runTree runs ranks behind so many levels of daemons, each with three feeds.
func runTree(parent *Merger, depth, number int, rank func(number int, write writerFunc)) {
	var children sync.WaitGroup
	defer children.Wait()
	for child := 3 * number; child < 3*number+3; child++ {
		children.Go(func() {
			w := newWriter(parent, child)
			if depth == 0 {
				defer w.end()
				write, drain := buffered(func(p []byte) { w.say(string(p)) })
				defer drain()
				rank(child, write)
				return
			}
			write, drain := buffered(func(batch []byte) {
				pieces, _ := ParseRecords(nil, batch, 1)
				_ = w.feed.Put(pieces)
			})
			defer drain()
			daemon := NewMerger(write, Records, ignore)
			defer daemon.Close()
			runTree(daemon, depth-1, child, rank)
		})
	}
}

// The ways in which ranks leave lines unfinished, each for about ten seconds.
var habits = map[string]func(rng *rand.Rand, write writerFunc){
	"progress bars": func(rng *rand.Rand, write writerFunc) {
		for i := range 40 {
			fmt.Fprintf(write, "\r%d%%", i)
			time.Sleep(time.Duration(200+rng.IntN(100)) * time.Millisecond)
		}
	},
	"steps that end within a second": func(rng *rand.Rand, write writerFunc) {
		for start := time.Now(); time.Since(start) < 10*time.Second; {
			time.Sleep(time.Duration(rng.IntN(1<<rng.IntN(13))) * time.Millisecond)
			fmt.Fprint(write, "step...")
			time.Sleep(time.Duration(rng.IntN(950)) * time.Millisecond)
			fmt.Fprint(write, "done\n")
		}
	},
	"a rare prompt": func(rng *rand.Rand, write writerFunc) {
		time.Sleep(time.Duration(rng.IntN(10_000)) * time.Millisecond)
		fmt.Fprint(write, "name? ")
		time.Sleep(3 * time.Second)
	},
}

func TestHoldsDoNotAddUp(t *testing.T) {
	for name, habit := range habits {
		for seed := range uint64(9) {
			testenv.WithFakeClock(t, func(t *testing.T) {
				start, logged := time.Now(), 0
				var text strings.Builder
				var worst time.Duration
				head := NewMerger(writerFunc(func(batch []byte) (int, error) {
					for line := range strings.Lines(string(batch)) {
						if at, ok := strings.CutPrefix(strings.TrimSpace(line), "log "); ok {
							written, _ := strconv.Atoi(at)
							worst, logged = max(worst, time.Since(start)-time.Duration(written)), logged+1
						}
					}
					return text.Write(batch)
				}), Text(nil), ignore)
				runTree(head, 1+int(seed%3), 0, func(rank int, write writerFunc) {
					if rank != 0 {
						habit(rand.New(rand.NewPCG(seed, uint64(rank))), write)
						return
					}
					for range 100 {
						time.Sleep(97 * time.Millisecond)
						fmt.Fprintf(write, "log %d\n", time.Since(start))
					}
				})
				_ = head.Close()
				if worst > holdFor+drainFor || logged != 100 {
					t.Errorf("%s, seed %d: %d finished lines were up to %v late", name, seed, logged, worst)
				}
				if cut := strings.Count(text.String(), "step...\n"); cut > 0 {
					t.Errorf("%s, seed %d: %d were cut", name, seed, cut)
				}
			})
		}
	}
}

func TestPromptDoesNotWaitForAHoldThatHasEnded(t *testing.T) {
	for depth, last := range map[int]int{1: 8, 2: 26} {
		testenv.WithFakeClock(t, func(t *testing.T) {
			s := new(screen)
			head := NewMerger(s, Text(nil), ignore)
			defer head.Close()
			runTree(head, depth, 0, func(rank int, write writerFunc) {
				switch rank {
				case 0:
					fmt.Fprint(write, "loading...")
					time.Sleep(200 * time.Millisecond)
					fmt.Fprint(write, "done\n")
				case last:
					time.Sleep(250 * time.Millisecond)
					fmt.Fprint(write, "name? ")
					time.Sleep(100 * time.Millisecond)
					if got := s.String(); got != "loading...done\nname? " {
						t.Errorf("behind %d daemons, the screen has %q", depth, got)
					}
				}
				time.Sleep(2 * time.Second)
			})
		})
	}
}

func TestBarsOfSeveralHostsAreShownInTurn(t *testing.T) {
	testenv.WithFakeClock(t, func(t *testing.T) {
		s := new(screen)
		head := NewMerger(s, Text(nil), ignore)
		defer head.Close()
		runTree(head, 1, 0, func(rank int, write writerFunc) {
			for range 200 {
				fmt.Fprintf(write, "\rbar %d", rank)
				time.Sleep(100 * time.Millisecond)
			}
			if text := s.String(); !strings.Contains(text, fmt.Sprint("bar ", rank)) || strings.Count(text, "\n") > 21 {
				t.Errorf("after 20 s the bar of rank %d is missing, or there are too many lines in %q", rank, text)
			}
			time.Sleep(time.Second)
		})
	})
}

func TestStalledLinesBeyondTheMemoryLimitHoldOthersOnce(t *testing.T) {
	testenv.WithFakeClock(t, func(t *testing.T) {
		var seen time.Time
		m := NewMerger(writerFunc(func(batch []byte) (int, error) {
			if bytes.Contains(batch, []byte("finished\n")) {
				seen = time.Now()
			}
			return len(batch), nil
		}), Text(nil), ignore)
		var ranks sync.WaitGroup
		text := strings.Repeat("x", maxLine)
		for rank := range 16 {
			ranks.Go(func() { newWriter(m, rank).say(text) })
		}
		synctest.Wait()
		written := time.Now()
		newWriter(m, 16).say("finished\n")
		ranks.Wait()
		_ = m.Close()
		if late := seen.Sub(written); late < 0 || late > holdFor {
			t.Errorf("the finished line was %v late", late)
		}
	})
}
