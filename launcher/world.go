package launcher

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/wire"
)

// A world is one job of a run: ranks that start together, and that MPI knows
// as MPI_COMM_WORLD.
type world struct {
	spec    *proto.Prepare
	prepare wire.Message // spec, encoded
	ranks   []rank
	hosts   []*host // those with ranks, in order of their first

	unready map[*host]bool // yet to answer Prepare
	replies []reply
	unfit   map[*host]bool // those that have an entry in refused
	refused hostErrors
	started bool

	spawn     *proto.Spawn // the request that made it, or nil
	joined    int          // ranks that have reached PMI
	answered  bool         // the request has had its reply
	cancelled bool         // it is being killed, and no further rank's fate matters
	told      int          // bytes that tellParent has sent to this job

	active   int   // live ranks that are initialized and not finalized
	suspect  *rank // the first that exited 0 without finalizing
	bereft   bool  // a rank has failed for the loss of a peer
	watching bool  // an alarm will look at the suspect
}

type reply struct {
	Host int
	*proto.Prepared
}

// A rank is the head's view of one process.
type rank struct {
	proto.Proc
	world *world
	host  *host
	app   *proto.App

	seat  proto.RankBinding
	stage proto.Stage
	pid   int
	exit  *proto.Exited // nil while it runs, and if it was lost with its host
	err   *RankError
	ended bool
}

// addWorld adds a job to the run, without starting it.
func (r *run) addWorld(spec *proto.Prepare, hostOf []int) (*world, error) {
	spec.Job = len(r.worlds)
	w := &world{spec: spec, ranks: make([]rank, len(hostOf)), unready: make(map[*host]bool), unfit: make(map[*host]bool)}
	var err error
	var m proto.Message = spec
	if spec.Survey {
		m = &proto.Survey{Binding: spec.Binding, Env: spec.Env, AppEnv: spec.Apps[0].Env}
	}
	if w.prepare, err = proto.Encode(session, m); err != nil {
		return nil, fmt.Errorf("the arguments and variables are too large: %w", err)
	}
	n := 0
	for a := range spec.Apps {
		for range spec.Apps[a].Ranks {
			h := r.hosts[hostOf[n]]
			w.ranks[n] = rank{Proc: proto.Proc{Job: spec.Job, Rank: n}, world: w, host: h, app: &spec.Apps[a]}
			h.load++
			if !w.unready[h] {
				w.unready[h] = true
				w.hosts = append(w.hosts, h)
			}
			n++
		}
	}
	r.worlds = append(r.worlds, w)
	r.sources.Store(spec.Job, w)
	return w, nil
}

// launch begins the first phase, in which every host checks itself.
func (r *run) launch(w *world) {
	r.deliver(w.prepare, r.hosts...)
	r.plant(w.hosts)
	for _, h := range w.hosts {
		if r.dial(h); h.gone {
			r.refuse(w, h, h.loss)
		}
	}
}

func (r *run) prepared(w *world, h *host, m *proto.Prepared) {
	if m.Err.Code != 0 {
		r.refuse(w, h, prepareError(m.Err))
		return
	}
	r.log.Debug("host ready", "host", h.Name)
	w.replies = append(w.replies, reply{h.index, m})
	h.name = m.Name
	for _, seat := range m.Bindings {
		w.ranks[seat.Rank].seat = seat
	}
	if w.spawn == nil {
		r.updateStatus(func(s *Status) { s.HostsReady++ })
	}
	if !w.spec.Survey {
		r.notify(Event{Kind: HostReady, Result: Result{Job: w.spec.Job, Parent: w.spec.Parent, Host: h.Name}})
	}
	delete(w.unready, h)
	r.decide(w)
}

// refuse records that a host cannot take part in a job that has yet to start.
func (r *run) refuse(w *world, h *host, err error) {
	w.unfit[h] = true
	w.refused = append(w.refused, &HostError{h.Name, err})
	delete(w.unready, h)
	if len(w.refused) == 1 {
		r.clock.after(stragglerWait, func() { r.giveUp(w) })
	}
	r.decide(w)
}

// decide begins the second phase if every host is ready.
func (r *run) decide(w *world) {
	switch {
	case len(w.unready) > 0 || r.stopping || r.finishing || w.cancelled:
	case len(w.refused) > 0:
		r.giveUp(w)
	case w.spec.Survey:
		r.surveyed(w)
	case r.dry:
		r.finish()
	default:
		w.started = true
		if w.spawn == nil {
			r.updateStatus(func(s *Status) { s.State = Running })
		} else {
			r.updateStatus(func(s *Status) { s.Ranks += len(w.ranks) })
			r.notify(Event{Kind: JobSpawned, Result: Result{Job: w.spec.Job, Parent: w.spec.Parent}})
		}
		r.alive += len(w.ranks)
		for i := range w.ranks {
			k := &w.ranks[i]
			k.host.ranks = append(k.host.ranks, k)
		}
		addr, port := masterAddr(w.hosts[0], w.replies)
		w.replies = nil
		r.log.Debug("starting ranks", "ranks", len(w.ranks), "hosts", len(w.hosts))
		r.send(&proto.Start{Job: w.spec.Job, MasterAddr: addr, MasterPort: port}, r.hosts...) // a relay may have no ranks
		r.stdio.startInput(w)
	}
}

func (r *run) progress(k *rank, m *proto.Progress) {
	w := k.world
	if m.Stage == proto.Started {
		k.pid = m.Pid
		r.notifyRank(RankStarted, k)
		r.log.Debug("rank started", "rank", k.Rank, "host", k.host.Name, "pid", k.pid)
		if k.stage != 0 {
			return // its first PMI request overtook this message
		}
	}
	if k.stage == proto.Initialized {
		w.active--
	} else if k.stage < proto.Initialized && m.Stage > proto.Started {
		r.joined(w)
	}
	if k.stage = m.Stage; k.stage == proto.Initialized {
		w.active++
		r.watchSuspect(w)
	}
}

func (r *run) exited(k *rank, m *proto.Exited) {
	r.log.Debug("rank exited", "rank", k.Rank, "host", k.host.Name, "code", m.Code)
	k.exit = m
	r.judgeExit(k)
	r.ended(k)
}

// ended accounts for a rank that has exited or was lost with its host.
func (r *run) ended(k *rank) {
	k.ended = true
	k.host.load--
	r.notifyRank(RankExited, k)
	if k.stage == proto.Initialized {
		k.world.active--
	}
	r.hub.Exit(k.Proc)
	if r.alive--; r.alive == 0 {
		r.attemptOver()
	}
}

// rankNames is like rankName, for ranks of any jobs.
func rankNames(ranks []*rank) string {
	byJob := make(map[int][]int)
	for _, k := range ranks {
		byJob[k.Job] = append(byJob[k.Job], k.Rank)
	}
	return jobRankNames(byJob)
}

func jobRankNames(byJob map[int][]int) string {
	var parts []string
	for _, job := range slices.Sorted(maps.Keys(byJob)) {
		parts = append(parts, rankName(job, byJob[job]...))
	}
	return strings.Join(parts, " and ")
}
