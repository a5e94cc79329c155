package control

import (
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/golaunch/golaunch/internal/hostlist"
	"github.com/golaunch/golaunch/internal/proto"
)

// A site stands in for all that a run talks to: the pool, the clock, and the
// daemons with their ranks. Each link keeps its order. All else is left to chance.
type site struct {
	random   *rand.Rand
	run      *Run
	machines []*machine
	events   []Event // that the pool has queued for the run
	trace    func(format string, args ...any)

	now, clock time.Duration // real time, and the run's own
	paused     bool
	timers     []siteTimer
	written    int64
	collects   bool
	list       []Host // if set, what the host list says

	withoutMPI int        // the chance that a rank exits before it joins
	unjoined   int        // the chance that a rank runs for a while before it does either
	aliases    int        // the chance that a host is another name of an earlier one
	avoided    bool       // host 0 turns out to be the head, on which the first job must not run
	identified []*machine // in the order in which they first came up

	aborted, disconnected bool
	record
}

// A record is what the checks need to know of a run.
type record struct {
	endedEarly bool // a rank has asked for success, whatever the others are doing

	ends        map[rankID]int // of each rank that was told to start
	started     int            // the last attempt to have been
	interrupted time.Duration  // when; -1 if it has not been
	hopeless    bool           // something has happened that allows no restart
	lied        bool           // a daemon has sent a message at random
	explained   bool           // the run has said why it does not restart
	spawned     bool
	restored    bool

	endedUnasked, startedEarly, listed bool
	replaced, moved                    bool
	excused                            bool // the run has said why a rank is not replaced

	undelivered []*process                       // that have succeeded, and whose output the head lacks
	precede     map[*proto.OutputDone][]*process // those whose output has gone before a mark
}

type rankID struct {
	restart int
	proto.Proc
}

type siteTimer struct {
	at      time.Duration
	onClock bool
	ring    func()
}

// A machine is a host, through all its daemons.
type machine struct {
	index     int
	daemon    *daemon // nil while the pool has it down
	processes []*process
	failures  int // of logins still to come
	unfit     bool
	reached   bool
	identity  int  // machines with the same are names of one host
	warned    bool // the user has been told that ranks may still run there
}

type daemon struct {
	machine *machine
	parent  *daemon
	up      bool

	silent, hung        bool // the first is noticed in the end, the second never
	opened, stopping    bool
	mayEnd, needed      bool // the second once a rank has joined MPI, or failed
	suspended           bool
	draining, whenIdle  bool
	ending              bool // unasked
	jobs                map[int]*proto.Prepare
	checking            *proto.Prepare // a job that starts early, and has not been answered
	inbox               []proto.Message
	outbox, outputMarks []Event
}

type process struct {
	rankID
	daemon             *daemon
	stage              proto.Stage
	call               int // of the spawn whose reply it waits for, if any
	replacement        proto.Replacement
	idle               int // steps that it takes before it comes to MPI
	joined, restarting bool
	stubborn, stuck    bool // it ignores SIGTERM, and SIGKILL too
}

func (s *site) chance(percent int) bool { return s.random.IntN(100) < percent }

func pick[T any](s *site, list ...T) T { return list[s.random.IntN(len(list))] }

func (s *site) after(d time.Duration, ring func()) {
	s.timers = append(s.timers, siteTimer{at: s.now + d, ring: ring})
}

// tick lets time pass until the next timer, and reports whether there was one.
func (s *site) tick() bool {
	next, wait := -1, time.Duration(0)
	for i, t := range s.timers {
		left := t.at - s.now
		if t.onClock {
			left = t.at - s.clock
		}
		if (!t.onClock || !s.paused) && (next < 0 || left < wait) {
			next, wait = i, left
		}
	}
	if next < 0 {
		return false
	}
	s.now += max(wait, 0)
	if !s.paused {
		s.clock += max(wait, 0)
	}
	ring := s.timers[next].ring
	s.timers = slices.Delete(s.timers, next, next+1)
	ring()
	return true
}

func (s *site) step(e Event) {
	if s.trace != nil {
		s.trace("%v %s: %s", s.now, s.run.state, show(e))
	}
	if m, ok := e.(Message); ok {
		mark, _ := m.Message.(*proto.OutputDone)
		s.undelivered = slices.DeleteFunc(s.undelivered, func(p *process) bool { return slices.Contains(s.precede[mark], p) })
	}
	if loss, ok := e.(HostLost); ok && s.run.FaultTolerant && s.run.ReplaceRanks == 0 { // a loss that is survived takes its output along
		s.undelivered = slices.DeleteFunc(s.undelivered, func(p *process) bool {
			index := p.daemon.machine.index
			return (index == loss.Host || slices.Contains(loss.Behind, index)) && s.run.attempt.liveOn(s.run.hosts.all[index]) > 0
		})
	}
	for _, a := range s.run.Step(e) {
		if s.trace != nil {
			s.trace("\t\t%s", show(a))
		}
		s.do(a)
	}
}

func show(v any) string {
	switch v := v.(type) {
	case Message:
		return fmt.Sprintf("from %d: %s", v.Host, show(v.Message))
	case Send:
		return fmt.Sprintf("to %v: %s", v.Hosts, show(v.Message))
	}
	return fmt.Sprintf("%T%.200s", v, fmt.Sprintf("%+v", v))
}

func (s *site) do(a Action) {
	switch a := a.(type) {
	case AddHost:
		if m := s.addMachine(); m.identity == m.index && s.run.state == Clearing && s.list == nil { // from a new host list
			m.unfit = s.chance(20)
		}
	case Connect:
		s.connect(a.Hosts)
	case Send:
		for _, host := range a.Hosts {
			if d := s.machines[host].daemon; d != nil && d.up {
				d.inbox = append(d.inbox, a.Message)
			}
		}
	case RefuseSpawn:
		s.do(Send{Message: &proto.Reply{Call: a.Call}, Hosts: []int{a.Call.Host}})
	case Drop:
		require(s.lied || !errors.Is(a.Err, errEndedEarly), "host %d is dropped for an end that it was allowed", a.Host)
		if d := s.machines[a.Host].daemon; d != nil {
			s.lose(d, false)
		}
	case Release:
		s.release(a)
	case Abort:
		s.aborted = true
		for _, m := range s.machines {
			m.daemon = nil
		}
	case Disconnect:
		s.disconnected = true
		for _, m := range s.machines {
			require(m.daemon == nil, "the pool is closed while host %d has a daemon", m.index)
		}
		s.events = append(s.events, Disconnected{})
	case Flush:
		s.events = append(s.events, Flushed{})
	case SetTimer:
		t := siteTimer{s.clock + a.After, true, func() { s.step(Timer{a.ID, Progress{Written: s.written, Owed: s.owed()}}) }}
		if a.WhileSuspended {
			t.at, t.onClock = s.now+a.After, false
		}
		s.timers = append(s.timers, t)
	case PauseClock:
		s.paused = a.Paused
	case ListHosts:
		s.listHosts(a.ID)
	default:
		s.note(a)
	}
}

func (s *site) owed() bool {
	return s.collects && len(s.ends) > 0 && slices.ContainsFunc(s.machines, func(m *machine) bool { return m.daemon != nil && m.daemon.up })
}

// listHosts answers with any of the hosts, spares and new ones, or with an error, or not at all.
func (s *site) listHosts(id int) {
	if s.list != nil {
		s.events = append(s.events, HostsListed{ID: id, Hosts: s.list})
		return
	}
	e := HostsListed{ID: id, Err: pick(s, nil, nil, nil, errSite)}
	for _, i := range s.random.Perm(6)[:1+s.random.IntN(4)] {
		e.Hosts = append(e.Hosts, Host{Host: hostlist.Host{Name: fmt.Sprint("h", i), Slots: 1 + s.random.IntN(2)}})
	}
	if s.listed = true; s.chance(95) {
		s.events = append(s.events, e)
	}
}

// note records what the run tells its caller.
func (s *site) note(a Action) {
	switch a := a.(type) {
	case RankReplaced:
		id := rankID{s.started, a.Rank.Proc}
		require(s.ends[id] == 1, "%+v is replaced after %d ends", id, s.ends[id])
		s.ends[id], s.replaced = 0, true
	case NameSources:
		if a.Moved {
			s.moved = true
			s.checkNames()
			return
		}
		s.spawned = s.spawned || a.Job > 0
		if a.Job == 0 {
			s.started = s.run.attempt.restart
			require(s.run.Plan.HostCount() >= s.run.MinHosts || s.aliases > 0, "the job runs on %d host(s)", s.run.Plan.HostCount())
			require(s.run.Plan.HostCount() <= s.run.MaxHosts || s.run.MaxHosts == 0, "the job runs on %d host(s)", s.run.Plan.HostCount())
		}
		for rank := range a.Hosts {
			id := rankID{s.started, proto.Proc{Job: a.Job, Rank: rank}}
			_, again := s.ends[id]
			require(!again, "%+v is started twice", id)
			s.ends[id] = 0
		}
		s.checkStrays()
		s.checkNames()
	case Preview:
		s.events = append(s.events, Previewed{})
	case RankEnded:
		s.ends[rankID{s.started, a.Rank.Proc}]++
	case WarnOfStrays:
		for _, m := range s.machines {
			m.warned = m.warned || slices.Contains(a.Hosts, s.run.hosts.all[m.index].Name)
		}
	case Log:
		s.explained = s.explained || strings.HasPrefix(a.Text, "not restarting: ")
		s.excused = s.excused || strings.HasPrefix(a.Text, "not replacing ")
		for _, arg := range a.Args {
			if err, ok := arg.(error); ok && a.Level == slog.LevelWarn {
				require(s.lied || !strings.Contains(err.Error(), "invalid"), "an honest daemon is refused: %v", err)
			}
		}
	}
}

// checkStrays is called as a job starts. Wherever an earlier attempt still runs,
// the user must have been told.
func (s *site) checkStrays() {
	for _, m := range s.machines {
		for _, p := range m.processes {
			old := p.restart < s.started
			require(!old || m.warned || p.stuck || s.lied, "%+v runs on beside the next attempt, on host %d, with no warning", p.rankID, m.index)
		}
	}
}

// checkNames is called as a job starts. Ranks that share a host must share its daemon.
func (s *site) checkNames() {
	used := make(map[int]*host)
	for k := range s.run.Ranks {
		if identity := s.machines[k.host.index].identity; k.State == RankRunning {
			require(used[identity] == nil || used[identity] == k.host, "host %d has ranks under a second name", k.host.index)
			require(!s.avoided || k.Job > 0 || identity != 0, "host %d is the head, and has ranks", k.host.index)
			used[identity] = k.host
		}
	}
}

func (s *site) addMachine() *machine {
	m := &machine{index: len(s.machines), identity: len(s.machines)}
	if m.index > 0 && s.chance(s.aliases) {
		other := pick(s, s.machines...)
		m.identity, m.unfit = other.identity, other.unfit
	}
	s.machines = append(s.machines, m)
	return m
}

// connect makes a tree of any shape.
func (s *site) connect(hosts []int) {
	var batch []*daemon
	for _, host := range hosts {
		m := s.machines[host]
		require(m.daemon == nil && !s.disconnected, "host %d is dialed while it has a daemon, or too late", host)
		m.daemon = &daemon{machine: m, jobs: make(map[int]*proto.Prepare)}
		if len(batch) > 0 && s.chance(40) {
			m.daemon.parent = pick(s, batch...)
		}
		batch = append(batch, m.daemon)
	}
}

func (d *daemon) current() bool { return d.machine.daemon == d }

// reachable reports whether messages pass between d and the head.
func (d *daemon) reachable() bool { return d == nil || !d.silent && d.parent.reachable() }

func (s *site) children(d *daemon) (list []*daemon) {
	for _, m := range s.machines {
		if m.daemon != nil && m.daemon.parent == d {
			list = append(list, m.daemon)
		}
	}
	return list
}

var errSite = errors.New("something went wrong")

func (s *site) login(d *daemon) {
	m := d.machine
	if m.failures > 0 {
		m.failures--
		s.hopeless = s.hopeless || !m.reached
		s.lose(d, false)
		return
	}
	d.up, m.reached = true, true
	m.processes = slices.DeleteFunc(m.processes, func(p *process) bool { return !p.stuck })
	s.events = append(s.events, HostUp{m.index})
	if d.parent != nil {
		s.events = append(s.events, HostBehind{m.index, d.parent.machine.index})
	}
	if s.avoided && m.identity == 0 {
		s.events = append(s.events, HostIsHead{m.index})
	}
	if !slices.Contains(s.identified, m) {
		if i := slices.IndexFunc(s.identified, func(g *machine) bool { return g.identity == m.identity }); i >= 0 {
			s.events = append(s.events, SameHost{m.index, s.identified[i].index})
		}
		s.identified = append(s.identified, m)
	}
}

// lose takes down d and those behind it. Unless they know of that, their ranks
// run on for good, which is the worst that can happen.
func (s *site) lose(d *daemon, ended bool) {
	var behind []int
	var cut func(*daemon)
	cut = func(g *daemon) {
		g.machine.daemon = nil
		if ended && (g == d || s.run.Reconnect == 0) {
			s.kill(g)
		}
		for _, child := range s.children(g) {
			if child.up {
				behind = append(behind, child.machine.index)
				cut(child)
			} else {
				child.parent = nil
			}
		}
	}
	cut(d)
	s.events = append(s.events, HostLost{d.machine.index, pick(s, errSite, errSite, ErrRelayLost), behind, ended})
	if s.chance(50) { // what had arrived can still be read
		s.events = append(s.events, d.outputMarks...)
	}
}

func (s *site) kill(d *daemon) {
	d.machine.processes = slices.DeleteFunc(d.machine.processes, func(p *process) bool { return p.daemon == d && !p.stuck })
}

func (s *site) release(a Release) {
	for _, host := range a.Hosts {
		switch d := s.machines[host].daemon; {
		case d == nil:
		case !d.up:
			s.end(d)
		case a.WhenIdle:
			d.whenIdle = true
		default:
			s.drain(d)
		}
	}
}

func (s *site) drain(d *daemon) {
	if !d.draining {
		d.draining, d.inbox = true, append(d.inbox, &proto.Finish{})
	}
	for _, child := range s.children(d) {
		if child.up {
			s.drain(child)
		} else {
			child.parent = nil
		}
	}
}

func (s *site) end(d *daemon) {
	for _, child := range s.children(d) {
		child.parent = nil
	}
	d.machine.daemon = nil
	s.events = append(append(s.events, d.outputMarks...), HostEnded{d.machine.index})
}

// work lets a daemon, its link or one of its ranks take a step, and reports
// whether any could.
func (s *site) work(d *daemon) bool {
	if !d.up {
		if d.parent != nil && !d.parent.up {
			return false
		}
		if !d.parent.reachable() {
			d.parent = nil
		}
		s.login(d)
		return true
	}
	linked := d.reachable()
	for i, first := 0, s.random.IntN(4); i < 4; i++ {
		switch turn := (first + i) % 4; {
		case turn == 0 && linked && len(d.outbox) > 0:
			s.events, d.outbox = append(s.events, d.outbox[0]), d.outbox[1:]
		case turn == 1 && linked && len(d.outputMarks) > 0:
			s.events, d.outputMarks = append(s.events, d.outputMarks[0]), d.outputMarks[1:]
		case d.ending:
			if !linked || len(d.outbox) > 0 {
				continue
			}
			s.endedUnasked = true
			s.end(d)
		case turn == 2 && linked && !d.hung && len(d.inbox) > 0:
			if _, last := d.inbox[0].(*proto.Finish); !last {
				m := d.inbox[0]
				d.inbox = d.inbox[1:]
				s.handle(d, m)
			} else if len(d.outbox)+len(s.children(d)) == 0 {
				s.kill(d)
				s.end(d)
			} else {
				continue
			}
		case turn == 3 && d.checking != nil && !d.hung && len(d.inbox) == 0:
			job := d.checking
			d.checking = nil
			d.send(&proto.Prepared{Err: d.machine.problem()})
			s.handle(d, &proto.Start{Job: job.Job, Early: true})
		case turn == 3 && d.whenIdle && !d.draining && len(s.children(d)) == 0:
			s.drain(d)
		case turn == 3 && !d.hung && !d.suspended && s.runRank(d):
		default:
			continue
		}
		return true
	}
	return false
}

func (d *daemon) send(m proto.Message) { d.outbox = append(d.outbox, Message{d.machine.index, m}) }

func (d *daemon) ranks() (list []*process) {
	for _, p := range d.machine.processes {
		if p.daemon == d {
			list = append(list, p)
		}
	}
	return list
}

func (m *machine) problem() (p proto.PrepareError) {
	if m.unfit {
		p.Code = proto.CodeNotFound
	}
	return p
}

func (s *site) handle(d *daemon, m proto.Message) {
	_, isOpen := m.(*proto.Open)
	require(d.opened != isOpen || d.draining, "host %d gets %T, and its session being open is %v", d.machine.index, m, d.opened)
	unfit := d.machine.problem()
	switch m := m.(type) {
	case *proto.Open:
		d.opened, d.mayEnd = true, m.MayEnd
	case *proto.Survey:
		d.send(&proto.Surveyed{Units: []int{2}, Err: unfit})
	case *proto.Prepare:
		require(d.jobs[m.Job] == nil, "host %d is told of job %d twice", d.machine.index, m.Job)
		d.jobs[m.Job] = m
		if s.run.attempt.state == attemptEarly && m.Job == 0 && s.chance(50) {
			d.checking = m
		} else if m.Layout.Has(d.machine.index) && !m.Lost {
			d.send(&proto.Prepared{Job: m.Job, Err: unfit})
		}
	case *proto.Forget:
		delete(d.jobs, m.Job)
	case *proto.Start:
		s.startedEarly = s.startedEarly || m.Early
		if job := d.jobs[m.Job]; job != nil && !job.Lost && d.checking == nil && !d.machine.unfit {
			s.start(d, job, m.Only)
		}
	case *proto.Signal:
		d.stopping = d.stopping || m.Stop
		if job := d.checking; job != nil && m.Stop {
			d.checking = nil
			for rank := range job.Layout.Size() {
				d.send(&proto.Exited{Proc: proto.Proc{Rank: rank}, Evidence: proto.Evidence{StopRequested: true}})
			}
			s.mark(d, new(proto.OutputDone))
		}
		for _, p := range d.ranks() {
			if m.Stop && !p.stuck && (!p.stubborn || m.Name == "SIGKILL") {
				s.exit(p, 143, false)
			}
		}
		if m.Confirm {
			d.send(&proto.Signalled{})
		}
	case *proto.SignalRank:
		for _, p := range d.ranks() {
			if p.Proc == (proto.Proc{Rank: m.Rank}) && p.replacement.Replacements == m.Replacements && !p.joined && !p.stuck {
				p.restarting = true
			}
		}
	case *proto.Cancel:
		for _, p := range d.ranks() {
			if p.Job == m.Job && !p.stuck {
				s.exit(p, 137, false)
			}
		}
	case *proto.Clear:
		s.kill(d)
		clear(d.jobs)
		d.stopping = false
		reply := new(proto.Cleared)
		if len(d.machine.processes) > 0 {
			reply.Err = "a process has survived"
		}
		d.send(reply)
	case *proto.Reply:
		for _, p := range d.ranks() {
			if p.call == m.ID {
				p.call = 0
			}
		}
	case *proto.Suspend:
		d.suspended = !m.Resume && !m.KeepRanks
		if !m.Resume {
			d.send(&proto.Suspended{})
		}
	case *proto.Inspect:
		d.send(&proto.Inspected{ID: m.ID})
		d.send(&proto.Traced{ID: m.ID})
	}
}

func (s *site) start(d *daemon, job *proto.Prepare, only []proto.Replacement) {
	m := d.machine
	if only == nil {
		for _, rank := range job.Layout.RanksOn(m.index) {
			only = append(only, proto.Replacement{Rank: rank})
		}
	}
	for _, next := range only {
		id := rankID{job.Restart, proto.Proc{Job: job.Job, Rank: next.Rank}}
		require(job.Layout.HostOf(next.Rank) == m.index, "%+v is not host %d's to start", id, m.index)
		for _, other := range s.machines {
			twice := slices.ContainsFunc(other.processes, func(p *process) bool { return p.rankID == id && !p.stuck })
			require(!twice || other.warned || s.lied, "%+v runs on host %d too, with no warning", id, other.index)
		}
		for _, old := range m.processes {
			require(old.restart == job.Restart || s.lied, "attempts %d and %d overlap on host %d", old.restart, job.Restart, m.index)
		}
		s.startProcess(d, id, next)
	}
	m.warned = false
}

func (s *site) startProcess(d *daemon, id rankID, as proto.Replacement) {
	p := &process{rankID: id, daemon: d, replacement: as, stubborn: s.chance(20)}
	if s.chance(s.unjoined) {
		p.idle = s.random.IntN(40)
	}
	d.machine.processes = append(d.machine.processes, p)
	d.send(&proto.Progress{Proc: p.Proc, Stage: proto.Started, Pid: 1 + p.Rank})
}

func (s *site) exit(p *process, code int, consequence bool) {
	d, m := p.daemon, p.daemon.machine
	m.processes = slices.DeleteFunc(m.processes, func(other *process) bool { return other == p })
	d.needed = d.needed || code != 0 || p.stage > proto.Started
	ordered := code == 143 || code == 137
	if code != 0 && !ordered && s.run.Stacks {
		d.send(&proto.Crashed{Proc: p.Proc})
	}
	failed := code != 0 && !ordered && p.replacement.Failures < s.run.ReplaceRanks
	replace := (failed || p.restarting) && p.Job == 0 && !p.joined && !d.stopping
	d.send(&proto.Exited{Proc: p.Proc, Code: code, Replaced: replace, Evidence: proto.Evidence{StopRequested: ordered || d.stopping || p.restarting, Consequence: consequence}})
	if next := p.replacement; replace {
		if next.Replacements++; !p.restarting {
			next.Failures++
		}
		s.startProcess(d, p.rankID, next)
		return
	}
	s.undelivered = slices.DeleteFunc(s.undelivered, func(earlier *process) bool { return earlier.rankID == p.rankID })
	if code == 0 {
		s.undelivered = append(s.undelivered, p)
	}
	if code == 0 && p.Job == 0 && s.run.ReplaceRanks > 0 {
		s.mark(d, &proto.OutputDone{Restart: p.restart, Alone: true, Rank: p.Rank, Replacements: p.replacement.Replacements})
	}
	if !slices.ContainsFunc(d.ranks(), func(other *process) bool { return other.Job == p.Job }) {
		s.mark(d, &proto.OutputDone{Restart: p.restart, Job: p.Job})
		if d.mayEnd && !d.needed && !d.stopping && len(d.jobs) == 1 && p.Job == 0 && len(s.children(d)) == 0 {
			d.outbox, d.ending = append(d.outbox, HostEnding{m.index}), true
		}
	}
}

func (s *site) mark(d *daemon, m *proto.OutputDone) {
	if s.precede == nil {
		s.precede = make(map[*proto.OutputDone][]*process)
	}
	for _, p := range s.undelivered {
		if p.daemon == d && p.Job == m.Job && (!m.Alone || p.Rank == m.Rank) {
			s.precede[m] = append(s.precede[m], p)
		}
	}
	mark := Message{d.machine.index, m}
	d.outputMarks = append(d.outputMarks, mark, mark)
}

// runRank takes a rank one step on its way through MPI, if any can take one.
func (s *site) runRank(d *daemon) bool {
	ranks := slices.DeleteFunc(d.ranks(), func(p *process) bool { return p.stuck || p.call != 0 || d.stopping })
	if len(ranks) == 0 {
		return false
	}
	s.written++
	switch p := pick(s, ranks...); {
	case p.restarting && s.chance(80):
		s.exit(p, 143, false)
	case p.idle > 0:
		p.idle--
	case p.stage >= proto.Initialized && s.chance(4): // its script begins another program
		p.stage = proto.Initialized
		d.send(&proto.Progress{Proc: p.Proc, Stage: p.stage})
	case p.stage == proto.Finalized, p.stage < proto.Initialized && s.chance(s.withoutMPI):
		s.exit(p, 0, false)
	case p.stage == proto.Initialized && p.Job < 2 && s.chance(12):
		s.spawn(p)
	case p.stage == proto.Initialized && s.chance(20):
		if job := d.jobs[p.Job]; job != nil && p.stubborn {
			members := proto.Set{{Job: p.Job, Count: job.Layout.Size()}}
			d.send(&proto.Fence{Hosts: []int{d.machine.index}, Key: fmt.Sprint(s.written), Members: members, Entered: 1})
		}
	default:
		p.stage = max(p.stage, proto.Started) + 1
		d.send(&proto.Progress{Proc: p.Proc, Stage: p.stage})
		if p.joined = true; s.run.ReplaceRanks > 0 {
			d.send(&proto.Joined{Proc: p.Proc})
		}
		if p.stage == proto.Initialized && s.run.FaultTolerant {
			d.send(&proto.Subscribed{Proc: p.Proc})
		}
	}
	return true
}

func (s *site) spawn(p *process) {
	p.call = int(s.written)
	m := &proto.Spawn{
		Call: proto.Call{Host: p.daemon.machine.index, ID: p.call}, Parent: p.Proc, Fatal: s.chance(5),
		Info:  pick(s, nil, nil, nil, []string{"map_by=node"}, []string{"pernode=1"}, []string{"ompi_non_mpi=1"}, []string{"soft=1"}),
		Files: []proto.HostFile{{Name: "hosts", Text: pick(s, "h0:2\nother", "h1 max_slots=1\nh4", "another", "two words")}},
	}
	for range pick(s, 1, 1, 2) {
		m.Apps = append(m.Apps, proto.App{Ranks: 1 + s.random.IntN(2), Args: []string{"child"}})
		m.Hosts = append(m.Hosts, pick(s, "", "", "", "", "h0", "h1,h2", "other"))
		m.AppInfo = append(m.AppInfo, []string{
			pick(s, "", "", "", "", "hostfile=hosts", "add-host=other:2", "add-host=h3", "add-hostfile=hosts"),
			pick(s, "", "", "", "", "", "bind_to=core", "map_by=ppr:1:socket", "cpu-list=0"),
		})
	}
	s.hopeless = s.hopeless || m.Fatal
	p.daemon.send(m)
}
