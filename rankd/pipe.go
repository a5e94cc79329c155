package rankd

import (
	"bytes"
	"context"
	"errors"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/output"
	"github.com/golaunch/golaunch/internal/pipes"
	"github.com/golaunch/golaunch/internal/tail"
)

// maxPipe is the most that an unprivileged process can make a pipe hold.
const maxPipe = 1 << 20

// A rankPipe is our end of a rank's stdout or stderr.
type rankPipe struct {
	file *os.File
	fd   int
	from output.Origin

	onFlood func(fd int)  // called when the pipe is first found full
	done    chan struct{} // closed when all has been forwarded
	stdin   *os.File      // our end of the rank's, or nil

	flushing sync.Mutex // held for a whole flush, and taken before mu

	mu      sync.Mutex
	total   int          // bytes read
	early   []byte       // read ahead of the merger, which gets it first
	tail    *tail.Buffer // of stderr, until the rank's exit has been reported
	failed  bool         // the rank has
	flooded bool
	drained bool // the pipe is not to be read again
	flushes bool // the program has been seen to write part of a block

	flushed   chan struct{} // nil unless a flush is under way
	unflushed int           // the most bytes that it may still have to wait for
}

// pollable wraps our end of a pipe so that waiting on it takes no thread.
func pollable(fd int) *os.File {
	_ = syscall.SetNonblock(fd, true) // fails only on a closed descriptor
	return os.NewFile(uintptr(fd), "pipe")
}

func newRankPipe(fd int, from output.Origin) *rankPipe {
	p := &rankPipe{file: pollable(fd), fd: fd, from: from, done: make(chan struct{})}
	if from.FD == 2 {
		p.tail = tail.New(keptStderr)
	}
	return p
}

// forward passes the pipe on until it ends, and closes it. Whenever there is
// something to read, it calls pass with a function that reads it into a buffer.
func (p *rankPipe) forward(pass func(read func([]byte) output.Piece)) {
	defer close(p.done)
	defer p.file.Close()
	var ended bool
	var flushed chan struct{}
	read := func(buf []byte) (piece output.Piece) {
		piece, flushed = p.next(buf)
		ended = piece.End
		return piece
	}
	raw, _ := p.file.SyscallConn() // fails only for a nil file
	for !ended {
		if raw.Read(p.ready) != nil {
			_ = p.file.SetReadDeadline(time.Time{}) // it was only to wake us
			continue
		}
		pass(read)
		if flushed != nil {
			close(flushed)
			flushed = nil
		}
	}
}

// mergeInto forwards the pipe to a merger.
func (p *rankPipe) mergeInto(feed *output.Feed) {
	p.forward(func(read func([]byte) output.Piece) { _ = feed.Fill(read) }) // a daemon never abandons output
}

// copyTo forwards the pipe as it comes, and so never waits for the end of a line.
func (p *rankPipe) copyTo(write func([]byte)) {
	buf := make([]byte, 32<<10)
	p.forward(func(read func([]byte) output.Piece) { write(read(buf).Data) })
}

// awaitPipes gives the children of a process that has exited [lingerFor] to write.
func awaitPipes(ctx context.Context, pipes ...*rankPipe) {
	ctx, cancel := context.WithTimeout(ctx, lingerFor)
	defer cancel()
	for _, p := range pipes {
		select {
		case <-p.done:
		case <-ctx.Done():
		}
	}
}

func (p *rankPipe) bytesRead() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.total
}

func (p *rankPipe) isOpen() bool { return !isClosed(p.done) }

// noteFailure records that the rank has failed. One that could not be started has no pipe.
func (p *rankPipe) noteFailure() {
	if p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.failed = true
	}
}

// heldAfterSuccess reports whether a process still holds the pipe of a rank that has not failed.
// A pipe that is open may only be waiting to be forwarded.
func (p *rankPipe) heldAfterSuccess() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return !p.failed && !p.drained && !hungUp(p.fd) // one that is drained may be closed
}

// hungUp reports whether the other end of a pipe or socket is closed.
func hungUp(fd int) bool {
	fds := []unix.PollFd{{Fd: int32(fd)}}
	_, _ = unix.Poll(fds, 0) // a signal interrupts it only if it has found nothing
	return fds[0].Revents&unix.POLLHUP != 0
}

// ready looks without reading, since the buffer comes only with our turn.
func (p *rankPipe) ready(uintptr) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.early) > 0 || p.drained || p.flushed != nil {
		return true
	}
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(p.fd), Events: unix.POLLIN}}, 0)
	return n != 0
}

// next also returns the channel of a flush that the piece completes.
func (p *rankPipe) next(buf []byte) (piece output.Piece, flushed chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	piece = output.Piece{From: p.from, Data: p.early}
	p.early = nil
	if len(piece.Data) == 0 {
		piece.Data = p.read(buf)
	}
	piece.End, piece.Buffered = p.drained, p.isBuffered(piece.Data)
	if p.flushed != nil {
		p.unflushed -= len(piece.Data)
		if len(piece.Data) == 0 || p.unflushed <= 0 {
			flushed, p.flushed = p.flushed, nil
		}
	}
	return piece, flushed
}

// stdioBlock is how much C's stdio gathers before it writes to a pipe.
const stdioBlock = 4096

// isBlocks reports whether n bytes are what a full buffer writes. That of
// libstdc++ takes with it the word or number that no longer fits.
func isBlocks(n int) bool {
	const streamBlock, longWord = 8191, 80
	return n%stdioBlock == 0 || n >= streamBlock && n <= streamBlock+longWord
}

// isBuffered reports whether what has just been read is whole blocks of text lines.
// By chance a prompt may end one, so a rank that may be waiting for input must never have flushed.
// A first block of C++ has too many lengths to tell that.
func (p *rankPipe) isBuffered(data []byte) bool {
	if !isBlocks(len(data)) {
		p.flushes = true
		return false
	} else if len(data) == 0 || p.from.FD != 1 || (p.flushes || p.total == len(data) && p.total%stdioBlock != 0) && isOpenFile(p.stdin) {
		return false
	}
	last := data[len(data)-stdioBlock:]
	return bytes.IndexByte(last, '\n') >= 0 && bytes.IndexByte(last, 0) < 0
}

func isOpenFile(f *os.File) bool {
	raw, err := f.SyscallConn()
	return err == nil && raw.Control(func(uintptr) {}) == nil
}

func (p *rankPipe) read(buf []byte) []byte {
	for !p.drained {
		switch n, err := syscall.Read(p.fd, buf); {
		case n > 0:
			p.total += n
			if n == pipes.DefaultSize && !p.flooded && p.onFlood != nil {
				p.flooded = true
				p.onFlood(p.fd)
			}
			if p.tail != nil {
				_, _ = p.tail.Write(buf[:n])
			}
			return buf[:n]
		case errors.Is(err, syscall.EAGAIN):
			return nil
		case !errors.Is(err, syscall.EINTR):
			p.drained = true // a terminal reports its end as EIO
		}
	}
	return nil
}

// readAhead takes what the pipe holds now, even under back-pressure, until early
// has limit bytes. The caller holds mu.
func (p *rankPipe) readAhead(limit int) {
	if p.drained {
		return
	}
	for buf := make([]byte, 4<<10); len(p.early) < limit; {
		data := p.read(buf)
		if len(data) == 0 {
			break
		}
		p.early = append(p.early, data...)
	}
	p.wake()
}

func (p *rankPipe) wake() { _ = p.file.SetReadDeadline(time.Now()) }

// cutOff ends the pipe with what it holds now. It does not wait for EOF, because
// a process outside the job may have been given the pipe.
func (p *rankPipe) cutOff() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.readAhead(len(p.early) + maxPipe)
	p.drained = true
}

// flush waits until what the pipe holds now has been forwarded: until it is found
// empty, or has yielded as much as it can hold.
func (p *rankPipe) flush() {
	p.flushing.Lock()
	defer p.flushing.Unlock()
	flushed := make(chan struct{})
	p.mu.Lock()
	p.flushed, p.unflushed = flushed, len(p.early)+maxPipe
	p.wake()
	p.mu.Unlock()
	select {
	case <-flushed:
	case <-p.done:
	}
}

// readTail returns the end of all that the rank has written so far.
func (p *rankPipe) readTail() string {
	p.mu.Lock()
	p.readAhead(maxPipe)
	tail := p.tail
	p.mu.Unlock()
	if tail == nil {
		return ""
	}
	return tail.String()
}

// addToTail counts text as written after all that has been so far.
func (p *rankPipe) addToTail(text string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.readAhead(maxPipe)
	_, _ = p.tail.Write([]byte(text))
}

// dropTail frees the tail. No call of addToTail may follow.
func (p *rankPipe) dropTail() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tail = nil
}
