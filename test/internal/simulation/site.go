//go:build linux

package simulation

import (
	"context"
	"io"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/golaunch/golaunch/internal/bootstrap"
)

var discard = slog.New(slog.DiscardHandler)

// A site is all the hosts of a run.
type site struct {
	Config
	fail    func(error)
	shipper *bootstrap.Shipper // one for all relays, since each would hash this program
	tasks   sync.WaitGroup

	mu        sync.Mutex
	launched  time.Time
	depth     int
	sampled   int
	checksums map[uint32]int // of the barrier's data, with how many hosts had each
}

// accept starts the head's own children, until the listener is closed.
func (s *site) accept(l net.Listener) {
	for {
		conn, err := l.Accept()
		if err != nil {
			return
		}
		s.tasks.Go(func() {
			time.Sleep(s.Login)
			s.serve(conn, 1)
		})
	}
}

// login starts a host for a relay.
func (s *site) login(ctx context.Context, depth int) (io.ReadWriteCloser, error) {
	select {
	case <-time.After(s.Login):
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	near, far := net.Pipe()
	s.tasks.Go(func() { s.serve(far, depth) })
	return near, nil
}

// inSample counts from the last host, which is as deep in the tree as any.
func (s *site) inSample(host int) bool { return (s.Hosts-1-host)%max(1, s.Hosts/s.Sample) == 0 }

// record adds what a host has seen to the result.
func (s *site) record(d *daemon) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if d.launched.After(s.launched) {
		s.launched = d.launched
	}
	s.depth = max(s.depth, d.depth)
	s.checksums[d.checksum]++
	if d.sampled {
		s.sampled++
	}
}
