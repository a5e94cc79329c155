//go:build linux

package test

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/test/internal/proc"
)

func TestSignalIsPassedOnAndEndsTheJob(t *testing.T) {
	for _, sig := range []syscall.Signal{unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGABRT} {
		name := unix.SignalName(sig)
		t.Run(name, func(t *testing.T) {
			everywhere(t, func(t *testing.T, p place) {
				// The ranks exit 0, so the status can only be the user's signal.
				j := p.golaunch(t, 2, "--grace", "1h", "probe", "signals", name).start().await(2, "ready")
				j.signal(sig).exits(128+int(sig)).prints("rank 0 ready", "rank 1 ready", "rank 0 got "+name, "rank 1 got "+name)
			})
		})
	}
}

func TestRanksThatIgnoreTERMAreKilledAfterTheGrace(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		j := p.golaunch(t, 2, "--grace", "1", "probe", "signals").start().await(2, "ready")
		sent := time.Now()
		j.signal(unix.SIGTERM).exits(143)
		if took := time.Since(sent); took < time.Second {
			j.fatalf("the ranks had only %v of their second", took)
		}
	})
}

func TestFailureGivesTheOtherRanksTERM(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		j := p.golaunch(t, 2, with("--grace 1h", except(0, "probe await fail; exit 3", "exec probe signals SIGTERM"))...)
		j.start().await(1, "ready").write("fail", "").exits(3).prints("rank 1 ready", "rank 1 got SIGTERM")
	})
}

func TestSecondCtrlCKillsAtOnce(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		term := p.golaunch(t, 2, "--grace", "1h", "probe", "signals").onTerminal()
		term.start().await(2, " ready\r\n")
		term.press(ctrlC).await(2, "got SIGINT")
		term.press(ctrlC).exits(130)
		if n := strings.Count(term.stdout.String(), "got SIGINT"); n != 2 {
			term.fatalf("two ranks got SIGINT %d times", n)
		}
	})
}

func TestWarningSignalsArePassedOnAndEndNothing(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		j := p.golaunch(t, 4, "probe", "signals", "SIGUSR2").start().await(4, "ready")
		j.signal(unix.SIGUSR1).await(4, "got SIGUSR1")
		j.signal(unix.SIGALRM).await(4, "got SIGALRM")
		j.signal(unix.SIGXCPU).await(4, "got SIGXCPU")
		j.signal(unix.SIGUSR2).await(4, "got SIGUSR2").succeeds()
	})
}

func TestSignalEndsAJobWhoseReaderHasStalled(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		j := p.golaunch(t, 2, "--grace", "0.2", "probe", "flood", "1000000000")
		j.pipe()
		j.start().until("the ranks to block", func() bool { return j.has("stalled.0") && j.has("stalled.1") })
		j.signal(unix.SIGTERM).exits(143)
	})
}

func TestRanksStartWithDefaultSignals(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		j := p.golaunch(t, 1, "grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status")
		j.succeeds().prints("SigBlk:\t0000000000000000", "SigIgn:\t0000000000000000")
	})
}

func TestRanksDoNotInheritTheDaemonsTimerSlack(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		usual, err := os.ReadFile("/proc/self/timerslack_ns")
		check(t, err)
		p.golaunch(t, 1, "cat", "/proc/self/timerslack_ns").succeeds().prints(strings.TrimSpace(string(usual)))
	})
}

func TestJobUnderNohupIgnoresHangup(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		j := p.golaunch(t, 2, "probe", "signals", "SIGUSR1").within(`exec nohup "$@"`).start().await(2, "ready")
		j.signal(unix.SIGHUP).signal(unix.SIGUSR1).succeeds()
		j.prints("rank 0 ready", "rank 1 ready", "rank 0 got SIGUSR1", "rank 1 got SIGUSR1")
	})
}

// It is not parallel, so that the limit measures golaunch and not the suite.
func TestNoRankSurvivesTheHeadByThreeSeconds(t *testing.T) {
	for name, p := range map[string]place{"local": {}, "ssh": {remote: true}} {
		t.Run(name, func(t *testing.T) {
			if p.remote {
				needHosts(t)
			}
			j := p.golaunch(t, 4, with("--grace 1h --host-timeout 1h", script("trap '' HUP TERM; sleep 3600 & exec probe signals"))...)
			parents := j.start().await(4, "ready").daemonsAndKeepers()
			if len(parents) == 0 || p.remote && len(parents) < 4 {
				j.fatalf("found only %v above the ranks", parents)
			}
			killed := time.Now()
			j.signal(unix.SIGKILL).exits(137)
			if took := time.Since(killed); took > 3*time.Second {
				t.Errorf("ranks lived on for %v", took)
			}
			j.eventually("daemons and keepers to end", func() bool { return !slices.ContainsFunc(parents, proc.Process.Alive) })
		})
	}
}

func TestDeathByASignalThatWasPassedOnSaysSo(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		j := p.golaunch(t, 1, script("echo ready; exec sleep 3600")...).start().await(1, "ready")
		j.signal(unix.SIGALRM).exits(142).reports("SIGALRM, which was sent to golaunch and passed on")
	})
}

func TestCONTResumesRanksThatHaveStoppedThemselves(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		j := p.golaunch(t, 2, script("echo ready; kill -STOP $$; echo resumed")...).start().await(2, "ready")
		j.until("the ranks to stop", func() bool {
			return !slices.ContainsFunc(j.ranks(), func(p proc.Process) bool { return !p.Stopped() })
		})
		j.signal(unix.SIGCONT).succeeds().prints("ready", "ready", "resumed", "resumed")
	})
}

func TestHeadsOwnLimitOfCPUTimeEndsNoRank(t *testing.T) {
	testenv.Long(t, "a second of CPU time")
	j := place{}.golaunch(t, 1, with("--tag-output", script("ulimit -St $(ulimit -Ht); exec yes"))...).within(`ulimit -St 1; exec "$@" >/dev/null`)
	j.start().awaitReport("golaunch itself has reached its soft limit of CPU time")
	j.signal(unix.SIGUSR1).exits(128 + int(unix.SIGUSR1))
}

func TestProgramKeepsItsGraceWhenItsWrapperLeaves(t *testing.T) {
	testenv.Long(t, "more time than leftover children get")
	t.Parallel()
	const saves = `trap 'sleep 2; echo saved; exit' INT TERM; echo ready; while :; do sleep 0.1 & wait; done`
	for wrapper, sig := range map[string]syscall.Signal{
		`trap 'exit 1' TERM; sh save.sh & wait`:                              unix.SIGTERM,
		`sleep 3600 & env --default-signal=INT sh save.sh & exec sleep 3600`: unix.SIGINT, // which the first ignores
	} {
		t.Run(unix.SignalName(sig), func(t *testing.T) {
			t.Parallel()
			j := golaunch(t, with("-np 1 --grace 1h", script(wrapper))...).write("save.sh", saves).start().await(1, "ready")
			j.signal(sig).exits(128+int(sig)).prints("ready", "saved")
		})
	}
}

func TestChildThatSavesDoesNotHideItsRanksException(t *testing.T) {
	t.Parallel()
	rank := `sh -c 'trap "touch told; while kill -0 $PPID; do sleep 0.05; done 2>/dev/null; . ./last; exit" TERM; touch ready; while :; do sleep 0.1; done' &
		trap '' TERM; probe await told; ` + throws("its own")
	for _, last := range []string{"seq 50 >&2", throws("Broken pipe")} {
		golaunch(t, with("-np 2 --grace 1h", except(0, "probe await ready; exit 3", rank))...).write("last", last).
			exits(3).reports("rank 1 also failed: std::runtime_error: its own")
	}
}

func TestProgramThatFailsToSaveIsReportedThoughItsWrapperHasLeft(t *testing.T) {
	t.Parallel()
	saves := `save() { while kill -0 $PPID; do sleep 0.05; done 2>/dev/null; ` + throws("disk full") + `; }
		trap save TERM; touch ready; while :; do sleep 0.1; done`
	golaunch(t, with("-np 2 --grace 1h", except(0, "probe await ready; exit 3", "("+throws("old, and handled")+"); trap 'exit 1' TERM; sh save.sh & wait"))...).
		write("save.sh", saves).exits(3).reports("rank 1 also failed: std::runtime_error: disk full")
}

func TestRanksThatOutlastTheGracePeriodAreNamed(t *testing.T) {
	t.Parallel()
	golaunch(t, with("-np 2 --grace 0.1", except(0, "probe await ready; exit 3", "trap '' TERM; touch ready; "+forever))...).
		exits(3).reports("killed rank 1, which still ran 100ms after SIGTERM; raise --grace")
}

func TestKilledRankIsNamedThoughAnotherHostIsSilent(t *testing.T) {
	t.Parallel()
	host := newHost(t)
	j := golaunch(t, with("--grace 0.1 -H localhost,"+host.Name, script("trap '' TERM; echo up; "+forever))...).start().await(2, "up")
	daemons := matching(host, isDaemon)
	j.suspend(daemons...)
	j.signal(unix.SIGTERM).awaitReport("killed rank 0, which")
	signalAll(unix.SIGKILL, daemons...)
	j.exits(143)
}

func TestRankOnASilentHostIsNotSaidToHaveBeenKilled(t *testing.T) {
	t.Parallel()
	host := newHost(t)
	j := golaunch(t, with("-v --grace 0.1 -H localhost,"+host.Name, except(0, "probe await fail; exit 3", "echo up; "+forever))...).start().await(1, "up")
	daemons := matching(host, isDaemon)
	j.suspend(daemons...)
	j.write("fail", "").awaitReport("SIGKILL")
	signalAll(unix.SIGKILL, daemons...)
	j.exits(3).omits("raise --grace")
}

// withStalledLogin prepares a command whose logins never answer.
func withStalledLogin(t *testing.T, args ...string) *job {
	t.Helper()
	return golaunch(t, append([]string{"--remote-shell", "sh ./slow"}, args...)...).write("slow", "touch dialed; while read line; do :; done")
}

// awaitLogin waits until such a login has begun.
func (j *job) awaitLogin() {
	j.t.Helper()
	j.until("the login", func() bool { return j.has("dialed") })
}

func TestSuspensionDoesNotTimeOutTheReadingOfTheSSHConfig(t *testing.T) {
	testenv.Long(t, "more than a host's timeout")
	needHosts(t)
	t.Parallel()
	j := golaunch(t, "--host-timeout", "4s", "-H", "node1", "true").withStandIn("ssh", `touch asked; probe await answer; /usr/bin/ssh "$@" && touch answered`)
	j.start().until("ssh", func() bool { return j.has("asked") })
	j.signal(unix.SIGTSTP).until("the head to stop", proc.Process(j.Process.Pid).Stopped)
	j.write("answer", "").until("its answer", func() bool { return j.has("answered") })
	time.Sleep(5 * time.Second)
	j.signal(unix.SIGCONT).succeeds()
}

func TestSignalBeforeTheRanksIsNotLostInSilence(t *testing.T) {
	t.Parallel()
	j := withStalledLogin(t, "-H", "someone@localhost", "true")
	j.start().awaitLogin()
	j.signal(unix.SIGUSR1).awaitReport("SIGUSR1 has been lost")
	j.signal(unix.SIGALRM).awaitReport("SIGALRM has been lost")
	j.signal(unix.SIGTERM).exits(143)
}
