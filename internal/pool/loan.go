package pool

import (
	"context"
	"io"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/control"
	"github.com/golaunch/golaunch/internal/proto"
)

// A Loan is a run's use of a host that belongs to a pool that is kept open.
type Loan struct {
	// Open returns the link to a daemon that is lent. It is nil on the head's own
	// host, where the daemon is the head's child as usual.
	Open func(ctx context.Context, stderr io.Writer) (io.ReadWriteCloser, error)

	// Hold, if set, is kept open by that child's keeper, so that the run's slots
	// stay taken until the host is clean, even if the head is killed.
	Hold syscall.Conn

	Allotment proto.Allotment
	Patience  time.Duration // as in [proto.Setup]
}

func (l *Loan) lendsDaemon() bool { return l != nil && l.Open != nil }

// LinkChanged takes the news that the connection that carries a lent daemon's
// link has broken, or is restored.
func (s *Session) LinkChanged(host int, broken bool, cause error) {
	p := s.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if d := p.hosts[host].daemon; d != nil {
		p.reconnecting(d, !broken, cause)
	}
}

// InStep reports whether a host's daemon is to run in a Slurm step.
func (p *Pool) InStep(h control.Host) bool { return p.nodeOf(h) != "" }
