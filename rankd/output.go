package rankd

import (
	"errors"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/output"
	"github.com/golaunch/golaunch/wire"
)

const (
	// lingerFor is how long a rank's leftover children, such as tee, may go on
	// writing after the job. Time under back-pressure does not count, until
	// lingerBytes have passed: a child that never stops must not hold the job.
	lingerFor   = time.Second
	lingerBytes = 4 << 20

	// maxPipe is the most that an unprivileged process can make a pipe hold.
	maxPipe = 1 << 20
)

// outputs forwards the stdout and stderr of all ranks.
type outputs struct {
	streams [2]*wire.Stream
	mergers [2]*output.Merger
	pipes   []*os.File
	pumps   sync.WaitGroup
}

func newOutputs(link *wire.Link) *outputs {
	o := &outputs{streams: [...]*wire.Stream{link.Stdout, link.Stderr}}
	for i, s := range o.streams {
		// A write fails only with the link, whose reader deals with that.
		o.mergers[i] = output.NewMerger(s, output.Records, func(error) {})
	}
	return o
}

// add forwards what arrives on pipe, and closes it at its end.
func (o *outputs) add(pipe *os.File, from output.Origin) {
	o.pipes = append(o.pipes, pipe)
	o.pumps.Go(func() {
		defer pipe.Close()
		pump(pipe, from, o.mergers[from.FD-1].NewFeed())
	})
}

// pump feeds a pipe to a merger until it ends or, after its read deadline has
// passed, until what it held then is gone.
func pump(pipe *os.File, from output.Origin, feed *output.Feed) {
	raw, _ := pipe.SyscallConn() // fails only for a nil file
	var fd, total int
	var ended, last bool
	_ = raw.Control(func(u uintptr) { fd = int(u) })
	fill := func(buf []byte) output.Piece {
		n, err := syscall.Read(fd, buf)
		n = max(n, 0)
		if last {
			total += n
		}
		// A terminal reports its end as EIO.
		again := errors.Is(err, syscall.EINTR) || errors.Is(err, syscall.EAGAIN) && !last
		ended = n == 0 && !again || total > maxPipe
		return output.Piece{From: from, Data: buf[:n], End: ended}
	}
	for !ended {
		last = last || raw.Read(readable) != nil
		_ = feed.Fill(fill) // a daemon never abandons output
	}
}

// readable looks without reading, since the buffer comes only with our turn.
func readable(fd uintptr) bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
	return n != 0
}

// linger waits for the output to end by itself, within the limits above.
func (o *outputs) linger(lost <-chan struct{}) {
	ended := make(chan struct{})
	go func() {
		o.pumps.Wait()
		close(ended)
	}()
	const step = 20 * time.Millisecond
	ticker := time.NewTicker(step)
	defer ticker.Stop()
	before, _ := o.progress()
	for waited := time.Duration(0); waited < lingerFor; {
		select {
		case <-ended:
			return
		case <-lost:
			return
		case <-ticker.C:
			if written, blocked := o.progress(); !blocked || written-before > lingerBytes {
				waited += step
			}
		}
	}
}

func (o *outputs) progress() (written int64, blocked bool) {
	for _, m := range o.mergers {
		n, writing := m.Progress()
		written, blocked = written+n, blocked || writing
	}
	return written, blocked
}

// close forwards what the pipes still hold and ends the streams. It does not
// wait for EOF, because a process outside the job may have been given a pipe.
func (o *outputs) close() {
	for _, pipe := range o.pipes {
		_ = pipe.SetReadDeadline(time.Now()) // fails if it has ended
	}
	o.pumps.Wait()
	for i, m := range o.mergers {
		if m.Close() == nil {
			_ = o.streams[i].End() // as in newOutputs
		}
	}
}
