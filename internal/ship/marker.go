package ship

import (
	"os"
	"path/filepath"
	"slices"
	"sync"
)

// A marker lies in the folder of results while a run collects a path that holds that folder. A host
// that sees it shares the head's disk, and leaves the folder out. On any other, it is the host's own.
type marker struct {
	once       sync.Once
	dir        *workDir // a partial one, which the next job removes if this head is killed
	madeFolder bool
}

// path makes the marker if the run needs one, and returns its path or "".
func (m *marker) path(c *Config) string {
	m.once.Do(func() {
		if c.Files == nil && slices.ContainsFunc(new(Host).pathsOf(c.Dir, c.Collect), func(from string) bool { return within(from, c.CollectTo) }) {
			m.madeFolder = !exists(c.CollectTo)
			if dir, err := newPartial(c.CollectTo); err == nil { // collecting will say what is wrong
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
	if m.dir == nil {
		return
	}
	_ = m.dir.remove() // or else the next job does
	if m.madeFolder {
		_ = os.Remove(filepath.Dir(m.dir.path)) // if it is empty
	}
}
