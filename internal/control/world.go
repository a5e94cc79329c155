package control

import (
	"fmt"
	"slices"
	"strings"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/wire"
)

// maxHostName keeps one bad daemon from making the list of all hosts too large to send.
const maxHostName = 255

// A world is one job of an attempt: ranks that start together, and that MPI
// knows as MPI_COMM_WORLD.
type world struct {
	job, parent int
	state       worldState
	ranks       []Rank
	programs    []string // by app

	// These are freed when it ends.
	spec    *proto.Prepare
	encoded *wire.Message    // spec
	hosts   []*host          // those with ranks, in order of their first
	names   *proto.HostNames // of those, once it has started
	start   *proto.Start     // likewise

	gone map[*host]bool // those whose daemons have since ended; nil once the hosts have forgotten it

	check   *hostCheck // until it starts
	replies map[int]*proto.Prepared

	request spawnRequest // unless it is the first job
	joined  int          // ranks that have reached PMI
	cancel  cancellation

	live      int
	inMPI     int   // live ranks that are initialized and not finalized
	earlyExit *Rank // the first that exited 0 without finalizing
	peerLost  bool  // a rank has failed for the loss of a peer
	watching  bool  // a timer will judge the early exit
	sequence  sequence
}

// A RankState is how far a rank has come. The last three are final.
type RankState uint8

// The states of a rank.
const (
	RankPlanned   RankState = iota
	RankRunning             // it has been told to start
	RankMoving              // its host was lost, and it waits for another
	RankExited              // or could not be started
	RankLost                // with its host
	RankAbandoned           // it was being stopped, and its end was never reported
)

// A Rank is the head's record of one process.
type Rank struct {
	proto.Proc
	Parent  int // the job that spawned its job
	State   RankState
	Pid     int // 0 until it has started
	Binding proto.RankBinding
	Exit    *proto.Exited // without the end of its stderr
	Failure *Failure      // its own

	Replacements int  // how many processes it has had before
	Past         bool // this is a copy, of the time of one of those

	world      *world
	host       *host
	app        int
	stage      proto.Stage
	subscribed bool // to the deaths of others
	endOrder   int  // from 1, among the attempt's ranks
	place      int  // from 1, among those that have sent Crashed

	endedAtCrash int // ranks of the attempt, if it has a place

	inits       int // how many MPI programs its process has begun
	unfinalized int // the last of them, from 1, that another has followed before it had finalized

	failures       int    // that it has been replaced after
	exchanged      bool   // it has sent Joined
	signalled      string // the last signal that the caller has sent it
	signalledAlone bool   // and not with all the others
	restarting     bool   // the caller wants another process
	move           *hostMove
	loss           *Failure // of its host, if that has ended it
	marksSeen      int      // of those that follow its own output
}

// Host returns the name of the rank's host.
func (k *Rank) Host() string { return k.host.Name }

// Program returns the name of the rank's program.
func (k *Rank) Program() string { return k.world.programs[k.app] }

// Args returns the rank's command line, as long as its job has not ended.
func (k *Rank) Args() []string { return k.world.spec.Apps[k.app].Args }

// addWorld adds a job to an attempt, without starting it.
func (r *Run) addWorld(a *attempt, spec *proto.Prepare, hostOf []int) (*world, error) {
	spec.Job, spec.Offset = len(a.worlds), a.planned
	encoded, err := proto.Encode(proto.Header{Session: r.Session}, spec)
	if err != nil {
		return nil, fmt.Errorf("the arguments and variables are too large: %w", err)
	}
	w := &world{
		job: spec.Job, parent: spec.Parent, state: worldChecking, ranks: make([]Rank, 0, len(hostOf)),
		spec: spec, encoded: &encoded, gone: make(map[*host]bool), replies: make(map[int]*proto.Prepared),
	}
	seen := make(map[*host]bool)
	for i, app := range spec.Apps {
		w.programs = append(w.programs, strings.Clone(app.Args[0]))
		for range app.Ranks {
			n := len(w.ranks)
			h := r.hosts.all[hostOf[n]]
			w.ranks = append(w.ranks, Rank{Proc: proto.Proc{Job: w.job, Rank: n}, Parent: w.parent, world: w, host: h, app: i})
			a.use(h).load++
			if !seen[h] {
				seen[h], w.hosts = true, append(w.hosts, h)
			}
		}
	}
	w.check, a.planned = newHostCheck(w.hosts), a.planned+len(w.ranks)
	a.worlds, a.open = append(a.worlds, w), append(a.open, w)
	return w, nil
}

// prepare describes a job to every host, and has those with ranks check themselves.
func (r *Run) prepare(w *world) {
	if up := r.hosts.up(); len(up) > 0 {
		r.do(Send{w.spec, w.encoded, indexes(up)})
	}
	r.beginCheck(w.check)
}

// describe tells a daemon that has just started of a job.
func (r *Run) describe(w *world, h *host) {
	if w.gone[h] {
		spec := *w.spec
		spec.Lost = true
		r.send(&spec, h)
	} else {
		r.do(Send{w.spec, w.encoded, []int{h.index}})
	}
	if w.names != nil {
		r.send(w.names, h)
	}
}

func (r *Run) prepared(w *world, h *host, m *proto.Prepared) {
	if m.Err.Code != 0 {
		r.refuse(w.check, HostFailure{h.Name, NewUnfitError(m.Err), h, unfit})
		return
	}
	delete(w.check.pending, h)
	w.replies[h.index] = m
	r.hostReady(w, h, m)
}

func (r *Run) hostReady(w *world, h *host, m *proto.Prepared) {
	r.debug("host ready", "host", h.Name)
	r.hosts.alias(h, m.Name) // which is what MPI_Get_processor_name calls it
	for _, b := range m.Bindings {
		w.ranks[b.Rank].Binding = b
	}
	if w.job == 0 {
		r.attempt.status.HostsReady++
		r.attempt.use(h).ready = true
	}
	r.notify(HostReady{w.job, w.parent, h.Name})
}

// start starts the ranks of a job whose hosts are all ready, or that starts early.
func (r *Run) start(w *world) {
	a := r.attempt
	if w.job == 0 {
		move(&w.state, worldRunning, worldTransitions)
	} else {
		move(&w.state, worldJoining, worldTransitions)
		a.status.Ranks += len(w.ranks)
		r.notify(JobSpawned{w.job, w.parent})
	}
	for i := range w.ranks {
		k := &w.ranks[i]
		k.State = RankRunning
		a.uses[k.host].live++
	}
	w.live = len(w.ranks)
	a.live += w.live
	for _, h := range w.hosts {
		a.forgetJudgedLoss(h)
		a.oweMarks(share{h, w.job})
		a.uses[h].started = true
	}
	r.debug("starting ranks", "ranks", len(w.ranks), "hosts", len(w.hosts))
	r.nameSources(w, false)
	start, first := &proto.Start{Job: w.job, Early: a.state == attemptEarly}, w.hosts[0]
	if !start.Early {
		start.MasterAddr, start.MasterPort = masterAddr(first.Name, w.replies[first.index], w.replies)
		w.names = hostNames(w, w.replies)
		r.send(w.names, r.hosts.connected()...)
	}
	w.check, w.replies, w.start = nil, nil, start
	r.send(start, r.hosts.connected()...) // a relay may have no ranks
	if !start.Early {                     // a job that is refused must leave its input unread
		r.startInput(w)
	}
}

func hostNames(w *world, replies map[int]*proto.Prepared) *proto.HostNames {
	m := &proto.HostNames{Job: w.job}
	for _, h := range w.hosts {
		name := replies[h.index].Name
		m.Names = m.Names.Add(name[:min(len(name), maxHostName)])
	}
	return m
}

func (r *Run) startInput(w *world) {
	readers := w.hosts
	if w.spec.Stdin == proto.StdinNone {
		return
	} else if w.spec.Stdin != proto.StdinAll {
		readers = []*host{w.ranks[w.spec.Stdin].host}
	}
	r.attempt.readers = make(map[*host]bool)
	for _, h := range readers {
		r.attempt.readers[h] = true
	}
	r.do(StartInput{indexes(readers)})
}

func (r *Run) inputClosed(h *host) {
	if readers := r.attempt.readers; readers[h] {
		delete(readers, h)
		if len(readers) == 0 {
			r.do(StopInput{})
		}
	}
}

func (r *Run) rankStarted(k *Rank, pid int) {
	k.Pid, k.stage = pid, max(k.stage, proto.Started) // its first PMI request may have overtaken this
	r.attempt.status.RanksRunning++
	if r.Notify {
		r.do(RankStarted{*k})
	}
	if r.Verbose {
		r.debug("rank started", "rank", k.Rank, "host", k.host.Name, "pid", k.Pid)
	}
}

// rankReached notes that a rank has joined or left MPI.
func (r *Run) rankReached(k *Rank, stage proto.Stage) {
	w := k.world
	if stage == proto.Initialized {
		r.beginProgram(k)
	}
	if k.stage == proto.Initialized {
		w.inMPI--
	} else if k.stage < proto.Initialized {
		r.joined(w)
	}
	k.stage = stage
	if stage == proto.Initialized {
		w.inMPI++
		r.watchEarlyExit(w)
	}
}

func (r *Run) rankExited(k *Rank, m *proto.Exited) {
	if r.Verbose {
		r.debug("rank exited", "rank", k.Rank, "host", k.host.Name, "code", m.Code)
	}
	k.Exit = m
	if u := r.attempt.uses[k.host]; m.Outlasted && k.host.state == hostLeaving && r.active() && r.Grace > 0 && !m.Replaced {
		u.killed = append(u.killed, k)
	}
	switch {
	case m.Replaced:
		r.replaced(k, m)
	case k.move != nil && (m.Code != 0 || m.Evidence.StopRequested):
		r.vacate(k)
	default:
		if k.restarting && r.active() { // it has joined MPI while it was to end
			m.Evidence.StopRequested = false
		}
		r.judgeExit(k, m)
		r.attempt.takePlace(k)
		r.endRank(k, RankExited)
		r.watchSequence(k.world)
	}
	if m.Code != 0 { // a rank that exits with 0 may yet be blamed, and then needs them
		m.Evidence.Stderr, m.Evidence.GPUErrors, m.Evidence.Crash = "", nil, proto.Crash{} // a failure has its own copy
	}
}

// endRank accounts for the end of a rank that was running.
func (r *Run) endRank(k *Rank, state RankState) {
	k.State = state
	r.attempt.leaveHost(k)
	r.endProcess(k)
	r.retire(k)
}

func (a *attempt) leaveHost(k *Rank) {
	a.uses[k.host].live--
	a.uses[k.host].load--
}

// endProcess accounts for the end of a rank's process, whether or not another follows.
func (r *Run) endProcess(k *Rank) {
	if k.Pid != 0 {
		r.attempt.status.RanksRunning--
	}
	if k.stage == proto.Initialized {
		k.world.inMPI--
	}
	if r.Notify {
		r.do(RankEnded{*k, r.whyEnded(k)})
	}
}

// retire accounts for a rank that gets no more processes.
func (r *Run) retire(k *Rank) {
	a, w := r.attempt, k.world
	a.ended++
	k.endOrder, k.move = a.ended, nil
	a.live--
	w.live--
	r.advanceCancel(w)
	if k.missable() {
		r.tellOfDeath(k)
	}
	a.hub.Exit(k.Proc)
	if w.live > 0 {
		return
	}
	if w.state == worldCancelled {
		r.free(w, worldDiscarded)
	} else {
		r.free(w, worldEnded)
	}
}

// free lets go of all of a job but the record of its ranks, here and on the hosts.
func (r *Run) free(w *world, final worldState) {
	a := r.attempt
	move(&w.state, final, worldTransitions)
	w.spec, w.encoded, w.hosts, w.names, w.check, w.replies = nil, nil, nil, nil, nil, nil
	a.open = slices.DeleteFunc(a.open, func(open *world) bool { return open == w })
	// A survivor may yet look up the address of a dead rank, and Open MPI crashes if there is none.
	keep := final == worldEnded && slices.ContainsFunc(w.ranks, func(k Rank) bool { return k.missable() })
	if keep {
		a.kept = append(a.kept, w)
	} else {
		w.gone = nil
	}
	if a.live > 0 { // or else the hosts are about to forget everything
		r.send(&proto.Forget{Job: w.job, KeepData: keep}, r.hosts.connected()...)
	}
}
