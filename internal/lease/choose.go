package lease

import (
	"errors"
	"slices"
	"sort"
	"strings"

	"github.com/golaunch/golaunch/internal/binding"
	"github.com/golaunch/golaunch/internal/gpu"
	"github.com/golaunch/golaunch/internal/placement"
	"github.com/golaunch/golaunch/internal/proto"
)

// choose returns the slots, CPUs and GPUs that a job would get now, or nil if too
// few are free. The pool's mutex is held in all of this file.
func (p *Pool) choose(j *job, free func(*host) int) (*Grant, *Refusal) {
	if !slices.ContainsFunc(j.hosts, func(h *host) bool { return free(h) > 0 }) {
		return nil, nil
	}
	// A host that has the slots for its ranks may lack the CPUs. It then offers fewer.
	most := make(map[int]int)
	room := func(index int) placement.Room {
		h := p.hosts[index]
		r := placement.Room{Slots: h.slots, Free: free(h)}
		if n, ok := most[index]; ok {
			r.Free = n
		}
		return r
	}
	for {
		hostOf, ok := j.plan.Fit(*j.want, j.units, room)
		if !ok {
			return nil, nil
		}
		g, ranks := p.divide(j, hostOf)
		for i := range g.Shares {
			s := &g.Shares[i]
			var err error
			if s.Allotment, err = j.allot(p.hosts[s.Host], ranks[i]); errors.Is(err, binding.ErrNoRoom) {
				ok, most[s.Host] = false, j.mostThatFit(p.hosts[s.Host], ranks[i][:s.Slots-1])
			} else if err != nil {
				return nil, &Refusal{Hosts: []HostFailure{{p.hosts[s.Host].Name, err.Error()}}}
			}
		}
		if ok {
			return p.addUniverse(j, g, free), nil
		}
	}
}

// divide returns a grant for ranks on the given hosts, and the ranks of each share.
func (p *Pool) divide(j *job, hostOf []int) (g *Grant, ranks [][]binding.Rank) {
	g = new(Grant)
	place := make(map[int]int)
	for app, a := range j.want.Apps {
		g.Ranks = append(g.Ranks, a.Ranks)
		for range a.Ranks {
			rank := len(g.HostOf)
			i, known := place[hostOf[rank]]
			if !known {
				i, place[hostOf[rank]] = len(g.Shares), len(g.Shares)
				g.Shares, ranks = append(g.Shares, Share{Host: hostOf[rank]}), append(ranks, nil)
			}
			g.HostOf, ranks[i] = append(g.HostOf, i), append(ranks[i], binding.Rank{Rank: rank, App: app})
			g.Shares[i].Slots = min(len(ranks[i]), p.hosts[hostOf[rank]].slots)
		}
	}
	return g, ranks
}

// allot returns the CPUs and GPUs that some of the job's ranks would get on h.
func (j *job) allot(h *host, ranks []binding.Rank) (proto.Allotment, error) {
	if h.state != up || !slices.ContainsFunc(ranks, func(r binding.Rank) bool { return j.spec.BindingOf(r.App).NeedsTopology(j.spec.CPUs) }) {
		return proto.Allotment{}, nil
	}
	topology, err := j.topologyOf(h)
	if err != nil {
		return proto.Allotment{}, err
	}
	bindings, err := binding.Assign(topology, j.spec, ranks, nil, &binding.Usable{
		CPU: func(cpu int) bool { return !h.cpus[cpu] },
		GPU: func(d gpu.Device) bool { return !h.mayHoldGPU(d.Key()) },
	})
	if !errors.Is(err, binding.ErrNoRoom) {
		err = nil // no wait would help, and the job's daemon will say so as it would without a pool
	}
	return binding.Uses(bindings), err
}

// mayHoldGPU reports whether a job may hold a GPU. One that a mask names
// only by its index or UUID may be any that is known in another way.
func (h *host) mayHoldGPU(key string) bool {
	for held := range h.gpus {
		if held == key || isIndex(held) != isIndex(key) || isUUID(held) != isUUID(key) {
			return true
		}
	}
	return false
}

func isIndex(key string) bool { return strings.Trim(key, "0123456789") == "" }
func isUUID(key string) bool  { return strings.HasPrefix(key, "GPU-") }

// mostThatFit returns how many of the first of some ranks h has CPUs and GPUs for.
func (j *job) mostThatFit(h *host, ranks []binding.Rank) int {
	return sort.Search(len(ranks), func(i int) bool {
		_, err := j.allot(h, ranks[:i+1])
		return err != nil
	})
}

// addUniverse adds the slots that a job wants for its spawns. It returns nil if
// too few are free.
func (p *Pool) addUniverse(j *job, g *Grant, free func(*host) int) *Grant {
	lacking, place := j.request.Universe, make(map[int]int)
	for i, s := range g.Shares {
		lacking, place[s.Host] = lacking-s.Slots, i
	}
	inUse := false // by other jobs, so that more could be had
	for _, h := range j.hosts {
		if lacking <= 0 {
			return g
		}
		i, known := place[h.index]
		left := free(h)
		inUse = inUse || h.state == up && left < h.slots
		if known {
			left -= g.Shares[i].Slots
		} else if left > 0 {
			i, g.Shares = len(g.Shares), append(g.Shares, Share{Host: h.index})
		}
		if left > 0 {
			g.Shares[i].Slots += min(left, lacking)
			lacking -= left
		}
	}
	if lacking > 0 && inUse {
		return nil
	}
	return g
}
