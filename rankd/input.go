package rankd

import (
	"errors"
	"io"
	"os"
	"slices"
	"sync"

	"github.com/golaunch/golaunch/wire"
)

// An input copies the link's stdin stream to the last job that asked for it.
type input struct {
	stream *wire.Stream
	gone   <-chan struct{} // closed with the link
	begin  sync.Once
	next   chan *readers // holds one at most
}

// readers are where a job's input goes from this host.
type readers struct {
	pipes    []*os.File
	children []*wire.Stream
	unwanted func() // called when no rank of ours will read any more
}

func newInput(link *wire.Link) *input {
	return &input{stream: link.Stdin, gone: link.Done(), next: make(chan *readers, 1)}
}

// copyTo never blocks. Calls must not overlap.
func (in *input) copyTo(to *readers) {
	if len(to.pipes) == 0 && len(to.children) == 0 {
		return
	}
	select {
	case <-in.next:
	default:
	}
	in.next <- to
	in.begin.Do(func() { go in.run() })
}

// run copies at the pace of the slowest rank or child, for as long as the link lasts.
func (in *input) run() {
	to := <-in.next
	for {
		chunk, err := in.stream.Next()
		select {
		case to = <-in.next:
		default:
		}
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return // after a lost link, EOF would make cut input look complete
		}
		to.write(chunk)
	}
	for ended := make(map[*wire.Stream]bool); ; {
		for _, pipe := range to.pipes {
			_ = pipe.Close() // may be the second time
		}
		for _, child := range to.children {
			if !ended[child] {
				ended[child] = true
				_ = child.End() // the link's reader reports its loss
			}
		}
		select {
		case to = <-in.next:
		case <-in.gone:
			return
		}
	}
}

func (to *readers) write(chunk []byte) {
	wanted := len(to.pipes) > 0
	// A rank that closes its stdin has done nothing wrong.
	to.pipes = slices.DeleteFunc(to.pipes, func(pipe *os.File) bool {
		_, err := pipe.Write(chunk)
		if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) { // which cutStdin has set
			_ = pipe.Close()
		}
		return err != nil
	})
	for _, child := range to.children {
		_, _ = child.Write(chunk)
	}
	if wanted && len(to.pipes) == 0 {
		to.unwanted() // and keep draining, since other hosts may want more
	}
}
