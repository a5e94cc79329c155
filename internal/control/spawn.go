package control

import (
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"

	"github.com/golaunch/golaunch/internal/hostlist"
	"github.com/golaunch/golaunch/internal/placement"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/setting"
	"github.com/golaunch/golaunch/internal/words"
)

// maxUnlisted bounds the hosts that spawns may add to a run.
const maxUnlisted = 1 << 16

// A spawnRequest is a rank's call for a new job. The rank gets its reply when
// all the new ranks have reached PMI, or when one never will.
type spawnRequest struct {
	caller *Rank
	call   proto.Call
	fatal  bool // a failure must end the run
}

func (r *Run) spawn(caller *Rank, m *proto.Spawn) {
	if !r.active() {
		return // the caller is about to be stopped
	}
	request := spawnRequest{caller, m.Call, m.Fatal}
	w, err := r.planSpawn(caller, m)
	if err != nil {
		r.refuseSpawn(request, &Failure{Kind: HeadFailed, Err: err})
		return
	}
	w.request = request
	r.attempt.spawns = append(r.attempt.spawns, w)
	r.debug("spawning a job", "job", w.job, "ranks", len(w.ranks), "program", w.programs[0])
	r.prepare(w)
}

func (r *Run) planSpawn(caller *Rank, m *proto.Spawn) (*world, error) {
	a, spec := r.attempt, *caller.world.spec
	inherited := spec.Apps[caller.app]
	spec.Parent, spec.Apps, spec.Data, spec.Stdin = caller.Job, m.Apps, m.Data, proto.StdinNone
	spec.Binding, spec.CPUs = proto.Binding{}, nil // those CPUs are the first job's

	var hostOf []int
	planned := make(map[int]int)
	load := func(index int) int {
		if u := a.uses[r.hosts.all[index]]; u != nil {
			return planned[index] + u.load
		}
		return planned[index]
	}
	room := placement.MaxRanks
	for _, w := range a.open {
		room -= len(w.ranks)
	}
	for i := range spec.Apps {
		app := &spec.Apps[i]
		app.Env = slices.Concat(inherited.Env, app.Env)
		if !filepath.IsAbs(app.Dir) {
			app.Dir = filepath.Join(inherited.Dir, app.Dir)
		}
		if err := placement.CheckApp(*app, nil); err != nil {
			return nil, err
		}
		if len(hostOf)+app.Ranks > room {
			return nil, fmt.Errorf("the run would have more than %d ranks", placement.MaxRanks)
		}
		hosts, err := r.spawnHosts(m.Hosts[i])
		if err != nil {
			return nil, err
		}
		places := make([]placement.Host, len(hosts))
		for n, h := range hosts {
			places[n] = placement.Host{Index: h.index, Slots: h.Slots, MaxSlots: h.MaxSlots}
		}
		chosen, err := placement.Spawn(places, load, app.Ranks)
		if err != nil {
			return nil, err
		}
		for _, index := range chosen {
			planned[index]++
		}
		hostOf = append(hostOf, chosen...)
	}
	if len(hostOf) == 0 {
		return nil, errors.New("the request names no program")
	}
	spec.Layout = proto.NewLayout(hostOf)
	return r.addWorld(a, &spec, hostOf)
}

// spawnHosts returns the hosts that a spawn's host key names, or with no key
// those of the job's list that have not failed. A host that is new joins the run.
func (r *Run) spawnHosts(list string) ([]*host, error) {
	if list == "" {
		return r.hosts.where(func(h *host) bool { return h.listed && h.loss == nil }), nil
	}
	named, err := hostlist.Parse(list)
	if err != nil {
		return nil, fmt.Errorf("host list %.80q: %w", list, err)
	}
	var hosts []*host
	seen := make(map[*host]bool)
	for _, want := range named {
		h, err := r.spawnHost(want)
		if err != nil {
			return nil, err
		}
		if !seen[h] {
			seen[h], hosts = true, append(hosts, h)
		}
	}
	return hosts, nil
}

func (r *Run) spawnHost(want hostlist.Host) (*host, error) {
	if h := r.hosts.byName[nameKey(want)]; h != nil {
		return h, nil
	}
	local := r.IsLocal(want)
	switch {
	case local && r.hosts.local != nil:
		return r.hosts.local, nil
	case r.ListedHostsOnly:
		return nil, fmt.Errorf("%s is not one of the job's hosts, and %v allows no other; add it to the host list", words.Hosts([]string{want.Name}), setting.ListedHostsOnly)
	case len(r.hosts.all)-r.hosts.named >= maxUnlisted:
		return nil, fmt.Errorf("spawns have named %d hosts that the job does not list, which is the limit; list them", maxUnlisted)
	}
	h := r.hosts.add(Host{want, local})
	r.do(AddHost{h.Host})
	return h, nil
}

// advanceSpawns starts or refuses those whose hosts have answered.
func (r *Run) advanceSpawns() {
	a := r.attempt
	a.spawns = slices.DeleteFunc(a.spawns, func(w *world) bool {
		switch c := w.check; {
		case !r.active() || a.live == 0:
			return false
		case c.passed():
			r.start(w)
		case len(c.refused) > 0 && (len(c.pending) == 0 || c.overdue):
			for i := range w.ranks {
				a.uses[w.ranks[i].host].load--
			}
			r.free(w, worldDiscarded)
			a.worlds[w.job] = nil
			r.refuseSpawn(w.request, c.failure())
		default:
			return false
		}
		return true
	})
}

// joined counts a rank that has reached PMI for the first time.
func (r *Run) joined(w *world) {
	w.joined++
	if w.joined < len(w.ranks) || w.state != worldJoining {
		return
	}
	move(&w.state, worldRunning, worldTransitions)
	if caller := w.request.caller; caller.State == RankRunning {
		r.send(&proto.Reply{Call: w.request.call, Job: w.job}, caller.host)
	}
}

// childFailed tells the job that spawned w, if any did and goes on. If the call
// has had no reply, it fails, and whatever of w has started is killed.
func (r *Run) childFailed(w *world, f *Failure) {
	switch {
	case w.job == 0 || !r.active():
	case w.state == worldJoining:
		r.cancel(w)
		r.refuseSpawn(w.request, f)
	default:
		r.tellParent(w.request, f)
	}
}

func (r *Run) cancel(w *world) {
	if w.state == worldJoining || w.state == worldRunning {
		move(&w.state, worldCancelled, worldTransitions)
		r.send(&proto.Cancel{Job: w.job}, w.hosts...)
	}
}

func (r *Run) tellParent(request spawnRequest, f *Failure) {
	parent := request.caller.world
	if to := reachable(filter(parent.hosts, func(h *host) bool { return !parent.gone[h] })); len(to) > 0 {
		r.do(TellParent{parent.job, to, f})
	}
}

func (r *Run) refuseSpawn(request spawnRequest, f *Failure) {
	caller := request.caller
	who := words.JobRanks(caller.Job, caller.Rank) + " on " + caller.host.Name
	if request.fatal {
		fatal := *f
		fatal.Spawner = who
		r.fail(&fatal)
		return
	}
	r.tellParent(request, f)
	r.do(Log{Level: slog.LevelError, Text: who + " could not spawn a job", Failure: f})
	if caller.State == RankRunning {
		r.do(RefuseSpawn{request.call, f})
	}
}
