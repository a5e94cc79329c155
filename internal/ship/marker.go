package ship

import (
	"slices"
	"sync"
)

// A marker is made while a run collects a path that holds the folder of results. A host that
// sees it shares the head's disk, and leaves the folder out. On any other, that is the host's own.
//
// It lies in the folder, or in its nearest parent that exists: ranks may want to make the others.
type marker struct {
	once sync.Once
	dir  *workDir // a partial one, which the next job removes if this head is killed
}

// path makes the marker if the run needs one, and returns its path or "".
func (m *marker) path(c *Config) string {
	m.once.Do(func() {
		holdsResults := func(from string) bool {
			return from != "" && within(resolveFuture(from), resolveFuture(c.CollectTo))
		}
		if slices.ContainsFunc(new(Host).pathsOf(c.Dir, c.Collect), holdsResults) {
			c.removeLeftovers()
			parent, _ := nearest(c.CollectTo)
			if dir, err := newPartial(parent); err == nil { // collecting will say what is wrong
				m.dir = dir
			}
		}
	})
	if m.dir == nil {
		return ""
	}
	return m.dir.path
}

// remove is called when all calls of path have returned.
func (m *marker) remove() {
	if m.dir != nil {
		_ = m.dir.remove() // or else the next job does
	}
}
