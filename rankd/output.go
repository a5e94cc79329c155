package rankd

import (
	"context"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/golaunch/golaunch/internal/output"
	"github.com/golaunch/golaunch/internal/pipes"
	"github.com/golaunch/golaunch/wire"
)

const (
	// lingerFor is how long a rank's leftover children, such as tee, may go on
	// writing after the job.
	lingerFor = time.Second

	// lingerBytes keeps a child that never stops from holding the job.
	lingerBytes = 4 << 20
)

// A lingerMode says whether time under back-pressure counts towards lingerFor.
type lingerMode int

const (
	lingerBriefly   lingerMode = iota // it does, since the next attempt is waiting
	lingerForReader                   // not until lingerBytes have passed
)

// outputs forwards the stdout and stderr of all ranks.
type outputs struct {
	streams [2]*wire.Stream
	mergers [2]*output.Merger
	widened atomic.Int32
	local   bool
	feeders sync.WaitGroup // the goroutines that use the mergers
}

func newOutputs(link *wire.Link, local bool) *outputs {
	o := &outputs{streams: [...]*wire.Stream{link.Stdout, link.Stderr}, local: local}
	writers := [...]io.Writer{link.Stdout, link.Stderr}
	if local {
		pipe := os.NewFile(inheritedFD, "pipe to the head")
		writers[0] = localStdout{link.Stdout, pipe, sync.OnceValue(func() bool { return pipes.Widen(inheritedFD, 2*output.MaxPiped) })}
	}
	for i, w := range writers {
		// A write fails only with the link, whose reader deals with that.
		o.mergers[i] = output.NewMerger(w, output.Records, func(error) {})
	}
	return o
}

// A localStdout is a stream that has a pipe to the head beside it.
//
// To splice from the ranks' pipes would save two more copies. But a rank that
// writes with vmsplice would then reuse its pages before they have been read, and
// the packets of one that sets O_DIRECT would reach readers that cut them. Our end
// of a pipe shows neither, and any process that shares it may begin at any time.
type localStdout struct {
	*wire.Stream
	pipe  *os.File
	widen func() bool
}

func (w localStdout) CanPipe() bool { return w.widen() }

// Pipe writes the lines first, so that the head never has to wait for them.
func (w localStdout) Pipe(batch, lines []byte) error {
	_, _ = w.pipe.Write(lines) // fails if the head has abandoned its output, and marks must still reach it
	_, err := w.Write(batch)
	return err
}

// add forwards p to its end, and then calls ended. It begins when turn, unless nil, is closed.
func (o *outputs) add(p *rankPipe, turn <-chan struct{}, ended func()) {
	p.onFlood = o.widen
	o.feeders.Go(func() {
		if turn != nil {
			<-turn
		}
		p.mergeInto(o.mergers[p.from.FD-1].NewFeed())
		ended()
	})
}

// after calls f, which may use the mergers, when they have taken all of some pipes
// or, of those that stay open for lingerFor, what these hold by then.
func (o *outputs) after(pipes []*rankPipe, f func()) {
	o.feeders.Go(func() {
		awaitPipes(context.Background(), pipes...)
		for _, p := range pipes {
			if p.isOpen() {
				p.flush()
			}
		}
		f()
	})
}

// widen gives a pipe more room, if it is among the first few to need it.
// They get 5 MiB at most, since all of a user's jobs share one allowance.
func (o *outputs) widen(fd int) {
	switch n := o.widened.Add(1); {
	case n <= 4 && o.local:
		pipes.Widen(uintptr(fd), output.MaxPiped)
	case n <= 16:
		pipes.Widen(uintptr(fd), 256<<10)
	}
}

// linger waits for some pipes to end by themselves, within the limits above.
func (o *outputs) linger(ctx context.Context, pipes []*rankPipe, mode lingerMode) {
	const step = 20 * time.Millisecond
	ticker := time.NewTicker(step)
	defer ticker.Stop()
	before, _ := output.Progress(o.mergers[:]...)
	for waited := time.Duration(0); len(pipes) > 0 && waited < lingerFor; {
		select {
		case <-pipes[0].done:
			pipes = pipes[1:]
		case <-ctx.Done():
			return
		case <-ticker.C:
			if written, blocked := output.Progress(o.mergers[:]...); mode == lingerBriefly || !blocked || written-before > lingerBytes {
				waited += step
			}
		}
	}
}

// close forwards what is left and ends the streams. Every pipe has been cut off.
func (o *outputs) close() {
	o.feeders.Wait()
	for i, m := range o.mergers {
		if m.Close() == nil {
			_ = o.streams[i].End() // as in newOutputs
		}
	}
}
