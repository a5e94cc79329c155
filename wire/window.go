package wire

import (
	"cmp"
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

	// A window grows to what the link and the reader can take in drainTime, and
	// shrinks if it is twice that. So a message waits a few seconds at most behind it,
	// unless the link suddenly slows down: what has been granted cannot be taken back.
	drainTime = 2500 * time.Millisecond

	// inputRate, in bytes a second, is what the window of stdin grows to allow. Signals
	// wait behind that window, so with a short round trip it stays the smallest.
	inputRate = 50 << 20

	// growth is how much a window may gain for each byte read. A burst proves
	// little, but TCP's own window must not have to wait for ours.
	growth = 8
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

// within returns how much the connection carries in d.
func (p *pace) within(d time.Duration) int {
	const guess = 200 * time.Millisecond // until it has carried enough to tell
	return scale(paceBytes, cmp.Or(time.Duration(p.took.Load()), guess), d)
}

// scale returns how many bytes pass in d if n took so long, up to maxWindow.
func scale(n int, took, d time.Duration) int {
	return int(min(float64(n)*float64(d)/float64(max(took, 1)), maxWindow))
}

func (p *pace) add(n int) {
	if p.count += n; p.count >= paceBytes {
		now := time.Now()
		if !p.since.IsZero() {
			p.took.Store(int64(max(now.Sub(p.since), 1)))
		}
		p.count, p.since = 0, now
	}
}

// A windowed stream carries bytes one way, and the other way grants of four bytes,
// each of which lets the writer send that many more.
type windowed struct {
	raw  *yamux.Stream
	pace *pace

	credit, sent int // the writer's

	// The reader's.
	size     int
	most     int           // that size may be
	owed     int           // read and not granted again; less than zero while the window shrinks
	read     int           // since the size was last considered
	spent    time.Duration // by the reader on those bytes
	lastRead time.Time

	borrowed int  // from the budget, whose lock guards it
	closed   bool // likewise
}

func newWindowed(raw *yamux.Stream, pace *pace) *windowed {
	return &windowed{raw: raw, pace: pace, credit: minWindow, size: minWindow, most: maxWindow}
}

func (w *windowed) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		if w.credit <= 0 {
			var grant [4]byte
			_, err = io.ReadFull(w.raw, grant[:])
			w.credit += int(min(binary.BigEndian.Uint32(grant[:]), 2*maxWindow))
			continue
		}
		n := min(len(p)-written, w.credit)
		if w.sent < minWindow { // yamux's reader can lag two writes behind, and the first grant is urgent
			n = min(n, bulk)
		}
		n, err = w.raw.Write(p[written : written+n])
		written, w.credit, w.sent = written+n, w.credit-n, w.sent+n
	}
	return written, err
}

// maxRatio is the most that a window may hold for each of its bytes, once they are unpacked.
// A rank that repeats one line would otherwise get minutes ahead of a terminal.
const maxRatio = 16

// surcharge returns what a chunk counts for in a window, beyond its packed size.
func surcharge(packed, unpacked int) int { return max(0, unpacked/maxRatio-packed) }

// beginChunk is called when the reader comes for one. Even the slowest reader takes
// a chunk at once, so only now does it show what it can do.
func (w *windowed) beginChunk() {
	if !w.lastRead.IsZero() {
		w.spent += time.Since(w.lastRead)
	}
	if w.read >= paceBytes {
		w.adjust(min(scale(w.read, w.spent, drainTime), w.pace.within(drainTime), w.most))
		w.grant()
	}
}

func (w *windowed) Read(p []byte) (int, error) {
	n, err := w.raw.Read(p)
	w.took(n)
	return n, err
}

func (w *windowed) took(n int) {
	w.owed, w.read, w.lastRead = w.owed+n, w.read+n, time.Now()
	w.grant()
}

func (w *windowed) grant() {
	if w.owed >= w.size/4 {
		_, _ = w.raw.Write(binary.BigEndian.AppendUint32(nil, uint32(w.owed))) // fails only with the link
		w.owed = 0
	}
}

// adjust moves the size towards what is fit.
func (w *windowed) adjust(fit int) {
	budget.Lock()
	defer budget.Unlock()
	size := w.size
	switch {
	case w.closed:
	case fit > size:
		size = min(fit, size+growth*w.read, minWindow+w.borrowed+windowBudget-budget.used)
	case fit < size/2:
		size = max(size-w.read, minWindow)
	}
	w.size, w.owed, w.read, w.spent = size, w.owed+size-w.size, 0, 0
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
