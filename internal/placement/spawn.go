package placement

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/golaunch/golaunch/internal/proto"
)

// A Spawn places the ranks of a job that joins others. The zero value fills the
// free slots in order, and binds nothing.
type Spawn struct {
	mapping

	// Counted says that the slots were given for this job. If it fits them, no
	// host gets more of its ranks than that, though others may use those slots.
	Counted bool
}

// MapBy takes a value of Job.MapBy.
func (s *Spawn) MapBy(text string) error {
	if err := s.parseMapBy(text); err != nil || !s.wrap {
		return err
	}
	return errors.New("a spawn cannot WRAP; raise the count for each host")
}

// BindTo takes a value of Job.BindTo, after MapBy.
func (s *Spawn) BindTo(text string) error { return s.bind(text) }

// Binding returns what is left for each host to work out.
func (s *Spawn) Binding() proto.Binding { return s.mapping.Binding }

// KeepWithin confines the ranks to the CPU set of a plan's whole job, unless they
// have one of their own.
func (s *Spawn) KeepWithin(p *Plan) {
	if s.CPUSet == "" {
		s.CPUSet, s.ThreadSet = p.CPUSet, p.ThreadSet
	}
}

// KeepsToSlots reports whether the whole job was told to have no more ranks than slots.
func (p *Plan) KeepsToSlots() bool { return p.strict }

// AvoidsHead reports whether the caller must leave the head's host out.
func (s *Spawn) AvoidsHead() bool { return s.noLocal }

// Place returns the host of each of n ranks. Load gives the ranks that a host
// has already, and own those of them that belong to the same job.
func (s *Spawn) Place(hosts []Host, load, own func(host int) int, n int) ([]int, error) {
	switch {
	case len(hosts) == 0 && s.noLocal:
		return nil, errors.New("the spawn has no host but the head's; name another with its host key")
	case len(hosts) == 0:
		return nil, errors.New("all the job's hosts have been lost; name another with the spawn's host key")
	case s.PerUnit > 0 && len(hosts) > 1:
		return nil, fmt.Errorf("a spawn can map by ppr:%d:%s on one host only, and has %d; use ppr:N:node, or map_by %[2]s with a count for each host in the key host", s.PerUnit, s.Unit, len(hosts))
	}
	if s.Counted && s.perHost == 0 {
		hosts = capped(hosts, load, own, n)
	}
	places, loads, room := make([]Host, len(hosts)), make([]int, len(hosts)), 0
	for i, h := range hosts {
		loads[i] = load(h.Index)
		free := math.MaxInt32
		if h.MaxSlots > 0 {
			free = h.MaxSlots - loads[i]
		}
		switch {
		case s.strict:
			free = min(free, h.Slots-loads[i])
		case s.perHost == 0:
			places[i], room = h, n
			continue
		}
		if s.perHost > 0 { // which counts this job's ranks only
			free = min(free, s.perHost-own(h.Index))
		}
		free = max(free, 0)
		places[i], loads[i], room = Host{Slots: free}, 0, room+free
	}
	if n > room {
		return nil, noRoom(n, room, len(hosts))
	}
	hostOf, err := s.deal(places, loads, n)
	hostOf = s.numbering.apply(hostOf)
	for rank, i := range hostOf {
		hostOf[rank] = hosts[i].Index
	}
	return hostOf, err
}

// capped returns the hosts with ceilings that keep a job to their slots, if that
// leaves room for n more of its ranks.
func capped(hosts []Host, load, own func(host int) int, n int) []Host {
	lowered := slices.Clone(hosts)
	for i, h := range hosts {
		most := load(h.Index) + max(h.Slots-own(h.Index), 0)
		if h.MaxSlots == 0 || most < h.MaxSlots {
			lowered[i].MaxSlots = most
		}
		n -= max(lowered[i].MaxSlots-load(h.Index), 0)
	}
	if n > 0 {
		return hosts
	}
	return lowered
}
