package relay

import (
	"sync"
	"time"

	"github.com/golaunch/golaunch/internal/proto"
)

// holdFor is how long parts of a barrier wait for the rest of the subtree.
// Some hosts may have no member, or a dead one, so it cannot be for ever.
const holdFor = 5 * time.Millisecond

// A merge holds the parts of barriers that are on their way up.
type merge struct {
	mu    sync.Mutex
	parts map[barrier]*part
	timer *time.Timer
}

type barrier struct {
	session int
	key     string
}

type part struct {
	fence   proto.Fence
	entries []proto.Entry
}

// hold takes m if it is part of a barrier, and there are others to merge it with.
func (r *Relay) hold(session int, m proto.Message) bool {
	switch m.(type) {
	case *proto.Share, *proto.Fence:
	case *proto.Cleared, *proto.Gone:
		r.flush() // nothing of the old attempt, or of that host, may follow it
		return false
	default:
		return false
	}
	r.mu.Lock()
	below := len(r.routes)
	r.mu.Unlock()

	g := &r.merge
	g.mu.Lock()
	defer g.mu.Unlock()
	if below == 0 && g.parts == nil {
		return false
	}
	if g.parts == nil {
		g.parts = make(map[barrier]*part)
		g.timer = time.AfterFunc(holdFor, r.flush)
	}
	switch m := m.(type) {
	case *proto.Share:
		p := g.part(barrier{session, m.Key})
		p.entries = append(p.entries, m.Entries...)
	case *proto.Fence:
		f := &g.part(barrier{session, m.Key}).fence
		f.Members, f.Entered, f.Hosts = m.Members, f.Entered+m.Entered, append(f.Hosts, m.Hosts...)
		if len(f.Hosts) > below {
			r.flushLocked()
		}
	}
	return true
}

func (g *merge) part(b barrier) *part {
	if g.parts[b] == nil {
		g.parts[b] = &part{fence: proto.Fence{Key: b.key}}
	}
	return g.parts[b]
}

func (r *Relay) flush() {
	r.merge.mu.Lock()
	defer r.merge.mu.Unlock()
	r.flushLocked()
}

func (r *Relay) flushLocked() {
	g := &r.merge
	if g.parts == nil {
		return
	}
	g.timer.Stop()
	for b, p := range g.parts {
		for _, share := range proto.Shares(b.key, p.entries) {
			r.sendUp(b.session, share)
		}
		if len(p.fence.Hosts) > 0 {
			r.sendUp(b.session, &p.fence)
		}
	}
	g.parts = nil
}
