package control

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"

	"github.com/golaunch/golaunch/internal/placement"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/spawnkey"
	"github.com/golaunch/golaunch/internal/words"
)

// maxWarnings bounds what an attempt says of its spawns.
const maxWarnings = 64

// A spawnHistory is what an attempt's spawns leave for its later ones.
type spawnHistory struct {
	added    additions
	universe int // of the first job
	warned   []string
}

// A spawnRequest is a rank's call for a new job. The rank gets its reply when
// all the new ranks have reached PMI, or when one never will.
type spawnRequest struct {
	caller *Rank
	call   proto.Call
	fatal  bool // a failure must end the run

	message *proto.Spawn // until the job starts, since it may have to be placed again

	nonMPI bool      // the reply comes as the ranks start
	added  additions // to the host list, if they do
}

func (r *Run) spawn(caller *Rank, m *proto.Spawn) {
	if !r.active() {
		return // the caller is about to be stopped
	}
	request := spawnRequest{caller: caller, call: m.Call, fatal: m.Fatal, message: m}
	w, err := r.planSpawn(&request, m)
	if err != nil {
		r.refuseSpawn(request, &Failure{Kind: HeadFailed, Err: err})
		return
	}
	w.request = request
	r.attempt.spawns = append(r.attempt.spawns, w)
	r.debug("spawning a job", "job", w.job, "ranks", len(w.ranks), "program", w.programs[0])
	r.prepare(w)
}

// planSpawn adds the job to the attempt, and completes the request.
func (r *Run) planSpawn(request *spawnRequest, m *proto.Spawn) (*world, error) {
	a, caller := r.attempt, request.caller
	keys, err := r.readKeys(m)
	if err != nil {
		return nil, err
	}
	spec := *caller.world.spec
	spec.Parent, spec.Spawner, spec.Data, spec.Stdin = caller.Job, caller.Rank, m.Data, proto.StdinNone
	spec.ReplaceRanks = 0
	spec.Binding, spec.CPUs = proto.Binding{}, nil // only the spawn's own keys bind its ranks
	if spec.Apps, err = a.spawnedApps(spec.Apps[caller.app], slices.Clone(m.Apps), keys); err != nil {
		return nil, err
	}
	hosts, err := r.newHostChoice(caller, m.Files)
	if err != nil {
		return nil, err
	}
	hostOf, err := r.placeSpawn(&spec, keys, hosts)
	if err != nil {
		return nil, err
	}
	if caller.Job == 0 {
		a.spawned.universe = spec.Universe
	}
	spec.Universe = cmp.Or(r.Job.Universe, max(a.spawned.universe+hosts.all.extraSlots(), 1))
	spec.Layout = proto.NewLayout(hostOf)
	request.added = hosts.added
	request.nonMPI = slices.ContainsFunc(keys, func(k spawnkey.Keys) bool { return k.NonMPI })
	return r.addWorld(a, &spec, hostOf)
}

// readKeys returns each program's keys, and warns once of each that has no effect.
func (r *Run) readKeys(m *proto.Spawn) ([]spawnkey.Keys, error) {
	if len(m.AppInfo) != len(m.Apps) {
		return nil, fmt.Errorf("the request has %d programs, and keys for %d", len(m.Apps), len(m.AppInfo))
	}
	shared, err := spawnkey.Keys{}.With(m.Info)
	if err != nil {
		return nil, err
	}
	ignored, keys := shared.Ignored, make([]spawnkey.Keys, len(m.Apps))
	for i, info := range m.AppInfo {
		if keys[i], err = shared.With(append(info, "host="+m.Hosts[i])); err != nil {
			return nil, err
		}
		ignored = append(ignored, keys[i].Ignored...)
	}
	for _, k := range ignored {
		if len(m.Apps) != 1 || !k.AllowsAll(m.Apps[0].Ranks) {
			r.warnOfSpawn(fmt.Sprintf("the spawn key %.80q has no effect: %s", k.Key, k.Advice))
		}
	}
	return keys, nil
}

// warnOfSpawn says each thing once.
func (r *Run) warnOfSpawn(text string) {
	if s := &r.attempt.spawned; len(s.warned) < maxWarnings && !slices.Contains(s.warned, text) {
		s.warned = append(s.warned, text)
		r.warn(text)
	}
}

// spawnedApps completes a spawn's programs with what they inherit, and checks them.
func (a *attempt) spawnedApps(parent proto.App, apps []proto.App, keys []spawnkey.Keys) ([]proto.App, error) {
	if len(apps) == 0 {
		return nil, errors.New("the request names no program")
	}
	room := placement.MaxRanks
	for _, w := range a.open {
		room -= len(w.ranks)
	}
	for i := range apps {
		app := &apps[i]
		app.Env = slices.Concat(parent.Env, app.Env, keys[i].Env)
		if !filepath.IsAbs(app.Dir) {
			app.Dir = filepath.Join(parent.Dir, app.Dir)
		}
		if err := placement.CheckApp(*app, nil); err != nil {
			return nil, err
		}
		if room -= app.Ranks; room < 0 {
			return nil, fmt.Errorf("the run would have more than %d ranks", placement.MaxRanks)
		}
	}
	return apps, nil
}

// placeSpawn returns the host of each rank, and sets the job's bindings.
// Consecutive programs with the same keys are placed as one.
func (r *Run) placeSpawn(spec *proto.Prepare, keys []spawnkey.Keys, choice *hostChoice) (hostOf []int, err error) {
	planned := make(map[int]int)
	own := func(index int) int { return planned[index] }
	load := func(index int) int {
		if u := r.attempt.uses[r.hosts.all[index]]; u != nil {
			return planned[index] + u.load
		}
		return planned[index]
	}
	var bindings []proto.Binding
	for next := 0; next < len(keys); {
		place, ranks := keys[next].Place, 0
		mapping, named, err := spawnMapping(place)
		if err != nil {
			return nil, err
		}
		mapping.KeepWithin(r.Plan)
		for ; next < len(keys) && keys[next].Place == place; next++ {
			ranks += spec.Apps[next].Ranks
			bindings = append(bindings, mapping.Binding())
		}
		var hosts []placement.Host
		if hosts, mapping.Counted, err = choice.choose(place); err != nil {
			return nil, err
		}
		if mapping.AvoidsHead() {
			hosts = slices.DeleteFunc(slices.Clone(hosts), func(h placement.Host) bool { return r.hosts.all[h.Index].isHead })
		}
		chosen, err := mapping.Place(hosts, load, own, ranks)
		if err != nil {
			return nil, disobeyed(named, err)
		}
		for _, index := range chosen {
			planned[index]++
		}
		if r.Plan.KeepsToSlots() && named == "" && slices.ContainsFunc(hosts, func(h placement.Host) bool { return own(h.Index) > 0 && load(h.Index) > h.Slots }) {
			r.warnOfSpawn("a spawn goes beyond the free slots, or earlier children have yet to exit; the rule against oversubscribing holds only for the first job, unless a spawn's key map_by is slot:NOOVERSUBSCRIBE")
		}
		hostOf = append(hostOf, chosen...)
	}
	spec.AppBindings = nil
	if slices.ContainsFunc(bindings, func(b proto.Binding) bool { return b != proto.Binding{} }) {
		spec.AppBindings = bindings
	}
	return hostOf, nil
}

// spawnMapping returns the mapping that some keys ask for, and their names.
func spawnMapping(keys spawnkey.Place) (s placement.Spawn, named string, err error) {
	mapBy, named, err := keys.MapBy()
	if err != nil {
		return s, "", err
	}
	err = cmp.Or(disobeyed(named, s.MapBy(mapBy)), disobeyed("bind_to", s.BindTo(keys.BindTo)))
	return s, named, err
}

// disobeyed adds to an error, if there is one, the keys that have led to it.
func disobeyed(keys string, err error) error {
	if err == nil || keys == "" {
		return err
	}
	return fmt.Errorf("cannot obey the key %s: %w", keys, err)
}

// advanceSpawns starts or refuses those whose hosts have answered.
func (r *Run) advanceSpawns() {
	a := r.attempt
	if r.active() && a.live > 0 {
		r.mergeSpawnHosts()
	}
	a.spawns = slices.DeleteFunc(a.spawns, func(w *world) bool {
		switch c := w.check; {
		case !r.active() || a.live == 0:
			return false
		case c.passed():
			r.startSpawn(w)
		case len(c.refused) > 0 && (len(c.pending) == 0 || c.overdue):
			r.discardSpawn(w)
			r.refuseSpawn(w.request, c.failure())
		default:
			return false
		}
		return true
	})
}

// discardSpawn forgets one that has not started.
func (r *Run) discardSpawn(w *world) {
	a := r.attempt
	for i := range w.ranks {
		a.uses[w.ranks[i].host].load--
	}
	r.free(w, worldDiscarded)
	a.worlds[w.job] = nil
}

func (r *Run) startSpawn(w *world) {
	r.attempt.spawned.added.merge(w.request.added)
	w.request.added, w.request.message = additions{}, nil
	r.start(w)
	if w.request.nonMPI {
		r.grantSpawn(w)
	}
}

// joined counts a rank that has reached PMI for the first time.
func (r *Run) joined(w *world) {
	w.joined++
	if w.joined == len(w.ranks) && w.state == worldJoining && !w.failing() {
		r.grantSpawn(w)
	}
}

func (r *Run) grantSpawn(w *world) {
	move(&w.state, worldRunning, worldTransitions)
	if caller := w.request.caller; caller.State == RankRunning {
		r.send(&proto.Reply{Call: w.request.call, Job: w.job}, caller.host)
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
