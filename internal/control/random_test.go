package control

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"reflect"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/golaunch/golaunch/internal/hostlist"
	"github.com/golaunch/golaunch/internal/placement"
	"github.com/golaunch/golaunch/internal/proto"
)

var (
	firstSeed = flag.Uint64("seed", 1, "seed of the first random order of events; each further one adds 1")
	orders    = flag.Uint64("orders", 0, "how many to try (default 100,000, or 3,000 with -short or -race); with 1, its events are logged")
)

// require panics, so that a broken rule is reported as a bug in the run would be.
func require(ok bool, format string, args ...any) {
	if !ok {
		panic(fmt.Sprintf(format, args...))
	}
}

func newSite(seed uint64) *site {
	s := &site{random: rand.New(rand.NewPCG(seed, 0))}
	s.ends, s.interrupted = make(map[rankID]int), -1
	s.aliases, s.withoutMPI = pick(s, 0, 0, 20, 50), pick(s, 0, 0, 0, 0, 30, 100)
	c := Config{
		IsLocal: func(hostlist.Host) bool { return false }, Notify: true, HasInput: true, Preview: s.chance(20),
		Grace: pick(s, -1, time.Second, 10*time.Second), HostTimeout: pick(s, time.Second, 30*time.Second, time.Hour),
		Timeout: pick(s, 0, 0, 0, 0, 0, time.Minute), StallTimeout: pick(s, 0, 0, 0, 20*time.Second), Reconnect: pick(s, 0, 0, 10*time.Minute),
		MaxRestarts: pick(s, 0, 1, 2, 5), KeepGoing: s.chance(20), ListedHostsOnly: s.chance(10), Stacks: s.chance(20), FaultTolerant: s.chance(50),
	}
	request := &placement.Request{Programs: []placement.Program{{App: proto.App{Args: []string{"a.out"}}}}, MapBy: pick(s, "", "", "node", "ppr:1:socket")}
	if s.chance(3) {
		request.MapBy, s.avoided, s.hopeless = "slot:nolocal", true, true // there may be no other host
	}
	hosts := 1 + s.random.IntN(4)
	if s.chance(25) {
		c.ReplaceRanks, s.unjoined = 1+s.random.IntN(3), pick(s, 50, 100, 100)
	}
	if c.MaxRestarts+c.ReplaceRanks > 0 {
		c.Spares = s.random.IntN(4)
	}
	for i := range hosts + c.Spares {
		h, m := hostlist.Host{Name: "h" + string(rune('0'+i)), Slots: 1 + s.random.IntN(2)}, s.addMachine()
		c.Hosts = append(c.Hosts, Host{Host: h})
		if i < hosts {
			request.Hosts = append(request.Hosts, placement.Host{Index: i, Slots: h.Slots})
			m.unfit, m.failures = s.chance(1) || hosts == 1 && s.chance(5), pick(s, append(make([]int, 30), 1, 9)...)
			s.hopeless = s.hopeless || m.unfit
		} else {
			m.unfit, m.failures, m.reached = s.chance(20), pick(s, 0, 0, 0, 1, 9), true // a bad spare is never hopeless
		}
	}
	for _, m := range s.machines {
		m.unfit = s.machines[m.identity].unfit // names of one host have the same files
	}
	if s.chance(40) {
		c.MinHosts, c.RestartDelay = s.random.IntN(hosts+1), pick(s, 0, 0, 5*time.Second)
		c.Listed = pick(s, nil, slices.Clone(c.Hosts[:hosts]))
		c.MaxHosts = pick(s, 0, hosts, hosts+1)
	}
	s.collects, c.Ships, c.NamesSources = s.chance(20), s.chance(20), s.chance(50)
	var err error
	if c.Plan, err = placement.New(request); err == nil {
		s.run, err = New(c)
	}
	require(err == nil, "%v", err)
	return s
}

// play runs a job to its end, with faults at random moments.
func (s *site) play() {
	faults, interval, haste := s.random.IntN(6), pick(s, 5, 20, 60), pick(s, 0, 0, 2, 10)
	s.step(Begin{})
	for steps := 0; s.run.state != Done; steps++ {
		require(steps < 100_000, "the run does not end")
		switch {
		case faults > 0 && s.random.IntN(interval) == 0:
			faults--
			s.fault()
		case s.chance(haste) && s.tick(), s.move():
		case s.interrupted < 0 && s.run.suspension != nil && s.chance(50):
			s.step(Resume{})
		case s.interrupted < 0 && s.blocked() && s.chance(5):
			s.interrupt()
		case !s.tick():
			require(s.interrupted < 0, "the run hangs after an interrupt")
			require(s.blocked() || s.run.suspension != nil, "the run hangs")
			s.interrupt()
		}
		if s.interrupted >= 0 && !s.aborted && !s.disconnected && !s.collects {
			require(s.now-s.interrupted <= max(s.run.Grace, 0)+interruptLimit, "the run goes on long after an interrupt")
		}
	}
	s.checkEnd()
}

// move lets the run or a host take a step, and reports whether any could.
func (s *site) move() bool {
	n := len(s.machines) + 2
	for i, first := 0, s.random.IntN(n); i < n; i++ {
		turn := (first + i) % n
		if turn >= len(s.machines) && len(s.events) > 0 {
			e := s.events[0]
			s.events = s.events[1:]
			s.step(e)
			return true
		} else if turn < len(s.machines) && s.machines[turn].daemon != nil && s.work(s.machines[turn].daemon) {
			return true
		}
	}
	return false
}

// blocked reports whether the job has a right to wait for ever.
func (s *site) blocked() bool {
	return s.lied || slices.ContainsFunc(s.machines, func(m *machine) bool {
		return m.daemon != nil && m.daemon.hung || slices.ContainsFunc(m.processes, func(p *process) bool { return p.stuck })
	})
}

func (s *site) interrupt() {
	if s.interrupted < 0 {
		s.interrupted = s.now
	}
	s.step(Interrupt{errSite, pick(s, syscall.SIGINT, syscall.SIGTERM, syscall.SIGKILL)})
}

func (s *site) fault() {
	m := pick(s, s.machines...)
	d := m.daemon
	switch n := s.random.IntN(100); {
	case n < 4:
		s.interrupt()
	case n < 12:
		s.step(Suspend{})
	case n < 14:
		s.step(Inspect{Stacks: true})
	case n < 15:
		s.hopeless = true
		s.step(pick[Event](s, Fail{errSite}, CannotWrite{errSite}))
	case n < 20:
		s.step(Restart{})
	case n < 24:
		s.step(RestartRank{s.random.IntN(4)})
	case d == nil || !d.up || !d.reachable():
	case n < 35:
		m.failures = pick(s, 0, 0, 1, 9)
		s.lose(d, s.chance(70))
	case n < 47:
		s.silence(d)
	case n < 55:
		d.outbox = append(d.outbox, HostLeaving{m.index, errSite})
	case n < 57:
		d.hung = true
	case n < 58 && len(s.children(d)) == 0 && !d.ending:
		s.lied, d.ending, d.outbox = true, true, append(d.outbox, HostEnding{m.index})
	case n < 63:
		s.lied = true
		d.send(s.garbage())
	case len(d.ranks()) > 0:
		s.failRank(pick(s, d.ranks()...))
	}
}

// silence cuts a link without a word, for good or for a while.
func (s *site) silence(d *daemon) {
	d.silent = true
	ifCurrent := func(f func()) func() {
		return func() {
			if d.current() && d.silent {
				f()
			}
		}
	}
	s.after(s.run.HostTimeout, ifCurrent(func() {
		if s.run.Reconnect == 0 {
			s.lose(d, false)
			return
		}
		s.events = append(s.events, LinkChanged{d.machine.index, true, errSite})
		if s.chance(40) {
			s.after(s.run.Reconnect, ifCurrent(func() { s.lose(d, false) }))
			return
		}
		s.after(s.run.Reconnect/2, ifCurrent(func() {
			d.silent, s.restored = false, true
			s.events = append(s.events, LinkChanged{d.machine.index, false, errSite})
		}))
	}))
}

func (s *site) failRank(p *process) {
	switch n := s.random.IntN(100); {
	case p.stuck:
	case n < 5:
		p.stuck = true
	case n < 8:
		s.hopeless = true
		p.daemon.send(&proto.RankFault{Proc: p.Proc, Kind: proto.FaultStart})
		s.exit(p, 0, false)
	case n < 25:
		p.joined = true // as to being replaced
		kind := pick(s, proto.FaultAbort, proto.FaultAbort, proto.FaultAbort, proto.FaultAbort, proto.FaultStop, proto.FaultGlobalExit)
		s.endedEarly = s.endedEarly || kind != proto.FaultAbort
		p.daemon.send(&proto.RankFault{Proc: p.Proc, Kind: kind, Code: 3})
	case n < 35:
		s.exit(p, 0, false)
	default:
		s.exit(p, 1, s.chance(50))
	}
}

// garbage returns any message that the pool would pass, with numbers that are
// often nearly right.
func (s *site) garbage() proto.Message {
	m := pick[proto.Message](s,
		new(proto.Prepared), new(proto.Surveyed), new(proto.Progress), new(proto.RankFault), new(proto.Exited), new(proto.Spawn),
		new(proto.Fence), new(proto.Share), new(proto.Fetch), new(proto.Reply), new(proto.Publish), new(proto.Lookup), new(proto.Unpublish),
		new(proto.Cleared), new(proto.Suspended), new(proto.Signalled), new(proto.Inspected), new(proto.Traced), new(proto.Notice), new(proto.StdinClosed),
		new(proto.OutputDone), new(proto.Subscribed), new(proto.Joined), new(proto.Checked), new(proto.Start))
	s.fill(reflect.ValueOf(m).Elem())
	return m
}

func (s *site) fill(v reflect.Value) {
	switch {
	case v.Type() == reflect.TypeFor[proto.Call](): // the pool checks its host
	case v.CanInt():
		v.SetInt(pick[int64](s, 0, 0, 0, 0, 1, 1, 1, 2, 3, -1, 1<<62, -1<<63))
	case v.Kind() == reflect.Bool:
		v.SetBool(s.chance(50))
	case v.Kind() == reflect.String:
		v.SetString(pick(s, "", "h0", "\x00"))
	case v.Kind() == reflect.Slice:
		for i := range s.random.IntN(3) {
			v.Set(reflect.Append(v, reflect.Zero(v.Type().Elem())))
			s.fill(v.Index(i))
		}
	case v.Kind() == reflect.Struct:
		for _, field := range v.Fields() {
			s.fill(field)
		}
	}
}

func (s *site) checkEnd() {
	for id, n := range s.ends {
		refused := s.run.attempt.state == attemptChecking && n == 0 // after an early start
		require(n == 1 || refused, "%+v has ended %d times", id, n)
	}
	for rank := range 4 {
		require(s.run.FindProcess(rank).Err != nil, "rank %d is still awaited", rank)
	}
	o := s.run.Outcome()
	require(o.Cause == nil || s.run.ReplaceRanks == 0 || s.endedEarly || s.excused || s.hopeless || s.lied || !s.onlyLostRanks(o), "a replacement that was allowed is refused")
	counted := len(o.Restarts) - requested(o)
	require(counted <= s.run.MaxRestarts, "there were %d restarts", counted)
	if o.Cause == nil {
		for k := range s.run.Ranks {
			require(s.endedEarly || k.State == RankExited || k.world.state == worldDiscarded || k.subscribed && len(o.Failures) > 0, "the run has succeeded, and %+v is in state %d", k.Proc, k.State)
			isIts := func(p *process) bool {
				return k.State == RankExited && p.rankID == rankID{s.run.attempt.restart, k.Proc}
			}
			require(s.lied || !slices.ContainsFunc(s.undelivered, isIts), "the run has succeeded without the output of %+v", k.Proc)
		}
		return
	}
	if s.run.interruption != nil || s.run.MaxRestarts == 0 {
		return
	}
	completed := s.run.attempt.state == attemptStarted
	for k := range s.run.Ranks {
		stoppedInSuccess := s.endedEarly && k.State == RankExited && k.Exit.Evidence.StopRequested && s.run.attempt.stopWith != 0
		killedInSuccess := s.endedEarly && k.State == RankAbandoned && s.run.attempt.signalled == syscall.SIGKILL
		completed = completed && (killedInSuccess || k.State == RankExited && k.Failure == nil && (k.Exit.Code == 0 || stoppedInSuccess) || k.world.state == worldDiscarded || k.subscribed)
	}
	require(s.explained, "the run does not say why it did not restart")
	require(counted == s.run.MaxRestarts || s.hopeless || s.lied || completed, "a restart that was allowed is refused")
}

// onlyLostRanks reports whether a run has failed for the loss of a rank's process.
func (s *site) onlyLostRanks(o Outcome) bool {
	if s.run.interruption != nil || s.run.attempt.state != attemptStarted {
		return false
	}
	for k := range s.run.Ranks {
		if k.Failure == o.Cause && k.Failure.Rank.Kind == kindExit || k.loss == o.Cause && k.Failure == nil {
			return true
		}
	}
	return false
}

func requested(o Outcome) (n int) {
	for _, cause := range o.Restarts {
		if cause.Kind == Requested {
			n++
		}
	}
	return n
}

func playSeed(seed uint64, trace func(string, ...any)) (s *site, err error) {
	defer func() {
		if v := recover(); v != nil {
			err = fmt.Errorf("%v\n%s", v, debug.Stack())
		}
	}()
	s = newSite(seed)
	s.trace = trace
	s.play()
	return s, nil
}

func TestEveryOrderOfEventsKeepsTheRules(t *testing.T) {
	n := *orders
	info, _ := debug.ReadBuildInfo()
	if n == 0 && (testing.Short() || slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})) {
		n = 3000 // the detector makes it many times slower, and a run has no goroutine
	} else if n == 0 {
		n = 100_000
	}
	var trace func(string, ...any)
	if n == 1 {
		trace = t.Logf
	}
	var mu sync.Mutex
	var workers sync.WaitGroup
	seen := make(map[string]uint64)
	stride := uint64(runtime.GOMAXPROCS(0))
	for worker := range stride {
		workers.Go(func() {
			for seed := *firstSeed + worker; seed < *firstSeed+n && !t.Failed(); seed += stride {
				s, err := playSeed(seed, trace)
				if err != nil {
					t.Errorf("%v\nto see the events, run again with -seed %d -orders 1", err, seed)
					return
				}
				mu.Lock()
				s.count(seen)
				mu.Unlock()
			}
		})
	}
	workers.Wait()
	t.Logf("of %d runs: %v", n, seen)
	for what, count := range seen {
		if n >= 3000 && count < n/200 && !t.Failed() {
			t.Errorf("only %d runs had %s", count, what)
		}
	}
}

// count adds what has happened in a run, to show that the orders are varied.
func (s *site) count(seen map[string]uint64) {
	o := s.run.Outcome()
	for what, happened := range map[string]bool{
		"success":            o.Cause == nil,
		"a restart":          len(o.Restarts) > 0,
		"several restarts":   len(o.Restarts) > 1,
		"a spare":            slices.ContainsFunc(s.run.hosts.all[len(s.run.Hosts)-s.run.Spares:], func(h *host) bool { return h.listed }),
		"a merge":            slices.ContainsFunc(s.run.hosts.all[:len(s.run.Hosts)], (*host).merged),
		"a spawn's merge":    slices.ContainsFunc(s.run.hosts.all[len(s.run.Hosts):], (*host).merged),
		"a survived death":   o.Cause == nil && len(o.Failures) > 0,
		"a replaced rank":    s.replaced,
		"a moved rank":       s.moved,
		"a spawn":            s.spawned,
		"an asked restart":   requested(o) > 0,
		"a dropped host":     len(s.run.restart.dropped) > 0,
		"a new host list":    s.listed,
		"a reconnection":     s.restored,
		"an interrupt":       s.interrupted >= 0,
		"an unasked end":     s.endedUnasked,
		"an early start":     s.startedEarly,
		"a bad message":      s.lied,
		"links cut by force": s.aborted,
	} {
		seen[what] += 0
		if happened {
			seen[what]++
		}
	}
}
