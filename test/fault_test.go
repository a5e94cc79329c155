//go:build linux

package test

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/test/internal/cluster"
	"github.com/golaunch/golaunch/test/internal/proc"
)

var (
	faultSeed    = flag.Uint64("fault-seed", 1, "seed of the first run with random faults; each further run adds 1")
	faultRuns    = flag.Uint64("fault-runs", 35, "how many runs get random faults")
	faultFlags   = flag.String("fault-flags", "", "more flags for golaunch in those runs")
	faultSilence = flag.Duration("fault-silence", 4*time.Second, "--host-timeout of the runs in which a host falls silent")
)

// A faultKind is one way to break a job.
type faultKind string

const (
	killRank   faultKind = "rank"
	killDaemon faultKind = "daemon"
	killKeeper faultKind = "keeper"
	killLogin  faultKind = "sshd"
	killHead   faultKind = "head"
	termDaemon faultKind = "SIGTERM"
	cutLink    faultKind = "link"
)

var faultKinds = []faultKind{killRank, killDaemon, killKeeper, killLogin, killHead, termDaemon, cutLink}

// target reports whether p is what the fault is aimed at, or for a link shows that it is in use.
func (k faultKind) target(p proc.Process) bool {
	switch k {
	case killRank:
		return isRank(p)
	case killDaemon, termDaemon:
		return isDaemon(p)
	case killKeeper:
		return isKeeper(p)
	default:
		return isLogin(p)
	}
}

func isKeeper(p proc.Process) bool { return slices.Contains(p.Args(), "--golaunch-keeper") }

// A rank has the daemon's arguments too, until it runs its program.
func isDaemon(p proc.Process) bool {
	return slices.Contains(p.Args(), "--golaunch-daemon") && !slices.Contains(p.Parent().Args(), "--golaunch-daemon")
}

func isRank(p proc.Process) bool {
	args := p.Args()
	group, _ := unix.Getpgid(int(p))
	return len(args) > 0 && (args[0] == "sh" || args[0] == "probe") && group == int(p) && isDaemon(p.Parent())
}

func isSSHD(p proc.Process) bool { return strings.HasPrefix(strings.Join(p.Args(), " "), "sshd") }

// isLogin tells the sshd processes of a connection from the one that listens.
// One that has outlived its listener is known by its title.
func isLogin(p proc.Process) bool {
	return isSSHD(p) && (isSSHD(p.Parent()) || strings.Contains(strings.Join(p.Args(), " "), "[priv]"))
}

func rankOf(p proc.Process) (rank int, ok bool) {
	for _, variable := range p.Environ() {
		if value, ok := strings.CutPrefix(variable, "GOLAUNCH_RANK="); ok {
			rank, err := strconv.Atoi(value)
			return rank, err == nil
		}
	}
	return 0, false
}

// A phase is the part of a job in which its first fault comes.
type phase string

const (
	launching phase = "launching"
	running   phase = "running" // all ranks are up, and wait for the test
	finishing phase = "finishing"
)

var phases = []phase{running, launching, running, finishing, running}

// A scenario is what a seed fixes.
type scenario struct {
	faults []faultKind // one or two
	phase  phase

	tree, restarts, spares, reconnect, keepGoing bool

	lastingCut bool // a cut outlasts the time to reconnect
	slowRanks  bool // they take a while to stop, which leaves room for a second fault
	upload     bool
}

// newScenario takes kinds and phases in turn, so that few runs cover them all.
func newScenario(seed uint64, random *rand.Rand) scenario {
	oneIn := func(n int) bool { return random.IntN(n) == 0 }
	kinds := uint64(len(faultKinds))
	s := scenario{faults: []faultKind{faultKinds[seed%kinds]}, phase: phases[seed/kinds%uint64(len(phases))]}
	s.tree, s.restarts, s.reconnect, s.keepGoing = oneIn(3), !oneIn(3), oneIn(3), oneIn(5)
	s.spares, s.slowRanks = s.restarts && !oneIn(3), oneIn(2)
	s.upload = s.phase == launching && oneIn(3)
	if s.faults[0] != killHead && s.phase != finishing && oneIn(2) {
		s.faults = append(s.faults, faultKinds[random.IntN(len(faultKinds))])
	}
	s.lastingCut = s.includes(cutLink) && (!s.reconnect || oneIn(2))
	return s
}

func (s scenario) includes(kind faultKind) bool { return slices.Contains(s.faults, kind) }

// ridesOutBreaks reports whether the job has all the time it needs to reconnect.
// It has little when ranks must end by themselves, since the test waits for that.
func (s scenario) ridesOutBreaks() bool { return s.reconnect && !s.lastingCut && !s.includes(killHead) }

// costsRanks reports whether a fault of this kind must end the ranks that it lands on.
func (s scenario) costsRanks(kind faultKind) bool {
	switch kind {
	case killLogin, killKeeper:
		return !s.reconnect
	case cutLink:
		return s.lastingCut
	default:
		return true
	}
}

// TestRandomFaults breaks jobs at any moment from login to finalize. A seed
// fixes the scenario, but not the schedule of the machine, so a rare failure
// may take several runs to recur.
func TestRandomFaults(t *testing.T) {
	t.Parallel()
	tally := &faultTally{running: make(map[faultKind]int)}
	t.Cleanup(func() { tally.isEnough(t) })
	var taken atomic.Uint64
	for n := range min(4, *faultRuns) {
		t.Run(fmt.Sprint("runner", n), func(t *testing.T) {
			t.Parallel()
			r := newFaultRunner(t)
			for run := taken.Add(1); run <= *faultRuns; run = taken.Add(1) {
				seed := *faultSeed + run - 1
				if !t.Run(fmt.Sprint("seed", seed), func(t *testing.T) { r.run(t, seed, tally) }) {
					t.Errorf("repeat it with -run RandomFaults -fault-seed %d -fault-runs 1", seed)
					r.hosts.reset(t)
				}
			}
		})
	}
}

// A faultTally counts the faults that landed.
type faultTally struct {
	mu      sync.Mutex
	runs    int
	running map[faultKind]int // first faults, on a job whose ranks were all up
	others  int               // first faults, before or after that
	seconds int
}

func (y *faultTally) add(r *faultRun) {
	y.mu.Lock()
	defer y.mu.Unlock()
	y.runs++
	for i, f := range r.landed {
		switch {
		case i > 0:
			y.seconds++
		case r.phase == running:
			y.running[f.kind]++
		default:
			y.others++
		}
	}
}

// isEnough asks for less than is aimed at running jobs, whatever the first seed.
// Those wait for their faults, so the machine's speed plays no part.
func (y *faultTally) isEnough(t *testing.T) {
	t.Logf("in %d runs, faults landed on running jobs %v, %d at other times, and %d as a second fault", y.runs, y.running, y.others, y.seconds)
	cycles, total := y.runs/len(faultKinds), 0
	for _, kind := range faultKinds {
		total += y.running[kind]
		if y.running[kind] < cycles/3 {
			t.Errorf("%d faults of the kind %q landed on a running job, want at least %d", y.running[kind], kind, cycles/3)
		}
	}
	if want := (cycles - 1) / 2 * len(faultKinds); total < want {
		t.Errorf("%d faults landed on a running job, want at least %d", total, want)
	}
	if want := y.runs / 30; y.seconds < want {
		t.Errorf("%d second faults landed, want at least %d", y.seconds, want)
	}
}

// A faultRunner runs one job at a time on hosts of its own.
type faultRunner struct {
	hosts    hostGroup     // seven, and two spares
	uploader *cluster.User // has no daemon in its cache
	launch   time.Duration // how long the last launch took, which follows the machine's load
}

func newFaultRunner(t *testing.T) *faultRunner {
	r := &faultRunner{uploader: newUser(t, cluster.Account{}), launch: 500 * time.Millisecond}
	for range 9 {
		r.hosts = append(r.hosts, newHost(t))
	}
	return r
}

// A faultRun is one job, and the faults that have landed on it.
type faultRun struct {
	*job
	scenario
	runner  *faultRunner
	random  *rand.Rand
	hosts   hostGroup // of the first attempt
	perHost int       // ranks
	silence time.Duration
	landed  []landedFault
}

type landedFault struct {
	kind  faultKind
	host  *cluster.Host
	rank  int            // the one that was killed, or -1
	ranks []proc.Process // those that it must end
}

func (r *faultRunner) run(t *testing.T, seed uint64, tally *faultTally) {
	random := rand.New(rand.NewPCG(seed, 0))
	run := &faultRun{scenario: newScenario(seed, random), runner: r, random: random, hosts: r.hosts[:3], perHost: 2}
	if run.tree {
		run.hosts, run.perHost = r.hosts[:7], 1
	}
	t.Logf("%+v", run.scenario)
	defer tally.add(run)

	// Only silence may be found by waiting. A daemon that waits to reconnect
	// without its keeper is silent too, since its login stays open.
	silence := time.Hour
	if run.includes(cutLink) || run.includes(killKeeper) && run.reconnect {
		silence = *faultSilence
	}
	startWithLimit(t, silence, func(limit time.Duration) (*job, bool) {
		run.prepare(t, limit)
		return run.job, run.reachPhase()
	})
	run.inject(run.faults[0])
	if len(run.faults) > 1 {
		if run.faults[0] == cutLink && run.lastingCut {
			run.pause(run.silence * 7 / 8) // until about when it is noticed
		}
		// Each order of magnitude is as likely, to hit every step of a restart on any machine.
		run.pause(time.Duration(float64(2*time.Millisecond) * math.Pow(500, random.Float64())))
		run.inject(run.faults[1])
	}
	run.finish()
	run.checkOutcome()
	run.checkClean()
}

func (r *faultRun) size() int { return len(r.hosts) * r.perHost }

func (r *faultRun) prepare(t *testing.T, silence time.Duration) {
	var slots []string
	for _, host := range r.hosts {
		slots = append(slots, fmt.Sprint(host.Name, ":", r.perHost))
	}
	flags := fmt.Sprint("--host-timeout ", silence, " -H ", strings.Join(slots, ","))
	for _, option := range []struct {
		on    bool
		flags string
	}{
		{r.tree, "--fan-out 2"},
		{r.restarts, "--max-restarts 30"},
		{r.spares, "--spare-hosts " + r.runner.hosts[7:].names()},
		{r.ridesOutBreaks(), "--reconnect 1h"},
		{r.reconnect && !r.ridesOutBreaks(), "--reconnect 1s"},
		{r.keepGoing, "--keep-going"},
		{r.slowRanks, "--grace 2s"},
		{!r.slowRanks, "--grace 1h"},
		{true, *faultFlags},
	} {
		if option.on {
			flags += " " + option.flags
		}
	}
	work := `probe pmi init exchange "say=$GOLAUNCH_RESTART: $RANK is up" await=end "say=$GOLAUNCH_RESTART: $RANK ran on" \
		barrier finalize "say=$GOLAUNCH_RESTART: $RANK is done"`
	if r.slowRanks {
		work = "trap 'sleep 0.2; exit 1' TERM; " + work + " || exit"
	} else {
		work = "exec " + work
	}
	r.job = watched(recorded(golaunch(t, with(flags, script(takeLock+"setsid sleep 3600 >/dev/null 2>&1 & "+work))...)))
	r.silence = silence
	if r.upload {
		check(t, os.RemoveAll(r.runner.uploader.Home+"/.cache"))
		r.as(r.runner.uploader)
	}
}

// reachPhase starts the job, and returns false if it ends before its fault is due.
func (r *faultRun) reachPhase() bool {
	start := time.Now()
	r.start()
	if r.phase == launching {
		r.pause(time.Duration(r.random.Float64() * float64(r.runner.launch)))
		return !r.hasExited()
	}
	if !r.reaches(r.size(), "is up") {
		return false
	}
	r.runner.launch = time.Since(start)
	if r.phase == finishing {
		r.write("end", "")
		r.pause(time.Duration(r.random.Float64() * float64(r.runner.launch/8)))
	}
	return true
}

// pause waits for a time, or until the job ends.
func (r *faultRun) pause(d time.Duration) {
	select {
	case <-r.exited:
	case <-time.After(d):
	}
}

// inject lands a fault on any host that has a target for it. It waits for
// there to be one, unless the job ends.
func (r *faultRun) inject(kind faultKind) {
	order := r.random.Perm(len(r.runner.hosts))
	r.eventually(fmt.Sprintf("a target for the fault %q", kind), func() bool {
		return r.hasExited() || slices.ContainsFunc(order, func(i int) bool { return r.injectOn(r.runner.hosts[i], kind) })
	})
}

func (r *faultRun) injectOn(host *cluster.Host, kind faultKind) bool {
	for _, earlier := range r.landed {
		// With both keeper and daemon killed, nobody is left to clean up.
		if earlier.host == host && (earlier.kind == cutLink || earlier.kind == killKeeper || kind == killKeeper) {
			return false
		}
	}
	targets := matching(host, kind.target)
	if len(targets) == 0 {
		return false
	}
	f := landedFault{kind: kind, host: host, rank: -1, ranks: matching(host, isRank)}
	ok := true
	switch kind {
	case killHead:
		ok = r.Process.Kill() == nil
	case cutLink:
		cutting(r.t, host)
	case termDaemon:
		ok = signalAll(unix.SIGTERM, targets...)
	case killRank:
		f.ranks = []proc.Process{targets[r.random.IntN(len(targets))]}
		f.rank, ok = rankOf(f.ranks[0])
		ok = ok && signalAll(unix.SIGKILL, f.ranks...)
	default:
		ok = signalAll(unix.SIGKILL, targets...)
	}
	if ok {
		r.t.Logf("the fault %q landed on %s", kind, host.Name)
		r.landed = append(r.landed, f)
	}
	return ok
}

// finish lets the ranks end once the faults have had their effect, and waits for golaunch.
func (r *faultRun) finish() {
	if r.phase == running && len(r.landed) > 0 && r.costsRanks(r.faults[0]) && len(r.faults) == 1 {
		r.awaitEnd(r.landed[0].ranks...)
	}
	r.write("end", "")
	if r.lastingCut {
		// A host that has no spare is tried until it returns.
		restart := map[bool]string{false: "restart 2 of", true: "restart 5 of"}[r.spares]
		r.eventually("the cut to have its effect", func() bool { return r.hasExited() || r.line(restart) != "" })
		if r.hasExited() {
			r.wait() // while the link is still cut: that host's ranks must end by themselves
		}
	} else if r.includes(cutLink) {
		r.pause(time.Duration(r.random.Float64() * 1.5 * float64(r.silence)))
	}
	for _, f := range r.landed {
		if f.kind == cutLink {
			check(r.t, f.host.Restore())
		}
	}
	r.eventually("golaunch to end", r.hasExited)
	if r.ridesOutBreaks() {
		for _, host := range r.warnedOf(r.runner.hosts) {
			signalAll(unix.SIGKILL, matching(host, isDaemon)...) // it would wait out the hour
		}
	}
}

func (r *faultRun) checkOutcome() {
	status := r.wait()
	r.t.Logf("status %d", status)
	r.omits("goroutine ").neverOverlaps(r.warnedOf(r.runner.hosts)...)
	if status == 137 && slices.ContainsFunc(r.landed, func(f landedFault) bool { return f.kind == killHead }) {
		return
	}
	restarts := len(r.report().Attempts)
	switch {
	case status == 0:
		r.allSaid(restarts, "is done", nil)
	case len(r.landed) == 0:
		r.fatalf("a job without a fault ended with status %d", status)
	case r.restarts && (r.phase == running || r.phase == launching && r.spares):
		r.fatalf("the job ended with status %d, though it could have restarted", status)
	case r.restarts:
		// A host was unreachable at launch, or was lost when its ranks had ended.
		r.exits(125).explainsNoRestart(map[phase]string{launching: "spare", finishing: "ended"}[r.phase])
		r.blamesAFault()
	default:
		r.blamesAFault()
	}
	if r.phase == running && len(r.faults) == 1 && len(r.landed) == 1 {
		r.checkOneFault(r.landed[0], status, restarts)
	}
}

// allSaid checks that in an attempt each rank printed text, except on one host.
func (r *faultRun) allSaid(attempt int, text string, except *cluster.Host) {
	for rank := range r.size() {
		want := fmt.Sprintf("%d: %d %s", attempt, rank, text)
		if r.hosts[rank/r.perHost] != except && !slices.Contains(r.stdout.lines(), want) {
			r.fatalf("stdout lacks %q", want)
		}
	}
}

// blamesAFault checks that the cause is one of the faults, and not what followed from it.
func (r *faultRun) blamesAFault() {
	cause := r.report().Cause
	for _, f := range r.landed {
		switch {
		case f.host.Name != cause.Host:
		case f.kind == killRank && cause.Rank != nil && *cause.Rank == f.rank:
			r.exits(137).blames("signal", f.rank, f.host.Name)
			return
		case f.kind != killRank && cause.Kind == "host":
			r.exits(125).blames("host", -1, f.host.Name)
			return
		}
	}
	r.fatalf("the cause is none of the faults: %+v", cause)
}

// checkOneFault checks what is certain only of a single fault in a running job.
func (r *faultRun) checkOneFault(f landedFault, status, restarts int) {
	switch {
	case r.costsRanks(f.kind) && status == 0 && restarts == 0:
		r.fatalf("the job took no notice of the fault")
	case !r.costsRanks(f.kind) && r.ridesOutBreaks() && (status != 0 || restarts > 0):
		r.fatalf("the job did not ride out the break")
	case restarts > 1 && f.kind != cutLink:
		r.fatalf("one fault took %d restarts", restarts)
	}
	if f.kind != cutLink {
		r.omits(mayStillRun)
	}
	if r.spares && f.kind != killRank && r.costsRanks(f.kind) {
		r.reports(" takes the place of " + f.host.Name)
	}
	// The hosts behind a lost one are lost with it.
	if r.keepGoing && (!r.tree || f.kind == killRank || f.kind == termDaemon) {
		r.allSaid(0, "ran on", f.host)
	}
}

func (r *faultRun) checkClean() {
	for _, host := range r.runner.hosts {
		var left []proc.Process
		r.t.Cleanup(func() {
			if len(left) > 1 {
				r.t.Logf("%s still runs %v", host.Name, left)
			}
		})
		r.eventually("only the listening sshd to run on "+host.Name, func() bool {
			left = host.Processes()
			return len(left) == 1
		})
		check(r.t, host.ForgetAddresses())
	}
	r.leavesNothing(r.runner.hosts...)
	if uploads, _ := filepath.Glob(r.runner.uploader.Home + "/.cache/golaunch/upload.*"); len(uploads) > 0 {
		r.fatalf("unfinished uploads are left: %q", uploads)
	}
}
