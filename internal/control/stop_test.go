package control

import (
	"fmt"
	"math/rand/v2"
	"syscall"
	"testing"
	"time"

	"github.com/golaunch/golaunch/internal/hostlist"
	"github.com/golaunch/golaunch/internal/placement"
	"github.com/golaunch/golaunch/internal/proto"
)

func TestTimeLimitWaitsOnlyForResultsThatKeepArriving(t *testing.T) {
	for _, c := range []struct {
		state     State
		collected []int64 // each time the limit is looked at; it expires at the last
	}{
		{Finishing, []int64{0}},
		{Finishing, []int64{5, 9, 9}},
		{Running, []int64{5}},
	} {
		r, expired := newSite(1).run, false
		r.state = c.state
		r.afterResults(time.Second, func() { expired = true })
		for i, n := range c.collected {
			r.output.Collected = n
			if r.timers[r.lastID](); expired != (i == len(c.collected)-1) {
				t.Errorf("%v with %d: after look %d, expired is %v", c.state, c.collected, i, expired)
			}
		}
	}
}

func hostsNumbered(numbers ...int) (hosts []Host) {
	for _, n := range numbers {
		hosts = append(hosts, Host{Host: hostlist.Host{Name: fmt.Sprint("h", n), Slots: 1}})
	}
	return hosts
}

// startSite returns a site without faults, on which one rank a host has been told to start.
func startSite(t *testing.T, seed uint64, c Config) *site {
	t.Helper()
	s := &site{random: rand.New(rand.NewPCG(seed, 0))}
	s.ends, s.interrupted = make(map[rankID]int), -1
	request := &placement.Request{Programs: []placement.Program{{App: proto.App{Args: []string{"a.out"}}}}}
	for i := range c.Hosts {
		if m := s.addMachine(); i < len(c.Hosts)-c.Spares {
			request.Hosts = append(request.Hosts, placement.Host{Index: m.index, Slots: 1})
		}
	}
	c.IsLocal, c.Notify, c.Grace, c.HostTimeout = func(hostlist.Host) bool { return false }, true, 10*time.Second, 30*time.Second
	var err error
	if c.Plan, err = placement.New(request); err == nil {
		s.run, err = New(c)
	}
	if err != nil {
		t.Fatal(err)
	}
	s.step(Begin{})
	s.until(Running)
	return s
}

// until lets time pass only when nothing else can happen.
func (s *site) until(state State) {
	for s.run.state != state {
		require(s.move() || s.tick(), "the run hangs before it is %s", state)
	}
}

func TestOnlyResultsMakeTheEndWaitForABrokenLink(t *testing.T) {
	once, twice := []syscall.Signal{syscall.SIGINT}, []syscall.Signal{syscall.SIGINT, syscall.SIGKILL}
	for name, c := range map[string]struct {
		collects   bool
		timeout    time.Duration
		interrupts []syscall.Signal
		hung       bool          // the daemon is, and its link is whole
		cutWithin  time.Duration // 0 if the run is to outlast the break
	}{
		"a normal end":             {collects: true},
		"a time limit that passes": {collects: true, timeout: 5 * time.Second},
		"an interrupt":             {collects: true, interrupts: once},
		"two interrupts":           {collects: true, interrupts: twice, cutWithin: killWait},
		"a hung daemon":            {collects: true, interrupts: once, hung: true, cutWithin: 30*time.Second + finishWait},
		"no results":               {cutWithin: idleHostWait + finishWait},
		"no results, interrupted":  {interrupts: once, cutWithin: finishWait},
	} {
		s := startSite(t, 1, Config{Hosts: hostsNumbered(0), Reconnect: 10 * time.Minute, Timeout: c.timeout})
		s.collects = c.collects
		s.until(Finishing)
		d := s.machines[0].daemon
		for _, mark := range d.outputMarks {
			s.step(mark)
		}
		if d.outputMarks, d.hung, d.silent = nil, c.hung, !c.hung; d.silent {
			s.after(s.run.HostTimeout, func() { s.step(LinkChanged{0, true, errSite}) })
			s.after(5*time.Minute, func() {
				d.silent = false
				s.step(LinkChanged{0, false, errSite})
			})
		}
		for _, sig := range c.interrupts {
			s.step(Interrupt{errSite, sig})
		}
		s.until(Done)
		if s.aborted != (c.cutWithin > 0) || s.aborted && s.now > c.cutWithin+c.cutWithin/10 { // a watch may be that late
			t.Errorf("%s: the run has ended after %v, and that its links were cut is %v", name, s.now, s.aborted)
		}
		if want := name == "an interrupt"; s.run.ending.explained != want {
			t.Errorf("%s: that the wait was explained is %v", name, !want)
		}
		if cause := s.run.Outcome().Cause; cause != nil && c.interrupts == nil {
			t.Errorf("%s: the run has failed: %+v", name, cause)
		}
	}
}

func TestWaitForLeftoverChildrenDoesNotTimeOutRanksThatWereInTime(t *testing.T) {
	for cleanUp, late := range map[time.Duration]bool{time.Second: false, 5 * time.Second: true} {
		s := startSite(t, 1, Config{Hosts: hostsNumbered(0), Timeout: time.Second / 2})
		s.until(Finishing)
		d := s.machines[0].daemon
		d.hung = true
		s.after(cleanUp, func() { d.hung = false })
		s.until(Done)
		if cause := s.run.Outcome().Cause; (cause != nil) != late || late && cause.Kind != TimedOut {
			t.Errorf("after a clean-up of %v, the cause is %+v", cleanUp, cause)
		}
	}
}

func TestFailureWakesSuspendedRanksOnlyToEnd(t *testing.T) {
	s := startSite(t, 1, Config{Hosts: hostsNumbered(0, 1), MaxRestarts: 1})
	for len(s.machines[0].processes) == 0 {
		s.move()
	}
	s.step(Suspend{})
	s.exit(s.machines[0].processes[0], 3, false)
	other := s.machines[1].daemon
	s.until(Stopping)
	for s.run.state != Running {
		require(s.move(), "the ranks were not woken")
	}
	for s.move() {
	}
	if s.run.suspension == nil || !other.suspended || !s.paused {
		t.Error("the restart has ended the suspension")
	}
	s.step(Resume{})
	s.until(Done)
	if o := s.run.Outcome(); o.Cause != nil || len(o.Restarts) != 1 {
		t.Errorf("the outcome is %+v", o)
	}
}

func TestSecondSuspensionStopsRanksThatAFailureHasWoken(t *testing.T) {
	s := startSite(t, 1, Config{Hosts: hostsNumbered(0, 1)})
	for len(s.machines[0].processes) == 0 {
		s.move()
	}
	s.step(Suspend{})
	s.exit(s.machines[0].processes[0], 3, false)
	s.until(Stopping)
	if s.paused {
		t.Fatal("the failure has woken no ranks")
	}
	if s.step(Suspend{}); !s.paused || s.run.suspendMessage().KeepRanks {
		t.Error("the ranks and their grace period run on")
	}
	s.step(Resume{})
	s.until(Done)
}

func TestTimeOfPausedHostsCountsOnlyOnceTheCallerEndsTheRun(t *testing.T) {
	s := startSite(t, 1, Config{Hosts: hostsNumbered(0)})
	for i, step := range []struct {
		event  Event
		paused bool
	}{
		{HostsPaused{true}, true}, {Suspend{}, true}, {Resume{}, true}, {HostsPaused{false}, false},
		{HostsPaused{true}, true}, {Interrupt{errSite, syscall.SIGINT}, false},
	} {
		if s.step(step.event); s.paused != step.paused {
			t.Errorf("after event %d, that the clock is paused is %v", i, s.paused)
		}
	}
}

func TestStallOfOneAttemptIsNotHeldAgainstTheNext(t *testing.T) {
	s := startSite(t, 1, Config{Hosts: hostsNumbered(0), Reconnect: time.Hour, StallTimeout: time.Second, MaxRestarts: 1})
	hangFor := func(d time.Duration) {
		s.machines[0].daemon.hung = true
		passed := false
		s.after(d, func() { passed = true })
		for !passed && (s.move() || s.tick()) {
		}
	}
	hangFor(s.run.HostTimeout / 2) // it has not answered for its ranks, and may be behind a break
	s.lose(s.machines[0].daemon, true)
	s.until(Preparing)
	hangFor(s.run.HostTimeout)
	if cause := s.run.Outcome().Cause; cause != nil {
		t.Errorf("ranks that have yet to start have failed: %+v", cause)
	}
}
