// Package jobmap describes a whole job: its programs, its hosts, and which rank
// runs where. A daemon makes a map only when a rank asks, since it grows with the job.
package jobmap

import (
	"sort"
	"strconv"

	"github.com/golaunch/golaunch/internal/proto"
)

// MaxDescribed is the most ranks in a job that PMIx clients are told all about
// as they start. Each keeps about 3 KB for every rank that it is told of, which
// in a larger job would be much of a host's memory.
const MaxDescribed = 4096

// A Map is one job, as one host sees it.
type Map struct {
	Apps  []App
	Hosts []Host // in the order of their first ranks

	Offset  int // how many ranks the attempt's earlier jobs have
	Spawner int // the rank of the parent job that asked for this one

	places []place // by rank
	byName map[string]int
}

// An App is a program, and the first of the consecutive ranks that run it.
type App struct {
	proto.App
	First int
}

// A Host is one with ranks of the job.
type Host struct {
	Index int    // the same for every job of the run
	Name  string // unique within the map
	Ranks []int
}

type place struct{ host, local int32 }

// New returns the map of a job on the host that has the given index and name.
func New(p *proto.Prepare, names proto.Names, self int, selfName string) *Map {
	m := &Map{Offset: p.Offset, Spawner: p.Spawner, places: make([]place, 0, p.Layout.Size()), byName: make(map[string]int)}
	first := 0
	for _, app := range p.Apps {
		m.Apps, first = append(m.Apps, App{app, first}), first+app.Ranks
	}
	position := make(map[int]int)
	for _, span := range p.Layout {
		for index := span.First; index < span.First+span.Hosts; index++ {
			at, ok := position[index]
			if !ok {
				at, position[index], m.Hosts = len(m.Hosts), len(m.Hosts), append(m.Hosts, Host{Index: index})
			}
			h := &m.Hosts[at]
			for range span.Each {
				h.Ranks, m.places = append(h.Ranks, len(m.places)), append(m.places, place{int32(at), int32(len(h.Ranks))})
			}
		}
	}
	m.name(names.Expand(len(m.Hosts)), self, selfName)
	return m
}

// name gives each host its name. Clients take hosts of one name for one host,
// which containers and cloned machines need not be.
func (m *Map) name(names []string, self int, selfName string) {
	for i := range m.Hosts {
		h := &m.Hosts[i]
		if h.Index == self {
			h.Name, m.byName[selfName] = selfName, i
			continue
		}
		for h.Name = names[i]; h.Name == "" || h.Name == selfName || m.Named(h.Name) != nil; {
			h.Name += "-" + strconv.Itoa(h.Index)
		}
		m.byName[h.Name] = i
	}
}

// Size returns the number of ranks.
func (m *Map) Size() int { return len(m.places) }

// Large reports whether the job has more than [MaxDescribed] ranks.
func (m *Map) Large() bool { return m.Size() > MaxDescribed }

// HostOf returns the host of a rank, and the rank's index among that host's.
func (m *Map) HostOf(rank int) (h *Host, local int) {
	p := m.places[rank]
	return &m.Hosts[p.host], int(p.local)
}

// AppOf returns the index of a rank's program.
func (m *Map) AppOf(rank int) int {
	return sort.Search(len(m.Apps), func(i int) bool { return rank < m.Apps[i].First+m.Apps[i].Ranks })
}

// Named returns the host of that name, or nil.
func (m *Map) Named(name string) *Host {
	if i, ok := m.byName[name]; ok {
		return &m.Hosts[i]
	}
	return nil
}

// Cyclic reports whether ranks are dealt over the hosts in turn.
func (m *Map) Cyclic() bool {
	first := m.Hosts[0].Ranks
	return len(m.Hosts) > 1 && len(first) > 1 && first[1] > 1
}
