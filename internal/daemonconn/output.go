package daemonconn

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/golaunch/golaunch/internal/output"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/wire"
)

// Mark returns a piece that carries m behind a daemon's output, to the head's
// [Parent.AfterOutput]. It fails only if m is too large.
func Mark(h proto.Header, m proto.Message) (output.Piece, error) {
	kind, payload := proto.Marshal(h, m)
	mark := string(append([]byte{kind}, payload...))
	if len(mark) > output.MaxMark {
		return output.Piece{}, fmt.Errorf("a mark of %d bytes exceeds the limit of %d", len(mark), output.MaxMark)
	}
	return output.Piece{Mark: mark}, nil
}

func isMark(p output.Piece) bool { return p.Mark != "" }

// copyOutput forwards a daemon's stream for descriptor fd to its end. It reads
// on when output has been abandoned, since the daemon cannot finish otherwise.
// Lines, if not nil, is where the stream's piped lines wait.
func (p *Parent) copyOutput(stream *wire.Stream, fd int, lines *os.File) error {
	feed, abandoned := p.Mergers[fd-1].NewFeed(), false
	put := func(pieces []output.Piece) {
		if !abandoned && len(pieces) > 0 {
			if abandoned = feed.Put(pieces) != nil; abandoned && lines != nil {
				_ = lines.Close() // the daemon then drops them
			}
		}
	}
	var pieces []output.Piece
	for {
		batch, err := stream.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		pieces, err = output.ParseRecords(pieces[:0], batch, fd)
		if err != nil {
			return err
		}
		for i := range pieces {
			if piped := &pieces[i].Piped; piped.Size > 0 && lines == nil {
				return errors.New("the link carried output that is in a pipe, and there is none")
			} else if piped.Size > 0 {
				piped.Pipe = lines
			}
		}
		rest := pieces
		for p.AfterOutput != nil {
			i := slices.IndexFunc(rest, isMark)
			if i < 0 {
				break
			}
			put(rest[:i])
			h, m, err := proto.Decode(rest[i].Mark[0], []byte(rest[i].Mark[1:]))
			if err != nil {
				return err
			}
			p.AfterOutput(h, m)
			rest = rest[i+1:]
		}
		put(rest)
	}
}
