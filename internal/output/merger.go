// Package output merges what many ranks write into one stream, without mixing
// their lines and without holding back a prompt.
//
// A daemon merges its ranks' pipes and the head merges its daemons' streams,
// by the same rules:
//
//   - Complete lines pass at once.
//   - An unfinished line is kept back briefly, in case its end is on the way,
//     and for as long as others have output waiting.
//   - Once shown, an unfinished line holds the other feeds back for a while,
//     unless their output may have waited for another hold already.
//
// Because a daemon holds its own ranks back, the rest of a line is always
// next on its stream. The head can therefore wait for it by not reading the
// other streams, and nobody needs to buffer the output that waits.
package output

import (
	"bytes"
	"errors"
	"io"
	"runtime"
	"slices"
	"sync/atomic"
	"time"
)

const (
	maxLine    = 1 << 20 // longer lines may be cut
	maxPending = 8 << 20 // of unfinished lines together; beyond it they are shown at once
	maxBegun   = 1 << 16 // lines that are partly written, and whose end is still passed on

	readSize = 512 << 10

	// Large batches cost less. But a batch shows no progress until all of it is
	// written, so a slow reader or link could pass for a blocked one. They are
	// used once more than any buffer holds has been written with no slow write.
	smallBatch, largeBatch = 128 << 10, 256 << 10
	largeAfter             = 8 << 20
	slowWrite              = 100 * time.Millisecond
)

// readBuffers outlive the mergers of a short job in a pool. A sync.Pool would make
// one for each thread, which is enough to cost a short job a garbage collection.
var readBuffers = make(chan *[readSize]byte, 2)

func takeBuffer() *[readSize]byte {
	select {
	case buf := <-readBuffers:
		return buf
	default:
		return new([readSize]byte)
	}
}

func returnBuffer(buf *[readSize]byte) {
	select {
	case readBuffers <- buf:
	default:
	}
}

// An Origin is one output descriptor of one rank.
type Origin struct{ Job, Rank, FD int }

// A Piece is some bytes from one origin.
type Piece struct {
	From Origin
	Data []byte
	End  bool // nothing more comes from this origin

	// Buffered says that Data ends where a program's buffer did, so an unfinished
	// line there is no prompt, and waits for its end. No link carries it.
	Buffered bool

	// Piped, if it has a size, stands in the place of Data.
	Piped Piped

	// Mark, if not empty, is all that the piece holds: up to [MaxMark] bytes
	// that travel behind the output so far, and are no part of it.
	Mark string

	// Holding, if set, is all that the piece holds: the news that a merger has
	// begun to hold output back for an unfinished line. With Released, such
	// a hold has ended before its time.
	Holding, Released bool
}

// A Format appends a piece to a batch that is about to be written.
type Format func(batch []byte, p Piece) []byte

// ErrAbandoned is the error of a merger that gave up on a blocked writer.
var ErrAbandoned = errors.New("output was abandoned")

// A Merger merges feeds into one writer.
type Merger struct {
	requests  chan *Feed
	done      chan struct{}
	abandoned chan struct{}
	state     atomic.Int32
	written   atomic.Int64

	// The rest belongs to the goroutine of run.
	w       io.Writer
	format  Format
	onError func(error)
	err     error
	batch   []byte
	slowAt  int64   // what had been written at the end of the last slow write
	waiting []*Feed // in order of arrival

	pending     map[Origin]*line // unfinished and not yet shown
	pendingSize int
	open        *line            // unfinished and shown
	begun       map[Origin]*Feed // unfinished and shown, even if others have written since
	passed      int              // bytes of complete lines so far
	holds

	marks     []heldMark // in order of arrival
	marksSeen int

	epoch time.Time // moved forward by the time spent writing
}

// The states of a merger.
const (
	merging = iota
	writing
	abandoned
)

// A line is an unfinished line.
type line struct {
	from   Origin
	feed   *Feed
	data   []byte
	since  time.Duration // when it began to wait, or was shown
	passed int           // Merger.passed at that time
	shown  int           // bytes shown
	holds  bool          // other feeds back, once shown
	forced bool          // it was shown for lack of memory

	buffered bool // as in Piece

	marksBefore int // Merger.marksSeen when it began
}

// NewMerger starts a merger that writes to w. If a write fails, it calls
// onError once, from its own goroutine, and discards all further output.
func NewMerger(w io.Writer, format Format, onError func(error)) *Merger {
	m := &Merger{
		requests:  make(chan *Feed),
		done:      make(chan struct{}),
		abandoned: make(chan struct{}),
		w:         w,
		format:    format,
		onError:   onError,
		pending:   make(map[Origin]*line),
		begun:     make(map[Origin]*Feed),
		epoch:     time.Now().Add(-time.Hour),
	}
	go m.run()
	return m
}

// Close writes what is left and returns the first error.
// No feed may be in use.
func (m *Merger) Close() error {
	close(m.requests)
	select {
	case <-m.done:
		return m.err
	case <-m.abandoned:
		return ErrAbandoned
	}
}

// Abandon gives up on a write that is under way, if one is.
// Close and all feeds then return at once.
func (m *Merger) Abandon() {
	if m.state.CompareAndSwap(writing, abandoned) {
		close(m.abandoned)
	}
}

// Progress returns the number of bytes written, and whether a write is under way.
func (m *Merger) Progress() (written int64, busy bool) {
	return m.written.Load(), m.state.Load() == writing
}

// Progress is like [Merger.Progress], for several mergers together.
func Progress(mergers ...*Merger) (written int64, busy bool) {
	for _, m := range mergers {
		n, b := m.Progress()
		written, busy = written+n, busy || b
	}
	return written, busy
}

// now reads a clock that stands still under back-pressure.
func (m *Merger) now() time.Duration { return time.Since(m.epoch) }

func (m *Merger) run() {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		m.serveWaiting()
		m.releaseMarks()
		var f *Feed
		var ok bool
		select {
		case f, ok = <-m.requests:
		default:
			var wake <-chan time.Time
			delay, wanted := m.idle()
			m.releaseMarks()
			m.flush()
			if wanted {
				timer.Reset(delay)
				wake = timer.C
			}
			select {
			case f, ok = <-m.requests:
			case <-wake:
				continue
			}
		}
		if !ok {
			for _, l := range m.pending {
				m.add(l.feed, Piece{From: l.from, End: true})
			}
			m.releaseMarks()
			m.flush()
			close(m.done)
			return
		}
		if m.holding() && m.open.feed == f {
			m.waiting = slices.Insert(m.waiting, 0, f)
		} else {
			m.waiting = append(m.waiting, f)
		}
	}
}

func (m *Merger) serveWaiting() {
	for len(m.waiting) > 0 && m.mayServe(m.waiting[0]) {
		f := m.waiting[0]
		m.waiting = slices.Delete(m.waiting, 0, 1)
		if f.fill != nil {
			buf := takeBuffer()
			m.add(f, f.fill(buf[:]))
			returnBuffer(buf)
		}
		for _, p := range f.pieces {
			m.add(f, p)
		}
		f.served <- struct{}{}
	}
}

// add takes a piece from a feed whose turn it is.
func (m *Merger) add(f *Feed, p Piece) {
	if p.Mark != "" {
		m.addMark(p.Mark)
		return
	} else if p.Holding {
		if p.Released {
			m.withdraw(m.now())
		} else {
			m.announce(f, m.now())
		}
		m.emit(p)
		return
	}
	// A lost daemon cannot end its ranks' lines. Those that take their place come by another feed.
	if earlier := m.feedOf(p.From); earlier != nil && earlier != f {
		m.add(earlier, Piece{From: p.From, End: true})
	}
	l := m.pending[p.From]
	isOpen := m.open != nil && m.open.from == p.From
	whole := bytes.LastIndexByte(p.Data, '\n') + 1
	if p.End {
		whole = len(p.Data)
	}
	switch {
	case whole+p.Piped.Size > 0 || p.End && (isOpen || l != nil):
		if l != nil {
			m.emit(Piece{From: l.from, Data: m.take(l)})
			l = nil
		}
		m.emit(Piece{From: p.From, Data: p.Data[:whole], Piped: p.Piped, End: p.End})
		m.passed += whole + p.Piped.Size
		if m.holding() {
			m.emit(Piece{Holding: true, Released: true})
		}
		m.open = nil
		delete(m.begun, p.From)
	case p.End && m.begun[p.From] != nil:
		m.emit(p)
		delete(m.begun, p.From)
	case isOpen:
		m.emit(p)
		m.open.shown += len(p.Data)
		return
	}
	rest := p.Data[whole:]
	if len(rest) == 0 {
		return
	}
	if l == nil {
		l = &line{from: p.From, feed: f, since: m.now(), passed: m.passed, marksBefore: m.marksSeen}
		m.pending[p.From] = l
	}
	l.data, l.buffered = append(l.data, rest...), p.Buffered
	m.pendingSize += len(rest)
	if len(l.data) > maxLine || m.pendingSize > maxPending {
		m.force(l)
	}
}

// feedOf returns the feed of an origin that has an unfinished line, or nil.
func (m *Merger) feedOf(from Origin) *Feed {
	if l := m.pending[from]; l != nil {
		return l.feed
	}
	return m.begun[from]
}

// take removes l from the pending lines and returns its bytes.
func (m *Merger) take(l *line) []byte {
	if len(m.begun) < maxBegun {
		m.begun[l.from] = l.feed
	}
	data := l.data
	l.data = nil
	delete(m.pending, l.from)
	m.pendingSize -= len(data)
	return data
}

func (m *Merger) emit(p Piece) {
	if p.Piped.Size > 0 {
		m.emitPiped(p)
		return
	} else if m.tryPipe(p) {
		return
	}
	for {
		// Slices keep the batch small, however long the line.
		part, size := p, m.batchSize()
		if len(p.Data) > size {
			part = Piece{From: p.From, Data: p.Data[:size]}
		}
		m.batch = m.format(m.batch, part)
		if len(m.batch) >= size {
			m.flush()
		}
		p.Data = p.Data[len(part.Data):]
		if len(p.Data) == 0 {
			return
		}
	}
}

func (m *Merger) batchSize() int {
	if m.written.Load()-m.slowAt < largeAfter {
		return smallBatch
	}
	return largeBatch
}

func (m *Merger) flush() {
	m.write(0, func(batch []byte) error {
		_, err := m.w.Write(batch) // some callers' writers take all, and return no count
		return err
	})
}

// write calls f to write the batch, and so many more bytes.
func (m *Merger) write(more int, f func(batch []byte) error) {
	batch := m.batch
	m.batch = m.batch[:0]
	if len(batch)+more == 0 || m.err != nil {
		return
	}
	start := time.Now()
	m.state.Store(writing)
	m.err = f(batch)
	if !m.state.CompareAndSwap(writing, merging) {
		runtime.Goexit() // the feeds have gone on, and their pieces are no longer ours
	}
	written, took := m.written.Add(int64(len(batch)+more)), time.Since(start)
	m.epoch = m.epoch.Add(took)
	if took > slowWrite {
		m.slowAt = written
	}
	if m.err != nil {
		m.onError(m.err)
	}
}
