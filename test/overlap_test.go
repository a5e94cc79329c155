//go:build linux

package test

import (
	"os"
	"regexp"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/test/internal/cluster"
	"github.com/golaunch/golaunch/test/internal/proc"
)

// leavesChild is a script whose child outlives the rank, and keeps its lock.
const leavesChild = "setsid sleep 3600 & echo child $RANK; " + forever

func TestWhatALostDaemonLeftEndsBeforeTheNextAttempt(t *testing.T) {
	type loss struct {
		silence time.Duration
		cause   func(j *job, host *cluster.Host) (undo func())
		spare   bool
	}
	cases := make(map[string]loss)
	for name, c := range map[string]loss{
		"reset that only the head sees": {silence: time.Hour, cause: func(j *job, host *cluster.Host) func() {
			undo := resetLastLogin(j.t, host)
			j.signal(unix.SIGUSR1) // something to send
			return undo
		}},
		"stopped daemon": {silence: 4 * time.Second, cause: func(j *job, host *cluster.Host) func() {
			return j.suspend(matching(host, isDaemon)...)
		}},
		"stopped daemon and keeper": {silence: 4 * time.Second, cause: func(j *job, host *cluster.Host) func() {
			return j.suspend(matching(host, isDaemonOrKeeper)...)
		}},
		"killed daemon and keeper": {silence: time.Hour, cause: func(j *job, host *cluster.Host) func() {
			j.killTogether(matching(host, isDaemonOrKeeper)...)
			return func() {}
		}},
	} {
		cases[name] = c
		c.spare = true
		cases[name+", with a spare"] = c
	}
	eachCase(t, cases, func(t *testing.T, c loss) {
		g := borrowGroup(t)[:3]
		flags, next := "--grace 0 --max-restarts 1", g[1]
		if c.spare {
			flags, next = flags+" --spare-hosts "+g[2].Name, g[2]
		}
		j := g[:2].startAttempts(t, c.silence, flags, leavesChild).await(2, "child")
		undo := c.cause(j, g[1])
		j.eventually("golaunch to end", j.hasExited)
		j.neverOverlaps().restartedOnce().endedOn(g[0], next).omits(mayStillRun)
		undo()
		g.isLeftBy(j)
	})
}

func TestRanksBehindTwoLostRelaysAreEnded(t *testing.T) {
	eachCase(t, map[string]bool{"restarting": true, "for good": false}, func(t *testing.T, restart bool) {
		g, flags := borrowGroup(t), "--reconnect 1h --grace 0"
		if restart {
			flags += " --max-restarts 1"
		}
		j := g.startAttempts(t, time.Hour, flags, leavesChild).await(len(g), "child")
		j.killTogether(append(matching(g[0], isDaemon), matching(g[1], isDaemon)...)...)
		j.eventually("golaunch to end", j.hasExited)
		if restart {
			j.neverOverlaps().restartedOnce().endedOn(g...)
		} else {
			j.exits(125).blames("host", -1, g[0].Name)
		}
		g.isLeftBy(j.omits(mayStillRun))
	})
}

func TestUnreachableHostIsNamedAsStillRunningRanks(t *testing.T) {
	type test struct {
		flags  string
		status int
	}
	eachCase(t, map[string]test{
		"for good":     {"", 125},
		"restarting":   {"--max-restarts 1 --spare-hosts node1", 0},
		"reconnecting": {"--reconnect 1s", 125},
	}, func(t *testing.T, c test) {
		g := borrowGroup(t)[:2]
		j := g.startAttempts(t, 3*time.Second, "--grace 0 "+c.flags, forever)
		cutting(t, g[1])
		j.exits(c.status).neverOverlaps(g[1])
		if !regexp.MustCompile(`until.* \d\d?:\d\d`).MatchString(j.line(g[1].Name, mayStillRun)) || !slices.Equal(j.warnedOf(g), g[1:]) {
			j.fatalf("want a warning that only %s %s ranks, and until when", g[1].Name, mayStillRun)
		}
		check(t, g[1].Restore())
		g.isLeftBy(j)
	})
}

func TestHostKnownToHaveEndedItsRanksGetsNoWarning(t *testing.T) {
	eachCase(t, map[string]injector{"dead daemon": killingDaemon, "closed link": signalling(isLogin, unix.SIGKILL)}, func(t *testing.T, inject injector) {
		g := borrowGroup(t)[:2]
		j := g.startAttempts(t, time.Hour, "--grace 0", forever)
		refuseLogins(t, g[1])
		inject(t, g[1])
		g.isLeftBy(j.exits(125).omits(mayStillRun))
	})
}

func TestChildOfAnEndedRankOnALostHostEndsBeforeTheNextAttempt(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:3]
	work := "if [ $RANK = 1 ]; then setsid sleep 3600 </dev/null >/dev/null 2>&1 & exit; fi; " + awaitFile("fail") + "; exit 3"
	j := g[:2].startAttempts(t, time.Hour, "-v --max-restarts 1 --spare-hosts "+g[2].Name, work).awaitReport("rank exited")
	j.killTogether(matching(g[1], isDaemonOrKeeper)...)
	j.awaitReport("is down").write("fail", "").restartedOnce().neverOverlaps().endedOn(g[0], g[2])
	g.isLeftBy(j)
}

func TestChildUnderAnotherGroupEndsBeforeTheNextAttempt(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:1]
	sleep := g[0].Path("/tmp/sleep")
	check(t, os.WriteFile(sleep, []byte(readText(t, "/bin/sleep")), 0o755))
	check(t, os.Chmod(sleep, 0o755|os.ModeSetgid))
	j := g.startAttempts(t, time.Hour, "--max-restarts 1", "setsid /tmp/sleep 3600 & "+forever)
	j.until("the child", func() bool {
		return len(matching(g[0], func(p proc.Process) bool { return slices.Contains(p.Args(), "/tmp/sleep") && len(p.Args()) == 2 })) > 0
	})
	check(t, os.Remove(sleep))
	j.killTogether(matching(g[0], isDaemonOrKeeper)...)
	g.isLeftBy(j.restartedOnce().neverOverlaps())
}
