package launcher

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/golaunch/golaunch/internal/proto"
)

// spawn begins a job that a rank has asked for. The rank gets its reply when
// all the new ranks have reached PMI, or when one never will.
func (r *run) spawn(m *proto.Spawn) {
	if r.stopping || r.finishing {
		return // the caller is about to be stopped
	}
	w, err := r.planSpawn(m)
	if err != nil {
		r.refuseSpawn(m, err)
		return
	}
	w.spawn = m
	r.log.Debug("spawning a job", "job", w.spec.Job, "ranks", len(w.ranks), "program", m.Apps[0].Args[0])
	r.launch(w)
}

func (r *run) planSpawn(m *proto.Spawn) (*world, error) {
	parent := r.rank(m.Parent)
	spec := *parent.world.spec
	spec.Parent, spec.Apps, spec.Data, spec.Stdin = m.Parent.Job, m.Apps, m.Data, NoRank
	spec.Binding, spec.CPUs = proto.Binding{}, nil // those seats are the first job's

	var hostOf []int
	planned := make(map[*host]int)
	for i := range spec.Apps {
		app := &spec.Apps[i]
		app.Env = slices.Concat(parent.app.Env, app.Env)
		if !filepath.IsAbs(app.Dir) {
			app.Dir = filepath.Join(parent.app.Dir, app.Dir)
		}
		if err := checkApp(*app, nil); err != nil {
			return nil, err
		}
		if r.alive+len(hostOf)+app.Ranks > maxRanks {
			return nil, fmt.Errorf("the run would have more than %d ranks", maxRanks)
		}
		hosts, err := r.spawnHosts(m.Hosts[i])
		if err != nil {
			return nil, err
		}
		slots, load := make([]Host, len(hosts)), make([]int, len(hosts))
		for n, h := range hosts {
			slots[n], load[n] = h.Host, h.load+planned[h]
		}
		counts, err := share(slots, load, app.Ranks)
		if err != nil {
			return nil, err
		}
		for _, n := range inBlocks(counts) {
			planned[hosts[n]]++
			hostOf = append(hostOf, hosts[n].index)
		}
	}
	if len(hostOf) == 0 {
		return nil, errors.New("the request names no program")
	}
	spec.Layout = proto.NewLayout(hostOf)
	return r.addWorld(&spec, hostOf)
}

// spawnHosts returns the hosts that a spawn's host key names, or with no key
// those of the run that are not lost. A host that is new joins the run.
func (r *run) spawnHosts(list string) ([]*host, error) {
	if list == "" {
		return slices.DeleteFunc(slices.Clone(r.hosts), func(h *host) bool { return h.gone || !h.listed }), nil
	}
	named, err := ParseHosts(list)
	if err != nil {
		return nil, err
	}
	var hosts []*host
	self := newSelf()
	for _, want := range named {
		// A program knows hosts by what MPI_Get_processor_name calls them.
		local := want.User == "" && self.is(want.Name)
		i := slices.IndexFunc(r.hosts, func(h *host) bool {
			return !h.replaced && (strings.EqualFold(h.Name, want.Name) || strings.EqualFold(h.name, want.Name) || local && h.local)
		})
		if i < 0 {
			i = len(r.hosts)
			r.hosts = append(r.hosts, &host{Host: want, index: i, local: local})
		}
		if !slices.Contains(hosts, r.hosts[i]) {
			hosts = append(hosts, r.hosts[i])
		}
	}
	return hosts, nil
}

// joined counts a rank that has reached PMI for the first time.
func (r *run) joined(w *world) {
	if w.joined++; w.joined == len(w.ranks) && w.spawn != nil && !w.answered {
		w.answered = true
		r.sendTo(&proto.Reply{Call: w.spawn.Call, Job: w.spec.Job}, w.spawn.Host)
	}
}

// failSpawn fails the call that made w, and ends whatever of w has started.
func (r *run) failSpawn(w *world, err error) {
	if w.answered || r.stopping {
		return
	}
	w.answered = true
	r.cancelWorld(w)
	r.refuseSpawn(w.spawn, err)
}

func (r *run) cancelWorld(w *world) {
	w.cancelled = true
	if w.started {
		r.send(&proto.Cancel{Job: w.spec.Job}, w.hosts...)
		return
	}
	for i := range w.ranks {
		w.ranks[i].host.load--
	}
}

// maxTold bounds a job's GOLAUNCH_SPAWN_ERRORS file.
const maxTold = 16 << 20

// tellParent adds a failure to that file, on every host of the job that asked for m.
func (r *run) tellParent(m *proto.Spawn, err error) {
	parent := r.worlds[m.Parent.Job]
	line, _ := marshalLine(describeFailure(err)) // strings and numbers cannot fail
	if parent.told += len(line); parent.told <= maxTold {
		r.send(&proto.ChildFailed{Job: m.Parent.Job, Line: string(line)}, parent.hosts...)
	}
}

func (r *run) refuseSpawn(m *proto.Spawn, err error) {
	parent := r.rank(m.Parent)
	who := rankName(parent.Job, parent.Rank) + " on " + parent.host.Name
	if m.Fatal {
		r.fail(fmt.Errorf("%s could not spawn a job, and its MPI library would hang on the error: %w", who, err))
		return
	}
	if _, told := errors.AsType[*RankError](err); !told {
		r.tellParent(m, err)
	}
	r.log.Error(who+" could not spawn a job", "error", err)
	r.sendTo(&proto.Reply{Call: m.Call, Err: err.Error()}, m.Host)
}
