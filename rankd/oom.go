package rankd

import (
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
)

// An oomCounter tells whether the out-of-memory killer has been at work in the
// daemon's cgroup, which its ranks share. The kernel does not say on whom.
type oomCounter struct {
	root fs.FS
	file string // empty if there is no counter
	seen int
}

// newOOMCounter finds the counter under root, the root of the file system.
func newOOMCounter(root fs.FS) *oomCounter {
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
			c := &oomCounter{root: root, file: path.Join(mount, group, name)}
			if c.seen = c.read(); c.seen >= 0 {
				return c
			}
			if group == "/" {
				break
			}
		}
	}
	return &oomCounter{}
}

// read returns the number of kills, or -1.
func (c *oomCounter) read() int {
	text, _ := fs.ReadFile(c.root, c.file)
	for line := range strings.Lines(string(text)) {
		if count, ok := strings.CutPrefix(line, "oom_kill "); ok {
			n, _ := strconv.Atoi(strings.TrimSpace(count))
			return n
		}
	}
	return -1
}

// claim reports whether there has been a kill that no rank has accounted for.
func (c *oomCounter) claim() bool {
	if c.file == "" || c.read() <= c.seen {
		return false
	}
	c.seen++
	return true
}
