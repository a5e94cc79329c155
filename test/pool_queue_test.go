//go:build linux

package test

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/test/internal/cluster"
	"github.com/golaunch/golaunch/test/internal/proc"
	"github.com/golaunch/golaunch/test/internal/tools"
)

// inTurn runs tests one after another in a pool of three hosts with two slots each.
// Each must leave all the slots free.
func inTurn(t *testing.T, tests map[string]func(*pool, hostGroup)) {
	t.Parallel()
	g := borrowGroup(t)[:3]
	p := newPool(t).open("-H " + g.slots(2))
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			test(p.in(t), g)
			p.in(t).await("all slots to be free", func(s poolStatus) bool { return s.Slots == 6 && s.InUse == 0 })
		})
	}
	p.command("--pool-stop", "p").succeeds()
	g.isLeftBy(p.first)
}

func TestQueueOfAPool(t *testing.T) {
	inTurn(t, map[string]func(*pool, hostGroup){
		"BigJobIsNotStarvedAndHoldsUpNoOtherHost": bigJobIsNotStarved,
		"MoreRanksThanSlotsWaitForAll":            moreRanksThanSlots,
		"MappingsAreKept":                         mappingsAreKept,
		"SpawnsStayOnTheJobsSlots":                spawnsStayOnOwnSlots,
		"RestartKeepsItsSlotsAndSpare":            restartKeepsSlots,
		"WaitingIsShownAndCanBeInterrupted":       waitingOnATerminal,
		"DetachedJobHoldsItsSlots":                detachedInAPool,
		"WaitingJobIsListedStoppedAndNotTimed":    waitingJobIsListed,
		"ForkStaysOnThisHost":                     forkStaysHere,
		"DryRunAndCheckTakeNoSlot":                dryRunTakesNoSlot,
	})
}

func TestJobsInAPoolAreStrangers(t *testing.T) {
	inTurn(t, map[string]func(*pool, hostGroup){
		"Signals":                      signalsAreOwn,
		"Suspension":                   suspensionIsOwn,
		"StalledReaderAndFlood":        stallIsOwn,
		"DescendantsNamesAndFiles":     descendantsAreOwn,
		"ReusedDaemonRemembersNothing": reusedDaemon,
		"KeepGoingPastALostHost":       keepGoingInAPool,
		"KilledCommand":                killedCommand,
		"KilledLentDaemonAndKeeper":    killedLentDaemon,
		"KilledOrTerminatedHostDaemon": lostHostDaemon,
	})
}

func bigJobIsNotStarved(p *pool, g hostGroup) {
	two := "-H " + g[:2].names()
	small := p.hold(1, two)
	big := p.queue("-n 4 "+two, script(holding)...)
	late := p.queue("-n 1 "+two, "echo", "ran") // though three slots are free
	p.job("-n 1", sayWhere...).succeeds().prints(g.on(2)...)

	s := p.status()
	if s.Slots != 6 || s.Waiting != 2 || s.Hosts[0].InUse != 1 || s.Hosts[1].InUse != 0 || s.Hosts[1].State != "up" || proc.Process(s.Pid) != p.processes()[0] {
		p.t.Errorf("the status is %+v", s)
	}
	p.await("one job to run", func(s poolStatus) bool { return s.Running == 1 && s.InUse == 1 })
	if table := p.command("--status").succeeds(); !strings.Contains(strings.Join(strings.Fields(table.stdout.String()), " "), " 3/3 1/6 1 2") {
		table.fatalf("want the pool's hosts, slots and jobs")
	}

	small.release()
	big.await(4, "held")
	late.prints()
	big.release()
	late.exits(0).prints("ran")
}

func moreRanksThanSlots(p *pool, g hostGroup) {
	small := p.hold(1, "-H "+g[2].Name)
	big := p.queue("-n 9 --timeout 1h", sayWhere...)
	small.release()
	big.exits(0).prints(golaunch(p.t, with("-n 9 -H "+g.slots(2), sayWhere)...).succeeds().stdout.lines()...)
	p.job("-H node1", "true").exits(125).reports("the pool lacks host node1", g[0].Name, "--pool-stop")
}

func mappingsAreKept(p *pool, g hostGroup) {
	first := p.hold(1, "")
	p.job("-n 4", sayWhere...).succeeds().prints(g.on(0, 1, 1, 2)...)
	p.job("-n 4 -ppn 2", sayWhere...).succeeds().prints(g.on(1, 1, 2, 2)...)
	p.job("-n 3 --map-by node", sayWhere...).succeeds().prints(g.on(0, 1, 2)...)
	programs := slices.Concat(sayWhere, with(": -n 2 -H "+g[1].Name, sayWhere))
	p.job("-n 1 -H "+g[2].Name, programs...).succeeds().prints(g.on(2, 1, 1)...)

	pinned := p.job("-v --rankfile ranks", sayWhere...).write("ranks", fmt.Sprintf("rank 0=%s\nrank 1=%s\nrank 2=%[1]s\n", g[0].Name, g[2].Name))
	pinned.start().awaitReport("waiting for free slots")
	first.release()
	pinned.exits(0).prints(g.on(0, 2, 0)...)
}

func spawnsStayOnOwnSlots(p *pool, g hostGroup) {
	other := p.hold(2, "")
	child := script("uname -n; exec probe pmi init finalize")
	j := p.job("-n 1 --usize 3", "probe", "pmi", "init", "say=held", "await=go",
		spawnStep("host", g[2].Name, child...), spawnOn(g[0].Name), "finalize").start().await(1, "held")
	if s := p.status(); s.InUse != 5 {
		p.t.Errorf("want the job to hold its universe, got %+v", s)
	}
	j.release().spawned(true, false).await(1, g[2].Name+"\n").reports("--usize")

	wide := p.queue("-n 1 --usize 5", "echo", "ran")
	other.release()
	wide.exits(0).prints("ran")
}

func restartKeepsSlots(p *pool, g hostGroup) {
	const attempts = `echo attempt $GOLAUNCH_RESTART $(uname -n); case $GOLAUNCH_RESTART in 0) probe await fail; exit 3;; 1) ` + forever + `; esac`
	j := p.job("-n 1 --max-restarts 2 -H "+g[0].Name+":1 --spare-hosts "+g[2].Name, script(attempts)...).start().await(1, "attempt 0")
	onSpare := p.queue("-n 1 -H "+g[2].Name, "echo", "ran")
	j.write("fail", "").await(1, "attempt 1")
	onSpare.prints()
	undo := refuseLogins(p.t, g[0])
	killingHostDaemon(p.t, g[0])
	j.exits(0).prints("attempt 0 "+g[0].Name, "attempt 1 "+g[0].Name, "attempt 2 "+g[2].Name)
	undo()
	onSpare.exits(0).prints("ran")
	p.job("", "true").exits(0)
}

func waitingOnATerminal(p *pool, _ hostGroup) {
	all := p.hold(6, "")
	const message = "waiting for free slots"
	quiet := p.job("-n 1", "echo", "ran").start()
	interrupted, patient := p.job("-n 1", "touch", "ran").onTerminal(), p.job("-n 1", "echo", "ran").onTerminal()
	patient.start()
	interrupted.start().await(1, message)
	interrupted.press(ctrlC).exits(130)
	patient.await(1, message)
	p.await("two jobs to wait", func(s poolStatus) bool { return s.Waiting == 2 })
	all.release()
	patient.exits(0).await(1, "ran")
	quiet.succeeds().prints("ran")
	if interrupted.has("ran") {
		p.t.Error("the interrupted job has run")
	}
}

func waitingJobIsListed(p *pool, _ hostGroup) {
	all := p.hold(6, "")
	stopped, timed := p.queue("-n 1", "touch", "ran"), p.queue("-n 1 --timeout 300ms", script(forever)...)
	stopped.until("its socket", func() bool { return unix.Access(p.sockets+"/"+stopped.number(), unix.F_OK) == nil })
	p.command("--status").succeeds().mentions(stopped.number() + " waiting")
	p.command("--status", stopped.number()).succeeds().mentions(stopped.number() + " waiting")
	p.command("--stop", stopped.number()).succeeds()
	time.Sleep(300 * time.Millisecond)
	if stopped.exits(143).has("ran") || timed.hasExited() {
		p.t.Error("a job that was stopped has run, or one that waits has timed out")
	}
	all.release()
	timed.exits(124)
}

func forkStaysHere(p *pool, _ hostGroup) {
	p.job("--launcher fork -n 1", "echo", "ran").exits(125).prints().reports("the pool lacks host localhost")
}

func detachedInAPool(p *pool, _ hostGroup) {
	d := detaching(p.job("", script(holding)...))
	d.setenv("GOLAUNCH_STATUS_DIR=" + p.sockets)
	d.launch()
	next := p.queue("-n 1", "echo", "ran")
	d.write("go", "")
	next.exits(0).prints("ran")
	d.attach().setenv("GOLAUNCH_STATUS_DIR=" + p.sockets).succeeds().prints(slices.Repeat([]string{"held"}, 6)...)
}

func dryRunTakesNoSlot(p *pool, g hostGroup) {
	all := p.hold(6, "")
	for _, flag := range []string{"--dry-run", "--check"} {
		p.job(flag, "true").succeeds().await(1, g[0].Name).await(1, g[2].Name)
	}
	all.release()

	none := newPool(p.t)
	none.job("--dry-run -H "+g.names(), "true").succeeds().await(1, g[2].Name)
	if left := none.processes(); len(left) > 0 {
		p.t.Errorf("a dry run has started %v", left)
	}
}

// neighbours starts two jobs that share the first two hosts, and waits for each of their ranks to be ready.
func neighbours(p *pool, a, b []string) (*job, *job) {
	return p.job("-n 2 -ppn 1", a...).start().await(2, "ready"), p.job("-n 2 -ppn 1", b...).start().await(2, "ready")
}

var catching = []string{"probe", "signals", "SIGUSR2"}

// isUndisturbed ends a job of [catching] ranks, which must have had no other signal.
func (j *job) isUndisturbed() {
	j.t.Helper()
	j.signal(unix.SIGUSR2).succeeds().prints("rank 0 ready", "rank 1 ready", "rank 0 got SIGUSR2", "rank 1 got SIGUSR2")
}

func signalsAreOwn(p *pool, _ hostGroup) {
	j, other := neighbours(p, []string{"probe", "signals", "SIGTERM"}, catching)
	j.signal(unix.SIGUSR1).await(2, "got SIGUSR1").signal(unix.SIGTERM).exits(143).await(2, "got SIGTERM")
	p.job("-n 2 -ppn 1", except(1, "kill -KILL 0", forever)...).exits(137).reports("rank 1", "SIGKILL")
	other.isUndisturbed()
}

func suspensionIsOwn(p *pool, _ hostGroup) {
	other := p.job("-n 2 -ppn 1", catching...).start().await(2, "ready")
	term := p.job("-n 2 -ppn 1", script(`echo held; exec probe await go`)...).inShell()
	term.press(`"$@"`+"\n").await(2, "held")
	term.press(ctrlZ).await(1, "Stopped")
	term.until("the ranks to stop", func() bool {
		return len(slices.DeleteFunc(term.ranks(), func(r proc.Process) bool { return !r.Stopped() })) == 2
	})
	other.isUndisturbed()
	p.job("-n 4", "true").succeeds()
	term.write("go", "")
	term.press("fg; exit\n").exits(0)
}

func stallIsOwn(p *pool, _ hostGroup) {
	stalled := p.job("-n 2 -ppn 1", "probe", "flood", "30000000")
	out := stalled.pipe()
	stalled.start().until("the ranks to block", func() bool { return stalled.has("stalled.0") && stalled.has("stalled.1") })
	flood := p.job("-n 2 -ppn 1", "yes")
	endless := flood.pipe()
	flood.start()
	_, err := io.CopyN(io.Discard, endless, 20<<20)
	check(p.t, err)
	flood.signal(unix.SIGKILL).exits(137)

	p.job("-n 2 -ppn 1", "probe", "pmi", "init", "exchange", "finalize").succeeds()
	readFlood(stalled, out, 2)
	stalled.succeeds()
}

func descendantsAreOwn(p *pool, g hostGroup) {
	const publish, lookUp = "ask=cmd=publish_name service=s port=mine", "ask=cmd=lookup_name service=s"
	const leave = `(setsid sleep 3600 >/dev/null 2>&1 &); echo $GOLAUNCH_ERROR_FILE >scratch; exec probe pmi init "$@" finalize`
	one := "-n 1 -H " + g[0].Name
	run := func(steps ...string) *job { return p.job(one, slices.Concat(script(leave), []string{"sh"}, steps)...) }
	hasScratch := func(j *job) bool {
		file := strings.TrimSpace(readText(p.t, j.path("scratch")))
		_, err := os.Stat(g[0].Path(file[:strings.LastIndex(file, "/")]))
		return err == nil
	}

	first := run(publish, "say=held", "await=go", lookUp).start().await(1, "held")
	for range 2 { // the second gets the daemon of the one before
		j := run(lookUp, publish).succeeds() // and so its orphan is gone
		if strings.Contains(j.stdout.String(), "mine") || !strings.Contains(j.stdout.String(), "publish_result rc=0") || hasScratch(j) {
			j.fatalf("the job has found another's name, or has left its folder")
		}
	}
	first.until("its orphan, which no other job's end may take", func() bool {
		return slices.ContainsFunc(first.processes(), func(q proc.Process) bool { return slices.Contains(q.Args(), "3600") })
	})
	if !hasScratch(first) {
		first.fatalf("another job's end has taken this one's folder")
	}
	first.release().await(1, "port=mine")
}

func reusedDaemon(p *pool, g hostGroup) {
	const say = `echo $PPID >daemon; grep -E '^(Umask|Sig(Blk|Ign)|Cpus_allowed_list)' /proc/self/status; cat /proc/self/limits
		ls /proc/self/fd; env | cut -d= -f1 | sort; [ -t 1 ] && echo terminal; cat`
	one := "-n 1 -H " + g[0].Name
	run := func(flags string, adjust func(*job)) (daemon, facts string) {
		j := p.job(one+flags, script(say)...)
		adjust(j)
		j.exits(0)
		return readText(p.t, j.path("daemon")), j.stdout.String()
	}
	// The daemon that is ready for the next job takes turns with the one that has just ended.
	_, want := run("", func(*job) {})
	used := make(map[string]bool)
	for reused := false; !reused; {
		daemon, _ := run(" --bind-to hwthread --pty always -x FORCED=1", func(j *job) { j.setenv("WORD=1").input("text\n") })
		used[daemon] = true
		for range 2 {
			daemon, got := run("", func(*job) {})
			if reused = reused || used[daemon]; got != want {
				p.t.Fatalf("a rank has\n%s\nand at first had\n%s", got, want)
			}
		}
		if len(used) > 10 {
			p.t.Fatal("no daemon serves a second job")
		}
	}
}

func keepGoingInAPool(p *pool, g hostGroup) {
	j := p.job("-v -n 3 -ppn 1 --keep-going", except(2, "exit 3", holding+"; echo finished")...).start().await(2, "held").awaitReport("code=3")
	signalling(isHostDaemon, unix.SIGTERM)(p.t, g[1])
	p.awaitHost(g[1], "down") // though the job runs on
	j.write("go", "").exits(3).await(1, "finished").reports("also: host "+g[1].Name, "exit code 3")
	p.job("", "true").succeeds()
}

// someRank waits for one, since a process has no environment while it is in exec.
func (j *job) someRank() proc.Process {
	j.t.Helper()
	var ranks []proc.Process
	j.until("a rank", func() bool {
		ranks = j.ranks()
		return len(ranks) > 0
	})
	return ranks[0]
}

func killedCommand(p *pool, g hostGroup) {
	// The lock is free only when the rank and its orphan are gone.
	lock := golaunch(p.t).path("lock")
	host := "-n 2 -H " + g[0].Name
	j := p.job(host, script(`exec 9>`+lock+`; flock -s 9; trap '' TERM; (setsid sleep 3600 &); echo ready; `+forever)...).start().await(2, "ready")
	next := p.queue(host, except(0, "flock -n "+lock+" echo free", "true")...)
	// A stopped daemon leaves it to the keeper, which takes seconds.
	j.suspend(j.someRank().Parent())
	j.signal(unix.SIGKILL).exits(137)
	next.exits(0).prints("free")
}

func killedLentDaemon(p *pool, g hostGroup) {
	other := p.job("-n 2 -ppn 1", catching...).start().await(2, "ready")
	for _, victim := range []func(rank proc.Process) []proc.Process{
		func(r proc.Process) []proc.Process { return []proc.Process{r.Parent()} },
		func(r proc.Process) []proc.Process { return []proc.Process{r.Parent().Parent()} },
		func(r proc.Process) []proc.Process { return []proc.Process{r.Parent(), r.Parent().Parent()} },
	} {
		j := p.job("-n 1 -H "+g[0].Name, script(`(setsid sleep 3600 &); echo ready; `+forever)...).start().await(1, "ready")
		j.killTogether(victim(j.someRank())...)
		j.exits(125).reports(g[0].Name, "SIGKILL")
	}
	other.isUndisturbed()
}

func lostHostDaemon(p *pool, g hostGroup) {
	apart := p.job("-n 2 -H "+g[1].Name, catching...).start().await(2, "ready")
	there := "-n 1 -H " + g[0].Name
	start := func() *job { return p.job(there, "probe", "signals", "SIGTERM").start().await(1, "ready") }

	a, b := start(), start()
	a.suspend(a.someRank().Parent()) // so that its files are left to others
	killingHostDaemon(p.t, g[0])
	a.exits(125).reports(g[0].Name)
	b.exits(125).reports(g[0].Name).leavesNothing(g[0])

	a, b = start(), start()
	signalling(isHostDaemon, unix.SIGTERM)(p.t, g[0])
	a.exits(125).await(1, "got SIGTERM").reports(g[0].Name, "SIGTERM")
	b.exits(125).await(1, "got SIGTERM").reports(g[0].Name, "SIGTERM")

	p.job(there, sayWhere...).succeeds().prints(g.on(0)...)

	// With no keeper left above it, the host's daemon must stay until the orphans are gone.
	a = p.job(there, script(escape+forever)...).start().await(1, "up")
	signalling(isKeeper, unix.SIGKILL)(p.t, g[0])
	a.exits(125).reports(g[0].Name)
	p.awaitHost(g[0], "down")
	p.job(there, "true").succeeds()
	apart.isUndisturbed()
}

func TestPoolGivesEachJobItsOwnCPUsAndGPUs(t *testing.T) {
	t.Parallel()
	a, b := twoCPUs(t)
	host := confinedHost(t, a, b)
	fakeGPUs(t, host, a, b)
	p := newPool(t).open("-H " + host.Name + ":4")
	for _, c := range []struct{ flags, show, first, second string }{
		{"--bind-to hwthread", showCPUs, fmt.Sprint(a), fmt.Sprint(b)},
		{"--gpus-per-rank 1", showGPUs, "0", "1"},
	} {
		flags, ranks := "-n 1 "+c.flags, script(c.show+"; probe await go")
		first := p.job(flags, ranks...).start().await(1, "\n").prints("0 " + c.first)
		second := p.job(flags, ranks...).start().await(1, "\n").prints("0 " + c.second)
		third := p.queue(flags, ranks...) // though two slots are free
		second.release()
		third.release().prints("0 " + c.second)
		first.release()
	}
	p.job("-n 1 --gpus-per-rank 3", "true").exits(125).reports(host.Name, "GPU")

	check(t, tools.Run(host.Command("rm", "-r", "/proc/driver/nvidia/gpus/0000:01:00.0")))
	p.first.eventually("the pool to hear of the loss", func() bool {
		j := p.job("-n 1 --gpus-per-rank 1 --bind-to gpu", script(showCPUs)...)
		return j.wait() == 0 && j.stdout.String() == fmt.Sprintln(0, b)
	})
}

func TestPoolDoesNotGiveAGPUTwiceUnderTwoNames(t *testing.T) {
	t.Parallel()
	a, b := twoCPUs(t)
	host := confinedHost(t, a, b)
	fakeGPUs(t, host, a, b)
	check(t, tools.Run(host.Command("sed", "-i", "s/X1/X2/", "/proc/driver/nvidia/gpus/0000:02:00.0/information")))
	p := newPool(t).open("-H " + host.Name + ":4")
	ranks := script("echo up; probe await go")
	byUUID := p.job("-n 1 --gpus-per-rank 1", ranks...).start().await(1, "up")
	byIndex := p.queue("-n 1 --gpus-per-rank 1 -x CUDA_VISIBLE_DEVICES=0,1", ranks...)
	byUUID.release()
	byIndex.release().prints("up")
}

func TestPoolKnowsAGPUThatTheDriverHasStartedSince(t *testing.T) {
	t.Parallel()
	a, b := twoCPUs(t)
	host := confinedHost(t, a, b)
	fakeGPUs(t, host, a, b)
	const second = "/proc/driver/nvidia/gpus/0000:02:00.0/information"
	check(t, tools.Run(host.Command("sed", "-i", "s/GPU-.*/GPU-????/", second)))
	p := newPool(t).open("-H " + host.Name + ":4")
	ranks := script(showGPUs + "; probe await go; [ $GOLAUNCH_RESTART = 1 ]")
	held := p.job("-n 1 --gpus-per-rank 1", script("echo up; probe await go")...).start().await(1, "up")
	j := p.job("-n 1 --gpus-per-rank 1 --max-restarts 1", ranks...).start().await(1, "\n")
	check(t, tools.Run(host.Command("sed", "-i", "s/GPU-.*/GPU-started/", second)))
	j.write("go", "").exits(0).prints("0 1", "0 1")
	held.release()
}

func TestPoolKeepsToTheGPUsOfALoginsMask(t *testing.T) {
	t.Parallel()
	a, b := twoCPUs(t)
	host, user := confinedHost(t, a, b), newUser(t, cluster.Account{})
	fakeGPUs(t, host, a, b)
	check(t, os.WriteFile(user.Home+"/.profile", []byte("export CUDA_VISIBLE_DEVICES=1\n"), 0o644))
	p := newPool(t)
	p.adjust = func(j *job) { j.as(user) }
	p.openWith(p.job("-n 1 --gpus-per-rank 1 --login-env -H "+host.Name+":4", "sh", "-c", showGPUs)).first.prints("0 1")
}

func TestJobOnThePoolsOwnHostIsBoundWithinItsOwnCPUs(t *testing.T) {
	t.Parallel()
	a, b := twoCPUs(t)
	p, flags := newPool(t), "-n 1 --bind-to hwthread -H localhost:2"
	p.openWith(p.job(flags, script(showCPUs)...).confine(a)).first.prints(fmt.Sprint(0, a))
	held := p.job(flags, script(showCPUs+"; probe await go")...).confine(b).start().await(1, "\n").prints(fmt.Sprint(0, b))
	p.job(flags, script(showCPUs)...).confine(a, b).succeeds().prints(fmt.Sprint(0, a))
	held.release()
}

func TestKilledCommandKeepsItsSlotsOnItsOwnHostUntilThatIsClean(t *testing.T) {
	t.Parallel()
	p := newPool(t).open("-H localhost:2")
	killedCommand(p, hostGroup{{Name: "localhost"}})
}

func TestKilledPoolLeavesNothingAndTheNextJobStartsAnother(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:2]
	hosts := "-H " + g.names()
	p := newPool(t).open(hosts)
	running, waiting := p.hold(2, ""), p.queue("", "true")
	signalAll(unix.SIGKILL, p.processes()...)
	running.exits(125).reports("pool's process has died")
	waiting.exits(125).reports("pool's process has died")
	g.isLeftBy(p.first)

	p.openWith(p.job(hosts, sayWhere...)).first.prints(g.on(0, 1)...)
	signalAll(unix.SIGKILL, p.processes()...)
	p.first.wait()
	p.command("--status").exits(0)
	if _, err := os.Stat(p.sockets); err == nil {
		t.Error("the dead pool's socket outlives --status")
	}
	g.isLeftBy(p.first)
}

func TestDaemonsThatWaitForAKilledPoolAreEndedByTheNextOrByPoolStop(t *testing.T) {
	t.Parallel()
	g, p := borrowGroup(t)[:3], newPool(t)
	flags := "--reconnect 1h --fan-out 2 -H " + g.names()
	for _, next := range []*job{p.job("--pool-idle 100ms -H "+g.names(), "true"), p.command("--pool-stop", "p")} {
		j := p.job(flags, script("(setsid sleep 3600 &); "+holding)...).start().await(3, "held")
		j.until("the pool's record", func() bool {
			records, _ := filepath.Glob(p.sockets + "/pool.p+*[0-9]")
			return len(records) == 1 && strings.Count(readText(t, records[0]), `"name"`) == 3
		})
		signalAll(unix.SIGKILL, p.processes()...)
		j.returns(125).reports("pool's process has died", mayStillRun)
		next.succeeds()
		if left := j.processes(); len(left) > 0 {
			t.Errorf("%q has left %v", next.Args[1:], left)
		}
		g.isLeftBy(j)
	}
	if _, err := os.Stat(p.sockets); err == nil {
		t.Error("the folder of sockets is left")
	}
}

func TestSilentHostFailsOnlyItsJobsAndIsCleanWhenItReturns(t *testing.T) {
	t.Parallel()
	g, p := borrowGroup(t)[:2], newPool(t)
	there := "-n 1 -H " + g[0].Name
	j := startWithLimit(t, 3*time.Second, func(limit time.Duration) (*job, bool) {
		p.command("--pool-stop", "p").exits(0)
		j := p.job(fmt.Sprint("-n 1 --host-timeout ", limit, " -H ", g.names()), script(holding)...)
		return j, j.start().reaches(1, "held")
	})
	check(t, g[0].Cut())
	j.returns(125).reports(g[0].Name)
	p.job("-n 1", sayWhere...).exits(0).prints(g.on(1)...) // its daemon has been ready for longer than the limit
	p.awaitHost(g[0], "down")
	check(t, g[0].Restore())
	p.job(there+" --host-timeout 1h", sayWhere...).exits(0).prints(g.on(0)...).warns("keeps the settings", "--host-timeout")
	p.command("--pool-stop", "p").succeeds()
	j.wait()
	g.isLeftBy(j)
}

func TestDeadHostSwallowsNoJobAndIsUsedAgainWhenItReturns(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:2]
	undo := refuseLogins(t, g[0])
	p := newPool(t).open("-n 1 -H " + g.names())
	p.first.warns("goes on without", g[0].Name)
	for range 3 {
		p.job("-n 1", sayWhere...).exits(0).prints(g.on(1)...)
	}
	p.job("-n 2", "true").exits(125).reports(g[0].Name, "refused")
	p.job("--max-restarts 1 --spare-hosts node1", sayWhere...).exits(0).prints("0 node1", "1 "+g[1].Name)
	p.job("--max-restarts 1 --spare-hosts "+g[1].Name, sayWhere...).exits(0).prints(g.on(1)...)
	p.job("--max-restarts 1 --spare-hosts "+g.names(), "true").exits(125).reports("cannot be a spare")
	p.command("--status").succeeds().await(1, "1/2").await(1, "refused")

	busy := p.hold(1, "")
	waiting := p.queue("-n 1", sayWhere...)
	undo()
	waiting.exits(0).prints(g.on(0)...)
	busy.release()
}

func TestPoolReconnectsUnderItsJobsAndMeanwhileUsesOtherHosts(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:2]
	p := newPool(t).open("--reconnect 1h -H " + g.slots(2))
	j := p.job("-v -n 1", script("echo before; probe await cut; echo during; probe await go; echo after")...).start().await(1, "before")
	both := p.hold(2, "-ppn 1")
	undo := filter(t, g[0], "tcp dport 22 reject with tcp reset")
	j.write("cut", "").until("the break to be noticed", func() bool { return j.logged("reconnecting", g[0]) > 0 })
	p.awaitHost(g[0], "reconnecting")
	p.job("-n 1", sayWhere...).exits(0).prints(g.on(1)...)
	there := p.queue("-n 1 -H "+g[0].Name, sayWhere...)
	both.signal(unix.SIGKILL).returns(-1)
	p.job("-n 2 -H "+g[1].Name, "true").exits(0) // on the slot of the killed job, which still has one elsewhere
	undo()
	there.exits(0).prints(g.on(0)...)
	j.release().prints("before", "during", "after")
	both.wait()
}

func TestPoolRefusesJobsThatWouldUseUpItsOpenFiles(t *testing.T) {
	t.Parallel()
	p := newPool(t)
	p.openWith(p.job("-H localhost:1", "true").within(`ulimit -n 44; exec "$@"`))
	first := p.job("", "sh", "-c", "echo running; probe await end").start().await(1, "running")
	var jobs []*job
	for range 25 {
		jobs = append(jobs, p.job("", "true").start())
	}
	first.until("a refusal", func() bool { return slices.ContainsFunc(jobs, (*job).hasExited) })
	first.write("end", "").succeeds()
	for _, j := range jobs {
		if j.wait() != 0 {
			j.exits(125).says("ulimit -Hn")
		}
	}
}
