//go:build linux

package test

import (
	"fmt"
	"io"
	"os"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/test/internal/cluster"
)

var terminatingDaemon = signalling(isDaemon, unix.SIGTERM)

// losesHost returns when a fault has ended a host's daemon and keeper.
func (j *job) losesHost(host *cluster.Host, inject injector) {
	j.t.Helper()
	parents := matching(host, isDaemonOrKeeper)
	inject(j.t, host)
	j.awaitEnd(parents...)
}

// shutDown sends SIGTERM to all of the job's processes on a host, as init does.
// The daemon gets to see its ranks' deaths and its own signal at the same time.
func (j *job) shutDown(host *cluster.Host) {
	j.t.Helper()
	ranks, parents := j.ranksOn(host), matching(host, isDaemonOrKeeper)
	resume := j.suspend(parents...)
	signalAll(unix.SIGTERM, slices.Concat(ranks, parents)...)
	j.awaitEnd(ranks...)
	resume()
}

func TestRanksOfATerminatedDaemonGetTheGracePeriod(t *testing.T) {
	eachCase(t, map[string]string{"alone": "", "keeping going": "--keep-going"}, func(t *testing.T, flags string) {
		g := borrowGroup(t)[:2]
		j := g.startAttempts(t, time.Hour, flags+" --grace 1h", awaitFile("save")+"; echo $RANK saved")
		terminatingDaemon(t, g[1])
		j.await(1, "1 got SIGTERM")
		time.Sleep(time.Second) // for a daemon that would not wait
		j.write("save", "").exits(125).await(1, "1 saved").says("SIGTERM").blames("host", -1, g[1].Name)
		g.isLeftBy(j)

		j = g.startAttempts(t, time.Hour, flags+" --grace 0.2", awaitFile("end.$RANK"))
		ranks := j.ranksOn(g[1])
		terminatingDaemon(t, g[1])
		j.awaitEnd(ranks...)
		j.write("end.0", "").exits(125).reports("raise --grace").blames("host", -1, g[1].Name)
		g.isLeftBy(j)
	})
}

// shutdowns are the ways in which SIGTERM comes to a host.
var shutdowns = map[string]func(*job, *cluster.Host){
	"daemon":     func(j *job, host *cluster.Host) { terminatingDaemon(j.t, host) },
	"keeper":     func(j *job, host *cluster.Host) { signalling(isKeeper, unix.SIGTERM)(j.t, host) },
	"whole host": (*job).shutDown,
}

// diesOfTERM is a script for [attempts] that waits for the file end, unless it gets SIGTERM.
const diesOfTERM = "exec probe pmi say=waiting await=end say=finished"

func TestSpareReplacesAHostThatShutsDown(t *testing.T) {
	eachCase(t, shutdowns, func(t *testing.T, shutDown func(*job, *cluster.Host)) {
		g := borrowGroup(t)
		// In the tree, the host relays for two others.
		for _, hosts := range []hostGroup{g[:2], g[:6]} {
			j := hosts.startAttempts(t, time.Hour, "--grace 1h --max-restarts 1 --spare-hosts "+g[6].Name, diesOfTERM)
			shutDown(j.await(len(hosts), "waiting"), g[0])
			j.restartedOnce().endedOn(slices.Concat(g[6:], hosts[1:])...).neverOverlaps().omits(mayStillRun)
			g.isLeftBy(j)
		}
	})
}

func TestKeepGoingOutlivesAHostThatShutsDown(t *testing.T) {
	eachCase(t, shutdowns, func(t *testing.T, shutDown func(*job, *cluster.Host)) {
		g := borrowGroup(t)
		j := g.startAttempts(t, time.Hour, "--keep-going --grace 1h", diesOfTERM).await(len(g), "waiting")
		relay, leaf := g[0], g[6]
		gone := append(j.ranksOn(relay), matching(leaf, isDaemonOrKeeper)...)
		shutDown(j, relay)
		shutDown(j, leaf)
		j.awaitEnd(gone...)
		j.write("end", "").exits(125).await(5, "finished")
		for rank, r := range j.report().Ranks {
			if (r.State == "succeeded") == (g[rank] == relay || g[rank] == leaf) {
				j.fatalf("the state of rank %d is %s", rank, r.State)
			}
		}
		g.isLeftBy(j)
	})
}

func TestBadSparesArePassedOverAtNoCost(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:5]
	unfit, unreachable, good := g[2], g[3], g[4]
	refuseLogins(t, unreachable)
	fit := hostGroup{g[0], g[1], good}
	for _, host := range fit {
		check(t, os.Symlink("/bin/sh", host.Path("/tmp/sh")))
	}
	command := attempts(forever)
	command[0] = "/tmp/sh"
	j := recorded(g[:2].golaunch(t, "--grace 0 --max-restarts 1 --spare-hosts "+g[2:].names(), command...)).start().await(2, "0: ")
	killingDaemon(t, g[1])
	j.restartedOnce().endedOn(g[0], good).warns(unfit.Name, "passed over").warns(unreachable.Name, "passed over")
	for _, host := range fit {
		check(t, os.Remove(host.Path("/tmp/sh")))
	}
	g.isLeftBy(j)
}

func TestSpareWithTooFewCoresIsPassedOver(t *testing.T) {
	t.Parallel()
	a, b := twoCPUs(t)
	first, small, good := confinedHost(t, a, b), confinedHost(t, a), confinedHost(t, a, b)
	flags := "--map-by ppr:1:hwthread --grace 0 --max-restarts 1 --spare-hosts " + hostGroup{small, good}.names()
	j := hostGroup{first}.startAttempts(t, time.Hour, flags, forever).await(2, "0: ")
	killingDaemon(t, first)
	j.restartedOnce().endedOn(good, good).warns(small.Name, "passed over")
}

func TestLostHostWithNoRanksDoesNotKeepAMappingByUnitFromRestarting(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:2]
	flags := "-v -np 1 --map-by ppr:1:socket --max-restarts 1"
	j := recorded(g.golaunch(t, flags, attempts(awaitFile("fail")+"; exit 3")...)).start().await(1, "0: ")
	refuseLogins(t, g[1])
	killingDaemon(t, g[1])
	j.awaitReport("is down").write("fail", "").restartedOnce().endedOn(g[0])
}

func TestHostThatHasBecomeUnfitGetsASpare(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:2]
	for _, host := range g {
		check(t, os.Symlink("/bin/sh", host.Path("/tmp/sh")))
	}
	command := attempts(awaitFile("fail") + "; exit 3")
	command[0] = "/tmp/sh"
	j := recorded(g[:1].golaunch(t, "--max-restarts 1 --spare-hosts "+g[1].Name, command...)).start().await(1, "0: ")
	check(t, os.Remove(g[0].Path("/tmp/sh")))
	j.write("fail", "").restartedOnce().endedOn(g[1])
	check(t, os.Remove(g[1].Path("/tmp/sh")))
	g.isLeftBy(j)
}

func TestHostThatHasFinishedMayVanish(t *testing.T) {
	type test struct {
		hosts   int
		inject  injector
		silence time.Duration
	}
	cases := make(map[string]test)
	for shape, hosts := range map[string]int{"flat": 2, "leaf": 7} {
		cases[shape+" killed"] = test{hosts, killingDaemon, time.Hour}
		cases[shape+" terminated"] = test{hosts, terminatingDaemon, time.Hour}
		cases[shape+" cut"] = test{hosts, cutting, 4 * time.Second}
	}
	eachCase(t, cases, func(t *testing.T, c test) {
		g := borrowGroup(t)[:c.hosts]
		last := len(g) - 1
		j := startWithLimit(t, c.silence, func(limit time.Duration) (*job, bool) {
			work := except(last, "probe pmi init finalize; echo $RANK is done", "probe await end; echo $RANK is done")
			j := watched(recorded(g.golaunch(t, "--host-timeout "+limit.String(), work...)))
			return j, j.start().reaches(1, "is done")
		})
		oneExited := func(s snapshot) bool { return s.count("exited") == 1 }
		j.shows("the rank's end", oneExited)
		j.losesHost(g[last], c.inject)
		j.shows("the other ranks running on", oneExited)
		j.write("end", "").exits(0).prints(g.each("%d is done")...).omits(mayStillRun)
		j.leaves(slices.Repeat([]string{"succeeded"}, len(g))...)
		check(t, g[last].Restore())
		g.isLeftBy(j)
	})
}

func TestDaemonEndsWithItsRanksAndASpawnGetsAnother(t *testing.T) {
	eachCase(t, map[string]int{"flat": 3, "leaves": 7}, func(t *testing.T, hosts int) {
		g := borrowGroup(t)[:hosts]
		done, busy := g[hosts-1], g[hosts-2]
		work := script(fmt.Sprintf(`case $RANK in
			0) exec probe pmi init await=spawn "$1" finalize;;
			%d) (probe await spawn; echo from a child) & echo up;;
			*) echo up;;
			esac`, hosts-2))
		j := recorded(g.golaunch(t, "", append(work, "sh", spawnOn(done.Name))...)).start().await(hosts-1, "up")
		j.awaitEnd(matching(done, isDaemonOrKeeper)...)
		if len(matching(busy, isDaemon)) != 1 {
			j.fatalf("the daemon of a rank that has left a child is gone")
		}
		j.write("spawn", "").exits(0).await(1, "from a child").spawned(true)
		g.isLeftBy(j)
	})
}

func TestHostLostWithOnlyOutputLeftFailsTheJobAtItsEnd(t *testing.T) {
	eachCase(t, map[string]int{"for good": 0, "with restarts": 1}, func(t *testing.T, restarts int) {
		g := borrowGroup(t)[:2]
		work := except(1, fillsPipe, "probe await end")
		j := watched(recorded(g.golaunch(t, fmt.Sprint("--host-timeout 1h --max-restarts ", restarts), work...)))
		j.losesOutputOfRank1(g[1])
		j.shows("the other rank running on", func(s snapshot) bool { return s.count("exited") == 1 })
		j.write("end", "").exits(125).says("lost before all its output was delivered").leaves("succeeded", "succeeded")
		j.restartedFor().blames("host", -1, g[1].Name)
		if restarts > 0 {
			j.explainsNoRestart("ended")
		}
		g.isLeftBy(j)
	})
}

func TestDaemonThatIsToldToEndStillDeliversTheLastOutput(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:1]
	j := g.golaunch(t, "--host-timeout 1h", script("probe flood 1000000000 & probe await stalled.0; kill $!")...)
	out := j.pipe()
	j.start().until("the rank to block", func() bool { return j.has("stalled.0") })
	j.until("the rank's end", func() bool { return len(j.ranks()) == 0 })
	time.Sleep(500 * time.Millisecond) // for the daemon to be told to finish
	terminatingDaemon(t, g[0])
	time.Sleep(500 * time.Millisecond)              // for a daemon that would not wait
	go func() { _, _ = io.Copy(io.Discard, out) }() // ends with the job
	g.isLeftBy(j.exits(0))
}

func TestHostThatSendsGarbageIsLost(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:1]
	const wrapper = `(probe await garbage; probe random 4096) </dev/null & exec ssh "$@"`
	j := recorded(wrapped(t, wrapper, with("--host-timeout 1h -H "+g.names(), script("echo up; "+forever))...)).start().await(1, "up")
	j.write("garbage", "").exits(125).omits("goroutine ").says("lost with rank 0").blames("host", -1, g[0].Name)
	g.isLeftBy(j)
}
