package proc

import (
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// An OOMCounter tells whether the out-of-memory killer has been at work in the
// daemon's cgroup, which its ranks share. The kernel does not say on whom.
type OOMCounter struct {
	root fs.FS
	file string // empty if there is no counter

	mu   sync.Mutex
	seen int
}

// NewOOMCounter finds the counter under root, the root of the file system.
func NewOOMCounter(root fs.FS) *OOMCounter {
	groups, _ := fs.ReadFile(root, "proc/self/cgroup")
	for line := range strings.Lines(string(groups)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		mount, name := "sys/fs/cgroup", "memory.events"
		switch {
		case len(fields) < 3:
			continue
		case slices.Contains(strings.Split(fields[1], ","), "memory"): // version 1
			mount, name = mount+"/memory", "memory.oom_control"
		case fields[1] != "":
			continue
		}
		// A group may have no controller of its own, or be a container's root.
		for group := path.Clean("/" + fields[2]); ; group = path.Dir(group) {
			c := &OOMCounter{root: root, file: path.Join(mount, group, name)}
			c.seen = c.read()
			if c.seen >= 0 {
				return c
			}
			if group == "/" {
				break
			}
		}
	}
	return &OOMCounter{}
}

// read returns the number of kills, or -1.
func (c *OOMCounter) read() int {
	text, _ := fs.ReadFile(c.root, c.file)
	for line := range strings.Lines(string(text)) {
		if count, ok := strings.CutPrefix(line, "oom_kill "); ok {
			n, _ := strconv.Atoi(strings.TrimSpace(count))
			return n
		}
	}
	return -1
}

// Reset forgets the kills so far.
func (c *OOMCounter) Reset() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.file != "" {
		c.seen = c.read()
	}
}

// Claim reports whether there has been a kill that no rank has accounted for.
func (c *OOMCounter) Claim() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.file == "" || c.read() <= c.seen {
		return false
	}
	c.seen++
	return true
}
