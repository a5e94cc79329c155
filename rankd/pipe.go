package rankd

import (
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
	tail *tail.Buffer // nil for stdout

	onFlood func(fd int)  // called when the pipe is first found full
	done    chan struct{} // closed when all has been forwarded

	mu      sync.Mutex
	early   []byte // read ahead of the merger, which gets it first
	flooded bool
	drained bool // the pipe is not to be read again
}

func newRankPipe(fd int, from output.Origin) *rankPipe {
	o := &rankPipe{file: pollable(fd), fd: fd, from: from, done: make(chan struct{})}
	if from.FD == 2 {
		o.tail = tail.New(keptStderr)
	}
	return o
}

// pump feeds the pipe to a merger until it ends, and closes it.
func (o *rankPipe) pump(feed *output.Feed) {
	defer o.file.Close()
	raw, _ := o.file.SyscallConn() // fails only for a nil file
	for ended := false; !ended; {
		if raw.Read(o.ready) != nil {
			_ = o.file.SetReadDeadline(time.Time{}) // it was only to wake us
			continue
		}
		_ = feed.Fill(func(buf []byte) output.Piece { // a daemon never abandons output
			p := o.next(buf)
			ended = p.End
			return p
		})
	}
}

// ready looks without reading, since the buffer comes only with our turn.
func (o *rankPipe) ready(uintptr) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.early) > 0 || o.drained {
		return true
	}
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(o.fd), Events: unix.POLLIN}}, 0)
	return n != 0
}

func (o *rankPipe) next(buf []byte) output.Piece {
	o.mu.Lock()
	defer o.mu.Unlock()
	p := output.Piece{From: o.from, Data: o.early}
	if o.early = nil; len(p.Data) == 0 {
		p.Data = o.read(buf)
	}
	p.End = o.drained
	return p
}

func (o *rankPipe) read(buf []byte) []byte {
	for !o.drained {
		switch n, err := syscall.Read(o.fd, buf); {
		case n > 0:
			if n == pipes.DefaultSize && !o.flooded {
				o.flooded = true
				o.onFlood(o.fd)
			}
			if o.tail != nil {
				_, _ = o.tail.Write(buf[:n])
			}
			return buf[:n]
		case errors.Is(err, syscall.EAGAIN):
			return nil
		case !errors.Is(err, syscall.EINTR):
			o.drained = true // a terminal reports its end as EIO
		}
	}
	return nil
}

// readAhead takes what the pipe holds now, even under back-pressure.
func (o *rankPipe) readAhead(last bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.drained {
		return
	}
	limit := maxPipe
	if last {
		limit += len(o.early)
	}
	for buf := make([]byte, 4<<10); len(o.early) < limit; {
		data := o.read(buf)
		if len(data) == 0 {
			break
		}
		o.early = append(o.early, data...)
	}
	o.drained = o.drained || last
	_ = o.file.SetReadDeadline(time.Now()) // wakes the pump
}

// stderrTail returns the end of all that the rank has written so far.
func (o *rankPipe) stderrTail() string {
	o.readAhead(false)
	return o.tail.String()
}
