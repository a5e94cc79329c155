package daemonconn

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/golaunch/golaunch/internal/output"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/wire"
)

// exitWait is how long a daemon that has said everything may take to exit.
const exitWait = 2 * time.Second

// A Parent is where a daemon's messages and output go.
type Parent struct {
	Mergers [2]*output.Merger // for stdout and stderr

	// Receive gets each message. Until it returns, the link's Last is that one.
	Receive func(proto.Header, proto.Message)

	// Gone is called when the daemon has ended, with nil if it did so in order.
	// Should its remaining output then prove damaged, Gone is called again.
	Gone func(error)
}

// Serve reads a link from Dial, and closes it when the daemon or ctx ends.
// It returns when the daemon's output has been delivered.
func (d *Daemon) Serve(ctx context.Context, link *wire.Link, p Parent) {
	defer context.AfterFunc(ctx, func() { _ = link.Close() })()
	defer d.closeStdout()
	var ended atomic.Bool
	var tasks sync.WaitGroup
	defer tasks.Wait()
	for i, stream := range []*wire.Stream{link.Stdout, link.Stderr} {
		tasks.Go(func() {
			if err := copyOutput(p.Mergers[i].NewFeed(), stream, i+1); err != nil {
				if link.Fail(err); ended.Load() {
					p.Gone(err)
				}
			}
		})
	}
	reconnecting, stopReconnecting := context.WithCancel(ctx)
	defer stopReconnecting()
	if link.Broken() != nil {
		tasks.Go(func() { d.reconnect(reconnecting, link) })
	}

	h, m, err := proto.Receive(link)
	for ; err == nil; h, m, err = proto.Receive(link) {
		p.Receive(h, m)
	}
	if !errors.Is(err, io.EOF) {
		if err = explain(err, link.Close(), d.stderr); d.Setup.Reconnect == 0 && !strings.Contains(err.Error(), "\n") {
			err = fmt.Errorf("%w; check the host and its network, or ride out such breaks with --reconnect", err)
		}
		p.Gone(err)
		return
	}
	// The output was sent before that last message, so it has all arrived.
	ended.Store(true)
	link.End()
	select {
	case <-link.Done():
	case <-time.After(exitWait):
	}
	_ = link.Close() // the daemon has said all that matters
	p.Gone(nil)
}

// copyOutput forwards a daemon's stream for descriptor fd to its end.
func copyOutput(feed *output.Feed, stream *wire.Stream, fd int) error {
	var pieces []output.Piece
	for abandoned := false; ; {
		batch, err := stream.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if abandoned {
			continue // the daemon cannot finish until its stream is read
		}
		if pieces, err = output.ParseRecords(pieces[:0], batch, fd); err != nil {
			return err
		}
		abandoned = feed.Put(pieces) != nil
	}
}
