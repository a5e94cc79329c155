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
	parts map[string]*part
	timer *time.Timer
}

type part struct {
	fence   proto.Fence
	entries []proto.Entry
}

// hold takes m if it is part of a barrier, and there are others to merge it with.
func (r *Relay) hold(m proto.Message) bool {
	switch m.(type) {
	case *proto.Share, *proto.Fence:
	case *proto.Cleared:
		r.flush() // nothing of the old attempt may follow it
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
		g.parts = make(map[string]*part)
		g.timer = time.AfterFunc(holdFor, r.flush)
	}
	switch m := m.(type) {
	case *proto.Share:
		p := g.part(m.Key)
		p.entries = append(p.entries, m.Entries...)
	case *proto.Fence:
		f := &g.part(m.Key).fence
		f.Members, f.Entered, f.Hosts = m.Members, f.Entered+m.Entered, append(f.Hosts, m.Hosts...)
		if len(f.Hosts) > below {
			r.flushLocked()
		}
	}
	return true
}

func (g *merge) part(key string) *part {
	if g.parts[key] == nil {
		g.parts[key] = &part{fence: proto.Fence{Key: key}}
	}
	return g.parts[key]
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
	for key, p := range g.parts {
		for _, share := range proto.Shares(key, p.entries) {
			r.sendUp(share)
		}
		if len(p.fence.Hosts) > 0 {
			r.sendUp(&p.fence)
		}
	}
	g.parts = nil
}
