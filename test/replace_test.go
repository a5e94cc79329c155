//go:build linux

package test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/test/internal/cluster"
	"github.com/golaunch/golaunch/test/internal/tools"
)

// sayStart prints "rank RANK on HOST, restart N", and waits for a file.
const sayStart = `echo "rank $RANK on $(uname -n), restart $GOLAUNCH_RESTART"; exec probe await end`

func (j *job) starts(rank int, host *cluster.Host, restart int) *job {
	j.t.Helper()
	return j.await(1, fmt.Sprintf("rank %d on %s, restart %d\n", rank, host.Name, restart))
}

func TestJobWhoseReplacementsSucceedHasSucceeded(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		// Each process leaves a line unfinished, a child, and an error file.
		j := recorded(p.golaunch(t, 2, with("--replace-ranks 2 --stdin 1", except(1, `exec 2>/dev/null; printf "in $GOLAUNCH_RESTART: $(cat)"
			[ -e "$GOLAUNCH_ERROR_FILE" ] || kill -0 "$(cat child)" && exit 9
			[ $GOLAUNCH_RESTART = 2 ] && echo && exec touch end
			sleep 3600 & echo $! >child
			echo '{"type": "Tired"}' >"$GOLAUNCH_ERROR_FILE"; exit 3`, "echo waiting; probe await end"))...)).input("hello")
		j.exits(0).prints("in 0: hello", "in 1: ", "in 2: ", "waiting").warns("replacing rank 1, 2 of 2", "Tired")
		if r := j.report(); len(r.Replaced) != 2 || r.Replaced[1].Exception.Type != "Tired" || len(r.Failures) != 0 {
			j.fatalf("got %+v, want two replacements and no failure", r)
		}
	})
}

func TestRestartFollowsWhenReplacementsAreUsedUp(t *testing.T) {
	t.Parallel()
	j := recorded(golaunch(t, with("--replace-ranks 1 --max-restarts 1", script("echo in $GOLAUNCH_RESTART; exit 3"))...))
	j.exits(3).prints("in 0", "in 1", "in 1", "in 2").reports("not replacing rank 0", "used up")
	if r := j.report(); len(r.Replaced) != 2 {
		j.fatalf("got %+v, want the replacements of both attempts", r.Replaced)
	}
}

func TestReplacementGetsNoOtherRanksGPUWhenOneHasFailed(t *testing.T) {
	t.Parallel()
	a, b := twoCPUs(t)
	host := confinedHost(t, a, b)
	fakeGPUs(t, host, a, b)
	j := golaunch(t, with("--gpus-per-rank 1 --replace-ranks 1 -H "+host.Name+":2", script(showGPUs+"; probe await go; [ $GOLAUNCH_RESTART = 1 ]"))...)
	j.start().await(2, "\n")
	check(t, tools.Run(host.Command("rm", "-r", "/proc/driver/nvidia/gpus/0000:01:00.0")))
	j.write("go", "").exits(0).prints("0 0", "1 1", "0 "+gpuName(host, 0), "1 0")
}

func TestReplacementSaysThatItsProgramIsGone(t *testing.T) {
	t.Parallel()
	j := golaunch(t, "--replace-ranks", "1", "./once").write("once", "#!/bin/sh\nrm once; exit 3\n")
	check(t, os.Chmod(j.path("once"), 0o755))
	j.exits(127).reports("once not found").omits("interpreter")
}

func TestRankOfAnMPIWorldIsNotReplaced(t *testing.T) {
	each(t, oneOfEachFamily, func(t *testing.T, lib library) {
		for _, ranks := range []string{"1", "2"} {
			// Before MPI_Init it still can be, and the others wait for it.
			j := golaunch(t, with("--replace-ranks 3 -n "+ranks, script(
				`[ $RANK$GOLAUNCH_RESTART = 00 ] && exit 4; `+lib.program(t, "allreduce")+`; [ $RANK != 0 ] || exit 5`))...).setenv(quietUCX)
			j.exits(5).reports("replacing rank 0, 1 of 3", "not replacing rank 0: it has joined an MPI world", "--max-restarts")
		}
	})
}

func TestRanksOfALostHostAreReplacedElsewhere(t *testing.T) {
	for name, lose := range map[string]injector{"killed": signalling(isDaemon, unix.SIGKILL), "shutting down": signalling(isDaemon, unix.SIGTERM)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := borrowGroup(t)
			flags := fmt.Sprintf("--replace-ranks 2 --max-restarts 1 -H %s,%s:3 --spare-hosts absent.invalid,%s,%s", g[0].Name, g[1].Name, g[2].Name, g[3].Name)
			j := golaunch(t, with(flags, except(2, "echo ended; exit", sayStart))...).start().starts(0, g[0], 0).starts(1, g[1], 0).starts(3, g[1], 0).await(1, "ended")
			j.until("the head to know that rank 2 has ended", func() bool {
				return strings.Contains(golaunch(t, "--status", fmt.Sprint(j.Process.Pid)).exits(0).stdout.String(), "exited")
			})
			lose(t, g[1])
			j.starts(1, g[2], 1).starts(3, g[2], 1).warns("the spare absent.invalid is passed over")
			lose(t, g[2])
			j.starts(1, g[3], 2).starts(3, g[3], 2)
			if n := strings.Count(j.stdout.String(), "ended"); n != 1 {
				j.fatalf("the rank that had ended has run %d times", n)
			}
			j.restart().starts(0, g[0], 1).starts(1, g[3], 1)
			j.write("end", "").exits(0)
			g.isLeftBy(j)
		})
	}
}

func TestRankOfALeavingHostIsStoppedWhetherOrNotItWasToMove(t *testing.T) {
	eachCase(t, map[string]string{"to move": "--replace-ranks 1", "to stay": ""}, func(t *testing.T, flags string) {
		g := borrowGroup(t)[:2]
		j := recorded(g.golaunch(t, flags, script(sayStart)...)).start().await(2, "restart 0")
		terminatingDaemon(t, g[1])
		j.exits(125).leaves("stopped", "stopped").blames("host", -1, g[1].Name)
	})
}

// losingAHostForGood starts a recorded job, and kills rank 1's daemon on a host that takes no more logins.
func losingAHostForGood(t *testing.T, flags string) (*job, *cluster.Host) {
	t.Helper()
	doomed := newHost(t)
	j := recorded(golaunch(t, with(flags+" -H node1,"+doomed.Name, script(sayStart))...)).start().await(2, "restart 0")
	check(t, doomed.StopSSH())
	killingDaemon(t, doomed)
	return j, doomed
}

func TestRankThatAwaitsAHostIsShownAsWaiting(t *testing.T) {
	t.Parallel()
	j, doomed := losingAHostForGood(t, "--replace-ranks 1000")
	j.awaitReport("will be tried again")
	golaunch(t, "--status", j.number()).succeeds().mentions("rank 1 on " + doomed.Name + " waits to be started")
	j.signal(unix.SIGTERM).exits(143)
}

func TestOutputThatIsLostBesideAReplacedRankFailsTheJob(t *testing.T) {
	eachCase(t, map[string]int{"on its host": 0, "on a spare": 1}, func(t *testing.T, to int) {
		g := borrowGroup(t)[:2]
		flags := "--host-timeout 1h --replace-ranks 1 -H " + g[0].Name + ":2" + strings.Repeat(" --spare-hosts "+g[1].Name, to)
		work := except(1, fillsPipe, "touch start.$GOLAUNCH_RESTART; exec probe await end")
		j := watched(recorded(golaunch(t, with(flags, work)...)))
		j.losesOutputOfRank1(g[0])
		j.until("the replacement", func() bool { return j.has("start.1") })
		j.write("end", "").exits(125).says("output of rank 1, which had succeeded, may be missing").leaves("succeeded", "succeeded")
		j.blames("host", -1, g[0].Name)
		g.isLeftBy(j)
	})
}

func TestLossIsReportedThoughTheJobEndsBeforeTheReplacement(t *testing.T) {
	t.Parallel()
	j, doomed := losingAHostForGood(t, "--replace-ranks 1000")
	j.awaitReport("will be tried again").signal(unix.SIGTERM).exits(143)
	if replaced := j.report().Replaced; len(replaced) != 1 || replaced[0].Host != doomed.Name {
		j.fatalf("the report has the replacements %+v", replaced)
	}
}

func TestErrorFileOfAnEarlierProcessIsNotTheNextOnes(t *testing.T) {
	t.Parallel()
	const first = `setsid sh -c 'touch left; probe await next; echo {\"type\":\"OldError\"} >$GOLAUNCH_ERROR_FILE; touch written' & probe await left; exit 3`
	rank := `if [ $GOLAUNCH_RESTART = 0 ]; then ` + first + `; fi; touch next; probe await written; ` + throws("the real cause")
	golaunch(t, with("-np 1 --replace-ranks 1", script(rank))...).exits(1).says("the real cause").omits("OldError")
}

func TestRanksBehindALostRelayAreReplacedOnTheirOwnHosts(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)
	j := g.golaunch(t, "--replace-ranks 1", script(sayStart)...).start().await(len(g), "restart 0")
	signalling(isDaemon, unix.SIGKILL)(t, g[1])
	j.starts(1, g[1], 1).starts(2, g[2], 1).warns("replacing ranks 1-2")
	signalling(isDaemon, unix.SIGKILL)(t, g[2])
	j.exits(125).reports("not replacing rank 2", "used up", "host "+g[2].Name)
	g.isLeftBy(j)
}

func TestLostRelayGetsTheSpareThoughItIsBackFirst(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)
	j := g[:6].golaunch(t, "--replace-ranks 1 --spare-hosts "+g[6].Name, script(sayStart)...).start().await(6, "restart 0")
	signalling(isDaemon, unix.SIGKILL)(t, g[0])
	j.starts(0, g[6], 1).starts(1, g[1], 1).write("end", "").exits(0)
	g.isLeftBy(j)
}

func TestRelayThatIsBackLeavesTheSpareToADeadHostBehindIt(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)
	j := g[:6].golaunch(t, "--replace-ranks 1 --host-timeout 4 --spare-hosts "+g[6].Name+",absent.invalid", script(sayStart)...).start().await(6, "restart 0")
	restore := cutOff(t, g[1])
	defer restore()
	signalling(isDaemon, unix.SIGKILL)(t, g[0])
	j.starts(1, g[6], 1).starts(0, g[0], 1).write("end", "").exits(0)
	restore()
	g.isLeftBy(j)
}

func TestPoolsRelayThatIsBackLeavesTheSpareToADeadHostBehindIt(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)
	p := newPool(t).open("--fan-out 2 --host-timeout 8 -H " + g[:6].names())
	j := p.job(fmt.Sprintf("--replace-ranks 1 -H %s --spare-hosts %s,absent.invalid", g[:6].names(), g[6].Name), script(sayStart)...)
	j.start().await(6, "restart 0")
	restore := cutOff(t, g[1])
	defer restore()
	signalling(isDaemon, unix.SIGKILL)(t, g[0])
	j.starts(1, g[6], 1).starts(0, g[0], 1)
	restore()
	j.write("end", "").exits(0)
	p.command("--pool-stop", "p").exits(0)
}

func TestHostThatIsBackLeavesTheLastGoodSpareToOneThatIsDown(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)
	flags := fmt.Sprintf("-v --replace-ranks 2 --host-timeout 4 -H %s --spare-hosts %s", g[:2].names(), g[2:4].names())
	j := golaunch(t, with(flags, script(sayStart))...).start().await(2, "restart 0")
	restoreSpare, restore := cutOff(t, g[2]), cutOff(t, g[1])
	defer restoreSpare()
	defer restore()
	j.awaitReport("ranks may still be running") // so the dead spare is being tried
	signalling(isDaemon, unix.SIGKILL)(t, g[0])
	j.starts(1, g[3], 1).starts(0, g[0], 1).write("end", "").exits(0)
	restoreSpare()
	restore()
	g.isLeftBy(j)
}

func TestHostsBehindAPoolsLostRelayTakeNoSpare(t *testing.T) {
	for _, flag := range []string{"--replace-ranks", "--max-restarts"} {
		t.Run(flag, func(t *testing.T) {
			t.Parallel()
			g := borrowGroup(t)
			p := newPool(t).open("--fan-out 2 -H " + g[:5].names())
			j := p.job(fmt.Sprintf("%s 1 -H %s --spare-hosts %s", flag, g[:5].names(), g[5:7].names()), script(sayStart)...)
			j.start().await(5, "restart 0")
			signalling(isDaemon, unix.SIGKILL)(t, g[0])
			j.starts(0, g[5], 1).starts(1, g[1], 1).starts(2, g[2], 1).write("end", "").exits(0)
			p.command("--pool-stop", "p").exits(0)
		})
	}
}

func TestPoolsSilentRelayIsBlamedAndNotTheHostBehindIt(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)
	p := newPool(t).open("--fan-out 2 --host-timeout 8 -H " + g[:6].names())
	j := p.job(fmt.Sprintf("--replace-ranks 1 -H %s --spare-hosts %s", g[1:3].names(), g[5].Name), script(sayStart)...)
	j.start().await(2, "restart 0")
	restore := cutOff(t, g[0])
	defer restore()
	j.starts(0, g[1], 1).starts(1, g[2], 1).warns("reached through " + g[0].Name)
	restore()
	j.write("end", "").exits(0)
	p.command("--pool-stop", "p").exits(0)
}

func TestPoolsRelayThatWasToldToEndHoldsUpNoJob(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)
	p := newPool(t).open("--fan-out 2 -H " + g[:6].names())
	j := p.job(fmt.Sprintf("--max-restarts 1 -H %s --spare-hosts %s", g[1].Name+","+g[4].Name, g[0].Name+","+g[5].Name), script(sayStart)...)
	j.start().await(2, "restart 0")
	signalling(isDaemon, unix.SIGTERM)(t, g[0])
	waiting := p.job("-v -H "+g[0].Name, "true").start().awaitReport("waiting for free slots")
	signalling(isDaemon, unix.SIGKILL)(t, g[4])
	j.starts(1, g[5], 1).warns("the spare "+g[0].Name+" is passed over", "jobs run on the hosts behind it")
	j.write("end", "").exits(0)
	waiting.exits(0)
	p.job("-H "+g[:3].names(), "true").exits(0)
	p.command("--pool-stop", "p").exits(0)
}

func TestGracePeriodOfOneHostHoldsUpNoOthersReplacement(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)
	flags := fmt.Sprintf("--replace-ranks 1 --grace 600 -H %s --spare-hosts %s", g[:2].names(), g[2:4].names())
	j := golaunch(t, with(flags, except(1, `trap "echo saving" TERM; echo ready; until [ -e end ]; do sleep .05; done; exit`, sayStart))...)
	j.start().starts(0, g[0], 0).await(1, "ready")
	signalling(isDaemon, unix.SIGTERM)(t, g[1])
	j.await(1, "saving")
	signalling(isDaemon, unix.SIGKILL)(t, g[0])
	j.starts(0, g[2], 1).write("end", "").exits(0)
	g.isLeftBy(j)
}

func TestHostBehindAPoolsLostRelayLeavesItTheSpare(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:4]
	p := newPool(t).open("--fan-out 2 --host-timeout 8 -H " + g.names())
	j := p.job(fmt.Sprintf("--replace-ranks 1 -H %s --spare-hosts %s", g[:2].names(), g[2].Name), script(sayStart)...)
	j.start().await(2, "restart 0")
	restore := cutOff(t, g[0])
	defer restore()
	j.starts(1, g[1], 1).starts(0, g[2], 1)
	restore()
	j.write("end", "").exits(0)
	p.command("--pool-stop", "p").exits(0)
}

func TestRankWithNoReplacementLeftCostsItsNeighboursNothing(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)
	j := watched(golaunch(t, with("--keep-going --replace-ranks 1 -H "+g[0].Name+":2", script(`[ $RANK$GOLAUNCH_RESTART = 00 ] && exit 3; `+sayStart))...))
	j.start().starts(0, g[0], 1).starts(1, g[0], 0)
	signalling(isDaemon, unix.SIGKILL)(t, g[0])
	j.starts(1, g[0], 1).shows("the lost rank as ended", func(s snapshot) bool { return s.count("exited") == 1 })
	j.write("end", "").exits(125).reports("not replacing rank 0", "replacing rank 1")
}

func TestHostThatStaysDownCostsItsRanksTheirReplacements(t *testing.T) {
	t.Parallel()
	j, _ := losingAHostForGood(t, "--replace-ranks 2")
	j.exits(125).reports("will be tried again", "--spare-hosts", "lost with rank 1")
}

func TestReplacedSegfaultIsNotHiddenByAnOldException(t *testing.T) {
	t.Parallel()
	for _, end := range []string{"kill -SEGV $$", "exit 139"} {
		rank := `[ $GOLAUNCH_RESTART = 1 ] && exit; ulimit -c 0; (` + throws("handled") + `); ` + end
		golaunch(t, with("-np 1 --replace-ranks 1", script(rank))...).exits(0).warns("handled (it then died of SIGSEGV)")
	}
}

func TestUnusedSpareIsExplainedWhenAHostIsDownAtLaunch(t *testing.T) {
	t.Parallel()
	needHosts(t)
	golaunch(t, "--replace-ranks", "1", "--spare-hosts", "node1", "--remote-shell", "false", "-H", "node2", "true").exits(125).warns("spare", "--max-restarts")
	golaunch(t, "--replace-ranks", "1", "--spare-hosts", "node1", "-H", "node2", "./typo").exits(127).omits("spare")
}

func TestRankThatEndsBadlyForItsRestartIsNamed(t *testing.T) {
	t.Parallel()
	for warning, test := range map[string]struct{ grace, trap string }{
		"killed rank 0, which still ran": {"0.1", "trap '' TERM"},
		"killed rank 0, which still":     {"0.1", "(trap '' TERM; echo up; " + forever + "); exit"},
		"SIGSEGV":                        {"1h", "ulimit -c 0; trap 'kill -SEGV $$' TERM"},
		"std::runtime_error: disk full":  {"1h", "save() { " + throws("disk full") + "; }; trap save TERM"},
	} {
		rank := `[ $GOLAUNCH_RESTART = 1 ] && exit; ` + test.trap + "; echo up; while :; do sleep 0.1; done"
		j := watched(golaunch(t, with("-np 1 --grace "+test.grace, script(rank))...)).start().await(1, "up")
		golaunch(t, "--restart", j.number(), "--rank", "0").setenv("GOLAUNCH_STATUS_DIR=" + j.path("status")).succeeds()
		j.exits(0).warns(warning)
	}
}

func TestSuspensionTakesNothingFromTheGracePeriodOfOneRank(t *testing.T) {
	t.Parallel()
	testenv.Long(t, "a grace period")
	const rank = `[ $GOLAUNCH_RESTART = 1 ] && exit; trap 'echo saving; probe await go; echo saved; exit' TERM; echo up; while :; do sleep 0.1; done`
	j := watched(golaunch(t, with("-np 1 --grace 3s", script(rank))...)).start().await(1, "up")
	golaunch(t, "--restart", j.number(), "--rank", "0").setenv("GOLAUNCH_STATUS_DIR=" + j.path("status")).succeeds()
	j.await(1, "saving").signal(unix.SIGTSTP)
	time.Sleep(4 * time.Second)
	j.write("go", "").signal(unix.SIGCONT).exits(0).prints("up", "saving", "saved")
}

func TestOneRankIsRestartedOnRequest(t *testing.T) {
	t.Parallel()
	j := golaunch(t, with("-n 2", script(`echo "$RANK in $GOLAUNCH_RESTART"; exec probe await end`))...).start().await(2, "in 0")
	number := fmt.Sprint(j.Process.Pid)
	golaunch(t, "--restart", number, "--rank", "2").exits(125).warns("only ranks 0 to 1")
	golaunch(t, "--restart", number, "--rank", "1").succeeds()
	j.await(1, "1 in 1").write("end", "").exits(0).prints("0 in 0", "1 in 0", "1 in 1")
}

func TestRankOfAHostThatShutsDownGetsOneSIGTERMThoughTheJobThenEnds(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:3]
	const saves = `trap 'trap - TERM; echo saving; probe await saved; echo saved; exit' TERM; echo up; while :; do sleep 0.05; done`
	const tells = `trap 'echo stopped; exit' TERM; echo up; while [ $RANK = 2 -o ! -e fail ]; do sleep 0.05; done; exit 3`
	j := watched(g.golaunch(t, "--fan-out 9 --grace 1h --replace-ranks 1", except(1, saves, tells)...)).start().await(3, "up")
	terminatingDaemon(t, g[1])
	j.await(1, "saving").write("fail", "").await(1, "stopped")
	j.shows("the host to have heard of the stop", func(snapshot) bool { return true })
	j.write("saved", "").await(1, "saved").wait()
}
