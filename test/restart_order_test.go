//go:build linux

package test

import (
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/test/internal/cluster"
)

// rankZeroFails has rank 0 fail, as if it had lost a peer, once the file fail exists.
var rankZeroFails = "[ $RANK = 0 ] || " + forever + "; " + awaitFile("fail") + "; " + losesPeer

// longSilence outlasts the wait for a cause, and then the wait for killed ranks.
const longSilence = 9 * time.Second

func TestSilentHostIsReplacedThoughAPeerFailsFirst(t *testing.T) {
	eachCase(t, map[string]string{"plain": "", "reconnecting": "--reconnect 1s"}, func(t *testing.T, flags string) {
		g := borrowGroup(t)[:3]
		j := g[:2].startAttempts(t, longSilence, flags+" --grace 0 --max-restarts 1 --spare-hosts "+g[2].Name, rankZeroFails)
		cutting(t, g[1])
		j.write("fail", "").restartedOnce().endedOn(g[0], g[2]).neverOverlaps(g[1])
		check(t, g[1].Restore())
		g.isLeftBy(j)
	})
}

func TestSilentHostIsReplacedThoughAPeerFailsAfterwards(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:3]
	j := g[:2].startAttempts(t, 3*time.Second, "--grace 1h --max-restarts 1 --spare-hosts "+g[2].Name, rankZeroFails)
	cutting(t, g[1])
	j.await(1, "0 got SIGTERM").write("fail", "").restartedOnce().restartedFor("host 125").endedOn(g[0], g[2]).neverOverlaps(g[1])
	check(t, g[1].Restore())
	g.isLeftBy(j)
}

func TestRestartWaitsForALinkThatReturns(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:3]
	j := g[:2].startAttempts(t, longSilence, "-v --reconnect 1h --grace 0 --max-restarts 1 --spare-hosts "+g[2].Name, rankZeroFails)
	j.outage(g[1], func() { j.write("fail", "") })
	j.restartedOnce().endedOn(g[0], g[1]).neverOverlaps()
	g.isLeftBy(j)
}

func TestHostLostWhileStoppingIsPartOfTheSameRestart(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:5]
	j := g[:3].startAttempts(t, time.Hour, "--fan-out 9 --grace 1h --max-restarts 1 --spare-hosts "+g[3:].names(), awaitFile("end"))
	killingDaemon(t, g[1])
	j.await(1, "2 got SIGTERM")
	killingDaemon(t, g[2])
	j.write("end", "").restartedOnce().endedOn(g[0], g[3], g[4]).neverOverlaps()
	j.reports("also before the restart: host " + g[2].Name)
	g.isLeftBy(j)
}

func TestHostLostWhileClearingIsPartOfTheSameRestart(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:3]
	j := g[:2].startAttempts(t, time.Hour, "-v --max-restarts 1 --spare-hosts "+g[2].Name, "[ $RANK = 1 ] || { probe await fail; exit 3; }")
	// A daemon that is stopped holds the restart up, once its rank has ended.
	j.awaitReport("rank exited").suspend(matching(g[1], isDaemon)...)
	j.write("fail", "").awaitReport("restart 1 of 1")
	killingDaemon(t, g[1])
	j.restartedOnce().endedOn(g[0], g[2]).neverOverlaps()
	g.isLeftBy(j)
}

func TestHostLostWhileLoggingInAgainIsPartOfTheSameRestart(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:2]
	user := newUser(t, cluster.Account{Files: map[string]string{
		".bashrc": `[ ! -e ~/hold ] || { touch ~/held; ` + binDir() + `/probe await ~/go; }`,
	}})
	j := recorded(g.golaunch(t, "--host-timeout 1h --grace 0 --max-restarts 1", attempts(forever)...)).as(user)
	j.start().await(len(g), "0: ")
	check(t, user.WriteFile("hold", ""))
	killingDaemon(t, g[0])
	j.until("a new login", func() bool {
		_, err := os.Stat(user.Home + "/held")
		return err == nil
	})
	second := matching(g[1], isDaemonOrKeeper)
	killingDaemon(t, g[1])
	j.awaitEnd(second...)
	check(t, user.WriteFile("go", ""))
	j.restartedOnce().endedOn(g...).neverOverlaps()
	g.isLeftBy(j)
}

func TestEachTryOfALostHostTakesARestartAndASecond(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:2]
	j := g.startAttempts(t, time.Hour, "--grace 0 --max-restarts 3", forever)
	undo := refuseLogins(t, g[1])
	lost := time.Now()
	killingDaemon(t, g[1])
	j.exits(125).restartedFor("host 125", "host 125", "host 125").explainsNoRestart("used up").blames("host", -1, g[1].Name)
	if took := time.Since(lost); took < 2*time.Second {
		j.fatalf("three tries took only %v", took)
	}
	undo()

	j = g.startAttempts(t, time.Hour, "--grace 0 --max-restarts 1000", forever)
	undo = refuseLogins(t, g[1])
	killingDaemon(t, g[1])
	j.awaitReport("restart 2 of")
	undo()
	j.exits(0).endedOn(g...).neverOverlaps()
	g.isLeftBy(j)
}

func TestReasonForNotRestartingIsGiven(t *testing.T) {
	t.Parallel()
	retrying := func(t *testing.T, command ...string) *job { return golaunch(t, with("--max-restarts 1", command)...) }
	t.Run("restarts used up", func(t *testing.T) { retrying(t, "false").exits(1).explainsNoRestart("used up") })
	t.Run("missing program", func(t *testing.T) { retrying(t, "./absent").exits(127).explainsNoRestart("cannot run the job") })
	t.Run("missing directory", func(t *testing.T) {
		retrying(t, "-wdir", "absent", "true").exits(125).explainsNoRestart("cannot run the job")
	})
	t.Run("program that cannot start", func(t *testing.T) {
		j := retrying(t, "./text").write("text", "no program\n")
		check(t, os.Chmod(j.path("text"), 0o755))
		j.exits(126).explainsNoRestart("cannot be started")
	})
	t.Run("unreachable host", func(t *testing.T) {
		needHosts(t)
		retrying(t, "-H", "nameless", "true").exits(125).explainsNoRestart("spare")
	})
	t.Run("output", func(t *testing.T) {
		retrying(t, "echo").within(`"$@" >/dev/full`).exits(125).explainsNoRestart("output")
	})
	t.Run("unless the user knows", func(t *testing.T) {
		golaunch(t, "false").exits(1).omits(notRestarting)
		retrying(t, "--timeout", "100ms", "sleep", "3600").exits(124).omits(notRestarting)
		retrying(t, script("echo up; "+forever)...).start().await(1, "up").signal(unix.SIGTERM).exits(143).omits(notRestarting)
	})
}
