//go:build linux

package simulation

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/golaunch/golaunch/internal/bootstrap"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/relay"
	"github.com/golaunch/golaunch/internal/simulated"
	"github.com/golaunch/golaunch/pmi"
	_ "github.com/golaunch/golaunch/rankd" // sets simulated.Serve
)

var discard = slog.New(slog.DiscardHandler)

// A site is all the hosts of a run.
type site struct {
	Config
	fail    func(error)
	shipper *bootstrap.Shipper // one for all relays, since each would hash this program
	tasks   sync.WaitGroup

	mu       sync.Mutex
	launched time.Time
	depth    int
	sampled  int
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

// record changes what is known of the result.
func (s *site) record(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

var shareKind = proto.Kind(&proto.Share{})

// serve is the life of one host.
func (s *site) serve(conn io.ReadWriteCloser, depth int) {
	defer conn.Close()
	s.record(func() { s.depth = max(s.depth, depth) })
	// What the bootstrap says on finding the daemon in its cache.
	_, _ = io.WriteString(conn, "golaunch-boot: exec simulated\n") // the handshake fails too
	err := simulated.Serve(conn, simulated.Host{
		Start: s.start,
		Relay: relay.Options{
			Shipper: s.shipper,
			Omit:    func(kind byte, host int) bool { return kind == shareKind && !s.inSample(host) },
			Open: func(ctx context.Context, _ *proto.Setup, _ string, _ io.Writer) (io.ReadWriteCloser, error) {
				return s.login(ctx, depth+1)
			},
		},
	})
	if err != nil {
		s.fail(fmt.Errorf("a simulated host failed: %w", err))
	}
}

func (s *site) start(self pmi.Rank) simulated.Program {
	s.record(func() { s.launched = time.Now() })
	r := &rank{site: s, number: self.Rank}
	if self.Local == 0 && s.inSample(self.Job.HostIndex) {
		r.gets = self.Job.Size
	}
	return r.step
}
