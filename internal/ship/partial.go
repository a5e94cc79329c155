package ship

import (
	"os"
	"path/filepath"
	"strings"
)

// This file keeps the folders in which results lie until they are whole. Each is
// a [workDir] of the head's, so that a later head can tell that of one that was killed.

const partialMark = ".partial@"

// partialPrefix names this host, since another that shares the folder may not see our locks.
func partialPrefix() string {
	host, _ := os.Hostname()
	return partialMark + filepath.Base("/"+host) + "@"
}

func isPartial(name string) bool { return strings.HasPrefix(name, partialMark) }

func newPartial(parent string) (w *workDir, err error) {
	if err := os.MkdirAll(parent, 0o777); err != nil {
		return nil, err
	}
	w = new(workDir)
	if w.path, err = os.MkdirTemp(parent, partialPrefix()); err != nil {
		return nil, err
	}
	return w, w.claim()
}

// removeLeftovers removes what killed heads have left in the folder of results, and their markers above it.
func (c *Config) removeLeftovers() {
	dir, _ := nearest(c.CollectTo)
	for {
		removePartials(dir)
		parent := filepath.Dir(dir)
		if parent == dir || !within(c.Dir, parent) {
			return
		}
		dir = parent
	}
}

// removePartials removes those whose heads are dead. Their hosts have kept the results.
func removePartials(parent string) {
	entries, _ := os.ReadDir(parent) // it need not exist
	prefix := partialPrefix()
	for _, e := range entries {
		if e.IsDir() && strings.HasPrefix(e.Name(), prefix) {
			(&workDir{path: filepath.Join(parent, e.Name())}).reclaim()
		}
	}
}
