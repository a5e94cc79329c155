package lease

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/wire"
)

// A stream leads to a lent daemon. One is opened on each host before a job asks,
// which saves the job a round trip and often the daemon's start.
type stream struct {
	drop   context.CancelFunc // closes it
	opened chan struct{}
	conn   *wire.Conn
	err    error  // why it could not be opened
	unread []byte // the daemon's greeting

	// A read is kept pending, to learn of a daemon that ends while it waits.
	next     chan struct{} // closed when that has returned
	nextData []byte
	nextErr  error
}

// openStream begins to open a stream to a daemon with the given limits.
func (p *Pool) openStream(h *host, limits []string) *stream {
	ctx, cancel := context.WithCancel(p.open)
	s := &stream{drop: cancel, opened: make(chan struct{}), next: make(chan struct{})}
	p.tasks.Go(func() {
		defer close(s.next)
		s.err = s.open(ctx, p, h, limits)
		close(s.opened)
		if s.err == nil {
			s.nextData, s.nextErr = s.readSome()
		}
	})
	return s
}

func (s *stream) open(ctx context.Context, p *Pool, h *host, limits []string) (err error) {
	service := proto.DaemonService
	if len(limits) > 0 {
		service = proto.LimitsService
	}
	if s.conn, err = p.daemons.OpenStream(ctx, h.index, service); err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = s.conn.Close() })
	if len(limits) > 0 {
		_, _ = io.WriteString(s.conn, strings.Join(limits, " ")+"\n") // the read fails too
	}
	limit := p.info.HostTimeout + p.info.Reconnect + lossWait // a silent host is the link's to judge
	silence := time.AfterFunc(limit, s.drop)
	s.unread, err = s.readSome()
	if !silence.Stop() {
		return fmt.Errorf("a daemon for the job did not start within %v; look for a hung file system", limit)
	}
	return err
}

func (s *stream) readSome() ([]byte, error) {
	buf := make([]byte, 2<<10)
	n, err := s.conn.Read(buf)
	return buf[:n], err
}

// failed reports whether the stream is known to be of no use.
func (s *stream) failed() bool {
	select {
	case <-s.next:
		return s.err != nil || s.nextErr != nil
	default:
		return false
	}
}
