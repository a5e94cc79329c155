package rankd

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/golaunch/golaunch/internal/output"
	"github.com/golaunch/golaunch/internal/pipes"
	"github.com/golaunch/golaunch/wire"
)

const (
	// lingerFor is how long a rank's leftover children, such as tee, may go on
	// writing after the job. Time under back-pressure does not count, until
	// lingerBytes have passed: a child that never stops must not hold the job.
	lingerFor   = time.Second
	lingerBytes = 4 << 20
)

// outputs forwards the stdout and stderr of all ranks.
type outputs struct {
	streams [2]*wire.Stream
	mergers [2]*output.Merger
	pipes   []*rankPipe
	widened atomic.Int32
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

// add forwards what arrives on fd, and closes it at its end.
func (o *outputs) add(fd int, from output.Origin) *rankPipe {
	out := newRankPipe(fd, from)
	out.onFlood = o.widen
	o.pipes = append(o.pipes, out)
	o.pumps.Go(func() {
		out.pump(o.mergers[from.FD-1].NewFeed())
		close(out.done)
	})
	return out
}

// widen gives a pipe more room, if it is among the first few to need it.
func (o *outputs) widen(fd int) {
	if o.widened.Add(1) <= 16 {
		pipes.Widen(uintptr(fd), 256<<10)
	}
}

// linger waits for the output to end by itself, within the limits above.
func (o *outputs) linger(lost <-chan struct{}) {
	ended := make(chan struct{})
	go func(pipes []*rankPipe) {
		for _, out := range pipes {
			<-out.done
		}
		close(ended)
	}(o.pipes)
	const step = 20 * time.Millisecond
	ticker := time.NewTicker(step)
	defer ticker.Stop()
	before, _ := output.Progress(o.mergers[:]...)
	for waited := time.Duration(0); waited < lingerFor; {
		select {
		case <-ended:
			return
		case <-lost:
			return
		case <-ticker.C:
			if written, blocked := output.Progress(o.mergers[:]...); !blocked || written-before > lingerBytes {
				waited += step
			}
		}
	}
}

// cutOff ends each pipe with what it holds now. It does not wait for EOF,
// because a process outside the job may have been given a pipe.
func (o *outputs) cutOff() {
	for _, out := range o.pipes {
		out.readAhead(true)
	}
	o.pipes = nil
}

// close forwards what is left and ends the streams.
func (o *outputs) close() {
	o.cutOff()
	o.pumps.Wait()
	for i, m := range o.mergers {
		if m.Close() == nil {
			_ = o.streams[i].End() // as in newOutputs
		}
	}
}
