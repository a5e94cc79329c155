package rankd

import (
	"errors"
	"io"
	"os"
	"slices"
	"sync"

	"github.com/golaunch/golaunch/wire"
)

// An input copies the stdin stream to the ranks that get it.
type input struct {
	stream   *wire.Stream
	unwanted func() // called when no rank will read any more
	pipes    []*os.File
}

func newInput(stream *wire.Stream, unwanted func()) *input {
	return &input{stream: stream, unwanted: sync.OnceFunc(unwanted)}
}

// add must precede start.
func (in *input) add(pipe *os.File) { in.pipes = append(in.pipes, pipe) }

// start copies until the stream ends, at the pace of the slowest rank or child.
func (in *input) start(children []*wire.Stream) {
	if len(in.pipes) == 0 && len(children) == 0 {
		return
	}
	open := slices.Clone(in.pipes)
	go func() { // ends with the link
		for {
			chunk, err := in.stream.Next()
			if errors.Is(err, io.EOF) {
				in.close()
				for _, child := range children {
					_ = child.End() // the link's reader reports its loss
				}
			}
			if err != nil {
				return // after a lost link, EOF would make cut input look complete
			}
			// A rank that closes its stdin has done nothing wrong.
			open = slices.DeleteFunc(open, func(pipe *os.File) bool {
				_, err := pipe.Write(chunk)
				return err != nil
			})
			for _, child := range children {
				_, _ = child.Write(chunk)
			}
			if len(open) == 0 && len(in.pipes) > 0 {
				in.unwanted() // and keep draining, since other hosts may want more
			}
		}
	}()
}

func (in *input) close() {
	for _, pipe := range in.pipes {
		_ = pipe.Close() // may be the second time
	}
}
