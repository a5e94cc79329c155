package output

import (
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/golaunch/golaunch/internal/testenv"
)

// A recordLog is the text of the records that a merger has written, with marks in brackets.
type recordLog struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *recordLog) Write(batch []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	pieces, err := ParseRecords(nil, batch, 1)
	for _, p := range pieces {
		l.text.Write(p.Data)
		if p.Mark != "" {
			l.text.WriteString("[" + p.Mark + "]")
		}
	}
	return len(batch), err
}

func (l *recordLog) String() string {
	synctest.Wait()
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func textOf(rank int, text string) []Piece {
	return []Piece{{From: Origin{Rank: rank, FD: 1}, Data: []byte(text)}}
}

func TestAMarkWaitsForEarlierLinesOnly(t *testing.T) {
	testenv.WithFakeClock(t, func(t *testing.T) {
		var log recordLog
		m := NewMerger(&log, Records, nil)
		defer m.Close()
		f := m.NewFeed()
		_ = f.Put(slices.Concat([]Piece{{Mark: "0"}}, textOf(0, "a\nb"), []Piece{{Mark: "1"}, {Mark: "2"}}, textOf(1, "later")))
		if got := log.String(); got != "[0]a\n" {
			t.Errorf("got %q", got)
		}
		_ = f.Put(textOf(0, "c\n"))
		if got := log.String(); got != "[0]a\nbc\n[1][2]" {
			t.Errorf("got %q", got)
		}
	})
}

func TestAMarkFollowsALineThatNeverEnds(t *testing.T) {
	testenv.WithFakeClock(t, func(t *testing.T) {
		var log recordLog
		m := NewMerger(&log, Records, nil)
		defer m.Close()
		_ = m.NewFeed().Put(append(textOf(0, "prompt"), Piece{Mark: "1"}))
		time.Sleep(showAfter)
		if got := log.String(); got != "prompt[1]" {
			t.Errorf("got %q", got)
		}
		_ = m.NewFeed().Put([]Piece{{Mark: "2"}})
		if got := log.String(); got != "prompt[1][2]" {
			t.Errorf("got %q", got)
		}
	})
}

// A passer gives a merger's records to the next merger, and counts their marks.
type passer struct {
	next  *Feed
	marks chan int // how many bytes of rank 0 came before each
	bytes int
}

func (p *passer) Write(batch []byte) (int, error) {
	pieces, _ := ParseRecords(nil, batch, 1)
	for _, piece := range pieces {
		if piece.Mark != "" {
			p.marks <- p.bytes
		} else if piece.From.Rank == 0 {
			p.bytes += len(piece.Data)
		}
	}
	return len(batch), p.next.Put(slices.DeleteFunc(pieces, func(p Piece) bool { return p.Mark != "" }))
}

func TestAFloodNeitherHoldsAMarkNorLetsItBreakALine(t *testing.T) {
	testenv.WithFakeClock(t, func(t *testing.T) {
		var shown strings.Builder
		head := NewMerger(&shown, Text(nil), nil)
		link := &passer{next: head.NewFeed(), marks: make(chan int, 1)}
		daemon := NewMerger(link, Records, nil)
		slow, busy := daemon.NewFeed(), daemon.NewFeed()
		_ = slow.Put(append(textOf(0, "begun"), Piece{Mark: "m"}))
		for start := time.Now(); time.Since(start) < 2*holdFor; time.Sleep(showAfter / 2) {
			_ = busy.Put(textOf(1, strings.Repeat("x", 2*flood)+"\n"))
		}
		if len(link.marks) != 1 || <-link.marks != len("begun") {
			t.Error("the mark has not come behind the start of the line")
		}
		_ = slow.Put(textOf(0, " and ended\n"))
		_, _ = daemon.Close(), head.Close()
		if !strings.HasSuffix(shown.String(), "\nbegun and ended\n") {
			t.Error("the line was broken")
		}
	})
}

func TestAMarkIsNoTextAndNoProgress(t *testing.T) {
	var shown strings.Builder
	m := NewMerger(&shown, Text(func(dst []byte, _ Origin) []byte { return append(dst, "label"...) }), nil)
	_ = m.NewFeed().Put([]Piece{{Mark: "m"}})
	_ = m.Close()
	if written, _ := m.Progress(); written > 0 || shown.Len() > 0 {
		t.Errorf("wrote %d bytes, %q", written, &shown)
	}
}

func TestAnOversizedMarkIsDamage(t *testing.T) {
	if _, err := ParseRecords(nil, Records(nil, Piece{Mark: strings.Repeat("m", MaxMark+1)}), 1); err == nil {
		t.Error("it was accepted")
	}
}

func TestAMarkLeavesALineThatABufferHasCut(t *testing.T) {
	testenv.WithFakeClock(t, func(t *testing.T) {
		var log recordLog
		m := NewMerger(&log, Records, nil)
		defer m.Close()
		block := textOf(0, "a\npi=3.")
		block[0].Buffered = true
		_ = m.NewFeed().Put(append(block, Piece{Mark: "0"}))
		if time.Sleep(time.Hour); log.String() != "a\n[0]" {
			t.Errorf("the output is %q", log.String())
		}
	})
}
