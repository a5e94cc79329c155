package wire

import (
	"encoding/binary"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"
)

// A window is how much a stream's writer may be ahead of its reader. One is also
// the most that crosses a link in a round trip, and the most that a stalled reader
// has to keep. yamux has one size for all streams and for good, so that is set to
// the largest, and the bulk streams keep smaller ones of their own.
const (
	minWindow = 256 << 10
	maxWindow = 4 << 20 // SSH has at most half of that on its way

	// windowBudget bounds what all windows of a process have beyond minWindow.
	windowBudget = 32 << 20

	// A window grows if half of it is read within growWithin, and shrinks if that
	// takes shrinkAfter. So what waits behind it, on a slow link or for a slow
	// reader, waits for a few seconds at most.
	growWithin  = 300 * time.Millisecond
	shrinkAfter = 2 * time.Second
)

var budget struct {
	sync.Mutex
	used int
}

// paceBytes is more than an SSH packet, which arrives all at once.
const paceBytes = 48 << 10

// A pace times what arrives on a connection. The streams cannot, because yamux
// hands them each write whole, and so any link would look fast to them.
type pace struct {
	took  atomic.Int64 // how long the last paceBytes did
	count int
	since time.Time
}

func (p *pace) add(n int) {
	if p.count += n; p.count >= paceBytes {
		now := time.Now()
		if !p.since.IsZero() {
			p.took.Store(int64(now.Sub(p.since)))
		}
		p.count, p.since = 0, now
	}
}

// A windowed stream carries bytes one way, and the other way grants of four bytes,
// each of which lets the writer send that many more.
type windowed struct {
	raw  *yamux.Stream
	pace *pace

	credit int // the writer's

	// The reader's.
	size  int
	owed  int // read and not granted again; less than zero while the window shrinks
	read  int // since the size was last considered
	since time.Time

	lastRead time.Time
	pause    time.Duration // what the reader spent on the last chunk

	borrowed int  // from the budget, whose lock guards it
	closed   bool // likewise
}

func newWindowed(raw *yamux.Stream, pace *pace) *windowed {
	return &windowed{raw: raw, pace: pace, credit: minWindow, size: minWindow}
}

func (w *windowed) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		if w.credit == 0 {
			var grant [4]byte
			_, err = io.ReadFull(w.raw, grant[:])
			w.credit = int(min(binary.BigEndian.Uint32(grant[:]), 2*maxWindow))
			continue
		}
		var n int
		n, err = w.raw.Write(p[written:min(len(p), written+w.credit)])
		written, w.credit = written+n, w.credit-n
	}
	return written, err
}

// beginChunk is called when the reader comes for one. A chunk can be half a window,
// and even the slowest reader takes that at once, so its pauses must count too.
func (w *windowed) beginChunk() {
	if !w.lastRead.IsZero() {
		w.pause = time.Since(w.lastRead)
	}
}

func (w *windowed) Read(p []byte) (int, error) {
	n, err := w.raw.Read(p)
	w.lastRead = time.Now()
	if w.read < minWindow/4 { // until then the stream may have been idle, or TCP starting
		w.since = w.lastRead
	}
	w.owed, w.read = w.owed+n, w.read+n
	if w.read >= w.size/2 {
		w.adjust(max(w.lastRead.Sub(w.since), w.pause, time.Duration(w.pace.took.Load())))
	}
	if w.owed >= w.size/4 {
		_, _ = w.raw.Write(binary.BigEndian.AppendUint32(nil, uint32(w.owed))) // fails only with the link
		w.owed = 0
	}
	return n, err
}

// adjust is called when half a window has been read.
func (w *windowed) adjust(took time.Duration) {
	budget.Lock()
	defer budget.Unlock()
	size := w.size
	switch {
	case w.closed:
	case took < growWithin:
		size = min(4*size, maxWindow, minWindow+w.borrowed+windowBudget-budget.used) // faster than TCP's
	case took > shrinkAfter:
		size = max(size/2, minWindow)
	}
	w.size, w.owed, w.read = size, w.owed+size-w.size, 0
	if more := size - minWindow - w.borrowed; more > 0 && !w.closed { // until the end, since yamux keeps its buffer
		w.borrowed, budget.used = w.borrowed+more, budget.used+more
	}
}

// close gives back the window's share of the budget.
func (w *windowed) close() {
	budget.Lock()
	defer budget.Unlock()
	budget.used -= w.borrowed
	w.borrowed, w.closed = 0, true
}
