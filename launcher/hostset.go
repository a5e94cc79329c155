package launcher

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/golaunch/golaunch/internal/control"
	"github.com/golaunch/golaunch/internal/hostlist"
	"github.com/golaunch/golaunch/internal/hostname"
	"github.com/golaunch/golaunch/internal/placement"
)

// A hostSet numbers the hosts of all of a job's lists, so that each gets one daemon.
type hostSet struct {
	names *hostname.Resolver
	bySSH bool
	nodes *hostlist.Index // of a Slurm job, if srun is the way to the hosts
	all   []control.Host
	index map[hostlist.Host]int // by name, user and port; the zero key is the head's own
	local map[hostlist.Host]bool
	lists map[listID][]placement.Host
}

// A listID tells a slice that many programs share, which is merged only once.
type listID struct {
	first *Host
	len   int
}

func newHostSet(t Transport) *hostSet {
	s := &hostSet{
		names: hostname.New(), bySSH: t == nil,
		index: make(map[hostlist.Host]int), local: make(map[hostlist.Host]bool), lists: make(map[listID][]placement.Host),
	}
	if job := slurmJob(t); job != nil {
		s.nodes = job.Index(s.names)
	}
	return s
}

func hostKey(h hostlist.Host) hostlist.Host {
	return hostlist.Host{Name: strings.ToLower(h.Name), User: h.User, Port: h.Port}
}

// isLocal reports whether h needs no login.
func (s *hostSet) isLocal(h hostlist.Host) bool {
	local, known := s.local[hostKey(h)]
	if !known {
		local = s.names.IsHead(h) || s.names.IsHeadAlias(h, s.bySSH)
		s.local[hostKey(h)] = local
	}
	return local
}

func (s *hostSet) isHead(index int) bool { return index < len(s.all) && s.all[index].Local } // spawns add hosts

// add returns a list with the entries that name one host merged. No list means this host.
func (s *hostSet) add(given []Host) ([]placement.Host, error) {
	if len(given) == 0 {
		given = []Host{{Name: s.names.Head}}
	}
	id := listID{&given[0], len(given)}
	if places, known := s.lists[id]; known {
		return places, nil
	}
	merged, err := s.merge(given)
	if err != nil {
		return nil, err
	}
	places := make([]placement.Host, len(merged))
	for i, h := range merged {
		key, local := hostKey(h), s.isLocal(h)
		if local {
			key = hostlist.Host{}
		}
		if _, known := s.index[key]; !known {
			s.index[key] = len(s.all)
			s.all = append(s.all, control.Host{Host: h, Local: local})
		}
		places[i] = placement.Host{Index: s.index[key], Slots: h.Slots, MaxSlots: h.MaxSlots}
	}
	s.lists[id] = places
	return places, nil
}

func (h Host) check() error {
	if h.Slots < 0 || h.Slots > hostlist.MaxSlots || h.MaxSlots < 0 || h.MaxSlots > 0 && h.MaxSlots < h.Slots {
		return fmt.Errorf("host %s cannot have %d slots and a ceiling of %d", h.Name, h.Slots, h.MaxSlots)
	}
	return hostlist.CheckName(h.Name)
}

func (s *hostSet) merge(given []Host) ([]hostlist.Host, error) {
	var list hostlist.List
	localName := ""
	for _, h := range given {
		if err := h.check(); err != nil {
			return nil, err
		}
		h.Slots = max(h.Slots, 1)
		if s.nodes != nil && h.User == "" && h.Port == 0 {
			node, _ := s.nodes.Find(h.Name)
			h.Name = cmp.Or(node.Name, h.Name)
		}
		if s.isLocal(hostlist.Host(h)) {
			localName = cmp.Or(localName, h.Name)
			h.Name = localName
		}
		if err := list.Add(hostlist.Host(h)); err != nil {
			return nil, err
		}
	}
	return list.Hosts()
}

// addSpares adds the last of the hosts, and returns how many they are.
func (s *hostSet) addSpares(given []Host) (int, error) {
	if len(given) == 0 {
		return 0, nil
	}
	used := make(map[string]bool)
	for _, h := range s.all {
		used[strings.ToLower(h.Name)] = true
	}
	spares, err := s.add(given)
	for _, spare := range spares {
		if name := s.all[spare.Index].Name; used[strings.ToLower(name)] {
			return 0, fmt.Errorf("%s cannot be a spare, since it is one of the job's hosts", name)
		}
	}
	return len(spares), err
}
