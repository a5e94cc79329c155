package control

import (
	"cmp"
	"fmt"
	"slices"
	"syscall"

	"github.com/golaunch/golaunch/internal/exchange"
	"github.com/golaunch/golaunch/internal/proto"
)

// An attempt is one try at a run's job, with all that it spawns. A restart
// replaces it whole.
type attempt struct {
	state   attemptState
	restart int // how many came before
	status  Status
	timers  map[int]func()
	hub     *exchange.Hub

	misplaced bool // it may have ranks on the head that must not run there

	check *hostCheck    // of the survey, and then of the first job
	units map[int][]int // the survey's answers so far, by host

	worlds  []*world // by job; nil for a spawn that was refused
	open    []*world // those that have not ended
	spawns  []*world // those of them whose hosts are checking themselves
	kept    []*world // those that have ended, and whose data the hosts still have
	spawned spawnHistory
	uses    map[*host]*use
	live    int // ranks that have been told to start and have not ended
	planned int
	ended   int
	readers map[*host]bool // hosts that still want stdin
	leavers []*host        // hosts whose daemons are to end with their ranks

	marks map[share]owedMarks

	failures      []*Failure     // in order of arrival
	places        int            // kept among those, for ranks that have crashed
	awaitsCulprit bool           // a timer runs, since all failures so far are consequences, or came after MPI_Finalize
	hiddenCrashes []string       // the places of those behind an exit code of 0
	failed        map[*host]bool // lost, and not only for being behind another
	idleLosses    []*Failure     // of hosts whose ranks had ended, and so no failures
	cutOff        map[*host]bool // out of reach, though they may be sound
	stopWith      syscall.Signal // as requested
	signalled     syscall.Signal // as sent
	requested     bool           // the caller wants it restarted
	overdue       bool           // ranks have outlived SIGKILL
	explained     bool           // its wait for a broken link has been
	awaitsReader  bool           // a timer runs, to explain that

	grace gracePeriod

	deaths           []*Failure // that a fault-tolerant job has gone on after
	crashed          bool       // one of them is more than an exit with code 0
	deathsShown      int
	diedInFirstJob   bool
	jobsBeforeDeath  int           // the first
	endedBeforeDeath int           // ranks that had ended by the last death in the first job; with none there, by the first death
	untold           []proto.Range // deaths that the survivors have yet to hear of

	renewals      int                 // of ranks, with new processes
	refusalsShown int                 // to replace a rank
	moves         []*hostMove         // under way
	asked         map[*host]*hostMove // hosts that have yet to answer the Prepare of one
	outlived      []outlivedLoss

	uncleared map[*host]bool // once it is replaced, the hosts that the next waits for
	pausing   bool           // and whether it waits for some time to pass
	listing   int            // or for this [ListHosts]
	listed    []Host         // the answer to that
}

// A use is what an attempt has on one host.
type use struct {
	load      int      // ranks that run or are about to
	live      int      // ranks that run
	ready     bool     // it counts in Status.HostsReady
	started   bool     // some have been told to
	unflushed int      // jobs whose output has not all arrived
	cutShort  *Failure // its loss, which counts only if that output never does
	lostRanks bool     // so its loss has been judged, output and all
	unswept   bool     // it was lost after its ranks had ended, which may have left children
	cleared   bool     // it has been sent Clear
	killed    []*Rank  // at the end of their grace period, as it was leaving
	pastGrace bool     // its ranks' grace period is over
}

// A share is one host's part of one job.
type share struct {
	host *host
	job  int
}

func (a *attempt) use(h *host) *use {
	if a.uses[h] == nil {
		a.uses[h] = new(use)
	}
	return a.uses[h]
}

// hasFailed reports whether h was lost in the attempt, or could not run it.
func (a *attempt) hasFailed(h *host) bool {
	refusal, refused := a.check.refused[h]
	return a.failed[h] || refused && refusal.how == unfit
}

// liveOn returns how many ranks run on h.
func (a *attempt) liveOn(h *host) int {
	if u := a.uses[h]; u != nil {
		return u.live
	}
	return 0
}

// newAttempt plans an attempt, and starts nothing.
func (r *Run) newAttempt() (*attempt, error) {
	a := &attempt{
		state: attemptSurveying, restart: len(r.restart.causes), timers: make(map[int]func()),
		uses: make(map[*host]*use), marks: make(map[share]owedMarks), failed: make(map[*host]bool), cutOff: make(map[*host]bool),
		asked: make(map[*host]*hostMove),
	}
	a.hub = exchange.NewHub(exchange.Head{
		Send: r.sendTo, After: r.afterInAttempt,
		Missed: r.missed, HostOf: a.hostOf, Ended: a.endedOf, Awaited: a.awaited,
		Excused: func(p proto.Proc) bool { return a.rank(p).missable() },
	})
	if !r.Plan.NeedsSurvey() || r.units != nil {
		return a, r.placeFirstJob(a)
	}
	a.units, a.check = make(map[int][]int), newHostCheck(r.hosts.where(func(h *host) bool { return h.listed }))
	a.status.Hosts = len(a.check.hosts)
	for _, h := range a.check.hosts {
		a.use(h)
	}
	return a, nil
}

func (r *Run) sendTo(m proto.Message, indexes ...int) {
	hosts := make([]*host, len(indexes))
	for i, index := range indexes {
		hosts[i] = r.hosts.all[index]
	}
	r.send(m, hosts...)
}

// Survey returns the question that hosts answer before the first job is placed,
// if the plan needs that.
func (c *Config) Survey() *proto.Survey {
	return &proto.Survey{Counts: c.Plan.Survey(), Env: c.Job.Env, AppEnv: c.Plan.Apps[proto.GPUApp(c.Plan.AppBindings)].Env}
}

// FirstJob places the first job, given the result of the survey if there is
// one. It returns the job, and the host of each rank.
func (c *Config) FirstJob(units map[int][]int) (*proto.Prepare, []int, error) {
	placed, err := c.Plan.Place(units)
	if err != nil {
		return nil, nil, err
	}
	spec, size := c.Job, len(placed.HostOf)
	if spec.Stdin < proto.StdinNone || spec.Stdin >= size {
		return nil, nil, fmt.Errorf("stdin cannot go to rank %d, because the ranks are 0 to %d", spec.Stdin, size-1)
	}
	if spec.Interactive && spec.InteractiveRank >= size {
		return nil, nil, fmt.Errorf("the terminal cannot go to rank %d, because the ranks are 0 to %d", spec.InteractiveRank, size-1)
	}
	if !c.HasInput {
		spec.Stdin = proto.StdinNone
	}
	spec.Layout, spec.Apps, spec.Binding, spec.CPUs = proto.NewLayout(placed.HostOf), placed.Apps, c.Plan.Binding, c.Plan.CPUs
	spec.AppBindings = c.Plan.AppBindings
	spec.Universe = cmp.Or(spec.Universe, max(placed.Slots, size))
	return &spec, placed.HostOf, nil
}

func (r *Run) placeFirstJob(a *attempt) error {
	spec, hostOf, err := r.FirstJob(r.units)
	if err == nil && a.restart == 0 {
		err = r.checkHostCount()
	}
	if err != nil {
		return r.explainMerges(err)
	}
	spec.Restart, spec.FaultTolerant, spec.Stacks, spec.ReplaceRanks = a.restart, r.FaultTolerant, r.Stacks, r.ReplaceRanks
	w, err := r.addWorld(a, spec, hostOf)
	if err != nil {
		return err
	}
	move(&a.state, attemptChecking, attemptTransitions)
	a.check, a.status = w.check, Status{Hosts: len(w.hosts), Ranks: len(w.ranks)}
	return nil
}

// beginAttempt asks the hosts their first question.
func (r *Run) beginAttempt() {
	if a := r.attempt; a.state == attemptSurveying {
		r.send(r.Survey(), filter(a.check.hosts, func(h *host) bool { return h.state == hostUp })...)
		r.beginCheck(a.check)
	} else {
		r.prepare(a.worlds[0])
	}
}

func (r *Run) advancePreparing() {
	a := r.attempt
	if a.state == attemptSurveying && a.stopWith == 0 && a.check.passed() {
		r.units = a.units
		if err := r.placeFirstJob(a); err != nil {
			r.fail(&Failure{Kind: HeadFailed, Err: err})
		} else {
			r.beginAttempt()
		}
	}
	r.releaseLeavers()
	switch c := a.check; {
	case a.stopWith != 0:
		r.endAttempt()
	case len(c.pending) == 0 && (len(r.merges.pending) > 0 || a.misplaced) && c.onlyUnfit():
		clear(c.refused) // they answered for ranks that they may not get
		r.clearAttempt() // to place the ranks again, which is no restart
	case c.passed() && r.DryRun:
		r.finish()
	case c.passed() && r.Preview && r.preview != previewDone:
		if r.preview == previewDue {
			r.preview = previewShowing
			r.do(Preview{})
		}
	case c.passed() && r.awaitsEarlierOutput():
		r.explainEarlierOutput()
	case c.passed() && !r.Ships && len(r.leftRelays()) > 0:
		r.endLeftRelays()
	case c.passed():
		r.startAttempt(attemptStarted)
		r.watchStall(true)
	case r.mayStartEarly():
		r.startAttempt(attemptEarly)
	case len(c.refused) == 0:
	// Where another attempt can follow, a host that is only slow must neither
	// cost a spare nor end the run. It answers, or is lost, within its timeout.
	case len(c.pending) == 0 || c.overdue && !r.wouldRetry(c):
		r.fail(c.failure())
		r.endAttempt()
	}
}

func (r *Run) startAttempt(as attemptState) {
	a := r.attempt
	r.enter(Running)
	move(&a.state, as, attemptTransitions)
	r.HasInput, r.Job.Stdin = false, proto.StdinNone // what this attempt reads is gone for the next
	for _, h := range r.hosts.all {
		h.spareOf, h.joining = nil, false
	}
	r.restart.endBreak()
	r.releaseReserve()
	r.watchSteady()
	r.start(a.worlds[0])
}

// ranks yields those of the first job, and of the spawns that have started.
func (a *attempt) ranks(yield func(*Rank) bool) {
	for _, w := range a.worlds {
		if w == nil || w.job != 0 && w.state == worldChecking {
			continue
		}
		for i := range w.ranks {
			if !yield(&w.ranks[i]) {
				return
			}
		}
	}
}

// world returns a job by any number, or nil.
func (a *attempt) world(job int) *world {
	if job < 0 || job >= len(a.worlds) {
		return nil
	}
	return a.worlds[job]
}

// rank returns a rank by any numbers, or nil.
func (a *attempt) rank(p proto.Proc) *Rank {
	if w := a.world(p.Job); w != nil && p.Rank >= 0 && p.Rank < len(w.ranks) {
		return &w.ranks[p.Rank]
	}
	return nil
}

// liveRanks returns those that run on h.
func (a *attempt) liveRanks(h *host) (ranks []*Rank) {
	if a.liveOn(h) == 0 {
		return nil
	}
	for _, w := range a.open {
		for _, n := range w.spec.Layout.RanksOn(h.index) {
			if w.ranks[n].State == RankRunning {
				ranks = append(ranks, &w.ranks[n])
			}
		}
	}
	return ranks
}

func (a *attempt) hostOf(p proto.Proc) (int, bool) {
	k := a.rank(p)
	if k == nil || k.world.gone == nil || k.world.gone[k.host] {
		return 0, false
	}
	return k.host.index, true
}

// members calls f with each rank of a set.
func (a *attempt) members(set proto.Set, f func(*Rank)) {
	for _, part := range set {
		if w := a.world(part.Job); w != nil {
			for i := range part.Count {
				f(&w.ranks[part.First+i])
			}
		}
	}
}

func (a *attempt) endedOf(members proto.Set) (ended []proto.Proc) {
	if a.ended == 0 {
		return nil
	}
	a.members(members, func(k *Rank) {
		if k.endOrder > 0 {
			ended = append(ended, k.Proc)
		}
	})
	slices.SortFunc(ended, func(p, q proto.Proc) int { return a.rank(p).endOrder - a.rank(q).endOrder })
	return ended
}

func (a *attempt) awaited(members proto.Set, hosts []int) (found bool) {
	listed := make(map[int]bool)
	for _, index := range hosts {
		listed[index] = true
	}
	a.members(members, func(k *Rank) { found = found || k.endOrder == 0 && !listed[k.host.index] })
	return found
}
