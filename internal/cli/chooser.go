package cli

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/golaunch/golaunch/internal/hostlist"
	"github.com/golaunch/golaunch/internal/hostname"
	"github.com/golaunch/golaunch/internal/words"
	"github.com/golaunch/golaunch/launcher"
)

// maxEntries bounds all of a job's different lists together, since each short
// line of an app file can have a long range.
const maxEntries = 4 * hostlist.MaxHosts

// A chooser finds the hosts that flags select. An app file may repeat flags on
// thousands of lines, so it reads each file and each list once.
type chooser struct {
	bareSlots int
	names     *hostname.Resolver
	files     map[string]*candidates // by their paths
	lists     map[choice]*candidates
	entries   int
}

// A choice is a host list, and what it chooses from.
type choice struct {
	list string
	from *candidates
}

// candidates are the hosts from which a list chooses.
type candidates struct {
	hosts []launcher.Host
	file  string          // if set, a list may name no others
	index *hostlist.Index // once one has chosen
}

func newChooser(bareSlots int) *chooser {
	return &chooser{bareSlots: bareSlots, names: hostname.New(), files: make(map[string]*candidates), lists: make(map[choice]*candidates)}
}

func (c *chooser) index(from *candidates) *hostlist.Index {
	if from.index == nil {
		hosts := make([]hostlist.Host, len(from.hosts))
		for i, h := range from.hosts {
			hosts[i] = hostlist.Host(h)
		}
		from.index = hostlist.NewIndex(hosts, c.names)
	}
	return from.index
}

// choose returns the hosts that a segment's flags select.
func (c *chooser) choose(s segment, from *candidates) (*candidates, error) {
	if len(s.hostFiles) > 0 {
		paths := strings.Join(s.hostFiles, "\x00")
		if c.files[paths] == nil {
			hosts, err := c.readHostFiles("host file", s.hostFiles...)
			if err != nil {
				return nil, err
			}
			c.files[paths] = &candidates{hosts: hosts, file: strings.Join(s.hostFiles, " or ")}
		}
		from = c.files[paths]
	}
	if len(s.hostLists) == 0 {
		return from, nil
	}
	key := choice{strings.Join(s.hostLists, ","), from}
	if c.lists[key] == nil {
		hosts, err := c.narrow(key.list, from)
		if err != nil {
			return nil, err
		}
		c.lists[key] = &candidates{hosts: hosts, file: from.file}
	}
	return c.lists[key], nil
}

func (c *chooser) narrow(list string, from *candidates) ([]launcher.Host, error) {
	hosts, missing, err := hostlist.Choose(list, c.index(from))
	switch {
	case err != nil && exists(list):
		return nil, fmt.Errorf("host list %.80q is the name of a file; use --hostfile", list)
	case err != nil:
		return nil, err
	case len(missing) > 0 && from.file != "":
		return nil, fmt.Errorf("host file %s has no slots on %s; a host list chooses from the file, so add to it or drop it", from.file, words.Hosts(missing))
	}
	return c.keep(hosts)
}

// completeLogins gives hosts the users and ports that a larger list has for them.
func (c *chooser) completeLogins(hosts []launcher.Host, from *candidates) {
	for i, h := range hosts {
		if listed, ok := c.index(from).FindLogin(h.User, h.Name); ok {
			hosts[i].User, hosts[i].Port = cmp.Or(h.User, listed.User), listed.Port
		}
	}
}

// firstOutside returns the name of the first host that a scheduler cannot reach
// as it was named, or "" if there is none.
func (c *chooser) firstOutside(hosts []launcher.Host, granted *candidates) string {
	for _, h := range hosts {
		if h.User != "" || h.Port != 0 {
			return h.Name
		}
		if _, isNode := c.index(granted).Find(h.Name); !isNode && !c.names.NamesHead(h.Name) {
			return h.Name
		}
	}
	return ""
}

// keep counts a list, and converts it for the job.
func (c *chooser) keep(list []hostlist.Host) ([]launcher.Host, error) {
	c.entries += len(list)
	if c.entries > maxEntries {
		return nil, fmt.Errorf("the programs' host lists have more than %d entries together; check the ends of their ranges, or give the programs one list", maxEntries)
	}
	hosts := make([]launcher.Host, len(list))
	for i, h := range list {
		hosts[i] = launcher.Host(h)
	}
	return hosts, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// readHostFiles reads several files as one, with the slots that Open MPI's
// variables give to a bare name.
func (c *chooser) readHostFiles(kind string, paths ...string) ([]launcher.Host, error) {
	l := hostlist.List{BareSlots: c.bareSlots}
	var hosts []hostlist.Host
	for i, path := range paths {
		err := hostlist.ReadFile(kind, path, func(r io.Reader) error {
			err := l.AddFile(r)
			if err == nil && i == len(paths)-1 {
				hosts, err = l.Hosts()
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return c.keep(hosts)
}
