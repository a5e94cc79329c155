//go:build linux

package test

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// restartedFor checks the report's attempts, each as its kind and exit code.
func (j *job) restartedFor(want ...string) *job {
	j.t.Helper()
	text, err := os.ReadFile(j.path("report.json"))
	check(j.t, err)
	var report struct {
		Attempts []struct {
			Kind     string
			ExitCode int `json:"exit_code"`
		}
	}
	check(j.t, json.Unmarshal(text, &report))
	var got []string
	for _, a := range report.Attempts {
		got = append(got, fmt.Sprint(a.Kind, " ", a.ExitCode))
	}
	if !slices.Equal(got, want) {
		j.fatalf("the report's attempts are %q, want %q", got, want)
	}
	return j
}

func TestRanksStartAgainOnTheSameDaemonsWithFreshPMIState(t *testing.T) {
	test := func(t *testing.T, prepare func(flags string, command ...string) *job, ranks int) {
		work := script(`echo $PPID >>daemon.$GOLAUNCH_RANK
			probe pmi init 'ask=cmd=get key=-k/0' 'ask=cmd=lookup_name service=s' barrier | grep rc=0
			probe pmi init exchange 'ask=cmd=publish_name service=s port=p' barrier >/dev/null || exit
			echo attempt $GOLAUNCH_RESTART
			probe pmi barrier
			case $GOLAUNCH_RESTART/$GOLAUNCH_RANK in
			2/*) exec probe pmi finalize;;
			*/1) exit $((3 + GOLAUNCH_RESTART));;
			*) exec probe pmi barrier;;
			esac`)
		var want []string
		for range ranks {
			want = append(want, "attempt 0", "attempt 1", "attempt 2")
		}
		j := recorded(prepare("--max-restarts 5", work...)).exits(0).prints(want...)
		j.reports("restart 1 of 5", "restart 2 of 5").restartedFor("exit 3", "exit 4")
		for rank := range ranks {
			pids, err := os.ReadFile(j.path(fmt.Sprint("daemon.", rank)))
			check(t, err)
			if len(slices.Compact(strings.Fields(string(pids)))) != 1 {
				j.fatalf("rank %d had the daemons %q", rank, pids)
			}
		}
	}
	everywhere(t, func(t *testing.T, p place) {
		test(t, func(flags string, command ...string) *job { return p.golaunch(t, 4, with(flags, command)...) }, 4)
	})
	t.Run("tree", func(t *testing.T) {
		g := commonGroup(t)
		test(t, func(flags string, command ...string) *job { return g.golaunch(t, flags, command...) }, len(g))
	})
}

func TestLastAttemptDecidesTheStatus(t *testing.T) {
	t.Parallel()
	j := recorded(golaunch(t, with("-np 1 --max-restarts 2", script("exit $((3 + GOLAUNCH_RESTART))"))...))
	j.exits(5).restartedFor("exit 3", "exit 4").blames("exit", 0, "")
}

func TestRestartEndsWhatTheLastAttemptLeft(t *testing.T) {
	t.Parallel()
	golaunch(t, with("-np 1 --max-restarts 1", script(`[ $GOLAUNCH_RESTART = 0 ] || { [ ! -e /proc/$(cat pid) ]; exit; }
		setsid sleep 3600 >/dev/null 2>&1 & echo $! >pid; exit 3`))...).exits(0)
}

func TestCheckpointedMPIJobGivesTheSameResultAfterARestart(t *testing.T) {
	each(t, oneOfEachFamily, func(t *testing.T, lib library) {
		hosts, program := borrowGroup(t), lib.program(t, "steps")
		g, spare := hosts[:3], hosts[3]
		result := g.golaunch(t, "", program, "8").exits(0).stdout.lines()[1]
		start := func(flags string) *job {
			j := recorded(g.golaunch(t, "--max-restarts 1 "+flags, program, "8", "4", "never"))
			return j.setenv(quietUCX, "UCX_LOG_FILE=stderr").start().await(len(g), "waits")
		}
		want := append(g.each("rank %d waits"), "began at step 4", result)

		j := start("")
		check(t, unix.Kill(int(j.ranksOn(g[1])[0]), unix.SIGKILL))
		j.exits(0).prints(want...).restartedFor("signal 137")
		hosts.isLeftBy(j)

		j = start("--spare-hosts " + spare.Name)
		signalling(isDaemon, unix.SIGKILL)(t, g[1])
		j.exits(0).prints(want...).reports(spare.Name + " takes the place of " + g[1].Name)
		hosts.isLeftBy(j)
	})
}

// The rank holds a lock for as long as it lives, which the next attempt needs.
const exclusive = `exec 9>lock.$GOLAUNCH_RANK; flock 9; echo "$GOLAUNCH_RESTART: $GOLAUNCH_RANK on $(uname -n)"
	[ $GOLAUNCH_RESTART = 0 ] || exec probe pmi init exchange finalize; ` + forever

func TestSpareReplacesALostInnerHostAndNoneBehindIt(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)
	for _, flags := range []string{"", "--reconnect 1h"} {
		j := g.golaunch(t, flags+" --max-restarts 1 --spare-hosts node1,node2", script(exclusive)...).start().await(len(g), "0: ")
		signalling(isDaemon, unix.SIGKILL)(t, g[0])
		var want []string
		for rank, host := range g {
			want = append(want, fmt.Sprintf("0: %d on %s", rank, host.Name), fmt.Sprintf("1: %d on %s", rank, host.Name))
		}
		want[1] = "1: 0 on node1"
		j.exits(0).prints(want...)
		g.isLeftBy(j)
	}
}

func TestLostHostIsTriedAgainWhenThereIsNoSpare(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:2]
	j := recorded(g.golaunch(t, "--max-restarts 1", script(exclusive)...)).start().await(len(g), "0: ")
	signalling(isDaemon, unix.SIGKILL)(t, g[1])
	j.exits(0).await(1, "1: 1 on "+g[1].Name).restartedFor("host 125")
	g.isLeftBy(j)
}

func TestSpareForAnUnreachableHostStillGetsStdin(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:2]
	filter(t, g[0], "tcp dport 22 reject with tcp reset")
	j := g.golaunch(t, "--max-restarts 1 --spare-hosts node1", except(0, "uname -n; cat", "true")...)
	j.input("unread so far\n").exits(0).prints("node1", "unread so far")
	g.isLeftBy(j)
}

func TestFinalFailuresAreNotRetried(t *testing.T) {
	t.Parallel()
	retrying := func(command ...string) *job {
		return recorded(golaunch(t, with("--max-restarts 3 -np 2", command)...))
	}
	retrying("./absent").exits(127).restartedFor()
	retrying("--stdin", "5", "true").exits(125).restartedFor()
	retrying("--timeout", "100ms", "sleep", "3600").exits(124).restartedFor()
	retrying("echo").within(`"$@" >/dev/full`).exits(125).restartedFor()
	retrying(script("echo up; "+forever)...).start().await(2, "up").signal(unix.SIGINT).exits(130).restartedFor()
	j := retrying("./text").write("text", "no program\n")
	check(t, os.Chmod(j.path("text"), 0o755))
	j.exits(126).restartedFor()
}

func TestCtrlCDuringARestartEndsTheJob(t *testing.T) {
	t.Parallel()
	needHosts(t)
	// A daemon that is stopped holds the restart up, once its rank has ended.
	work := except(0, "probe await go; exit 3", "echo up; exec probe await end")
	j := recorded(golaunch(t, with("-v -H node1,node2 --max-restarts 3", work)...)).start().await(1, "up")
	daemon := j.ranksOn(needHosts(t)[1])[0].Parent()
	said := func(text string) {
		j.until(text, func() bool { return strings.Contains(j.stderr.String(), text) })
	}
	j.write("end", "")
	said("rank exited")
	check(t, unix.Kill(int(daemon), unix.SIGSTOP))
	t.Cleanup(func() { unix.Kill(int(daemon), unix.SIGCONT) })
	j.eventually("the daemon to stop", daemon.Stopped)
	j.write("go", "")
	said("restart 1 of 3")
	j.signal(unix.SIGINT)
	said("the restart is abandoned")
	check(t, unix.Kill(int(daemon), unix.SIGCONT))
	j.exits(130).prints("up").restartedFor("exit 3").blames("stop", -1, "")
}

func TestRestartedRankDoesNotContinueItsUnfinishedLine(t *testing.T) {
	for name, end := range map[string]string{"it fails": "exit 1", "its daemon is killed": "kill -9 $PPID; " + forever} {
		for flags, label := range map[string]string{"": "", "-l": "[0] "} {
			t.Run(name+" "+flags, func(t *testing.T) {
				t.Parallel()
				j := golaunch(t, with(flags+" --max-restarts 1 --output-filename logs", script(
					`[ $GOLAUNCH_RESTART = 0 ] || exec echo whole; printf half; until [ -e seen ]; do sleep 0.05; done; `+end))...)
				j.start().await(1, "half").write("seen", "").exits(0).prints(label+"half", label+"whole")
				j.wrote("logs/1/rank.0/stdout", label+"half\n"+label+"whole\n")
			})
		}
	}
}

func TestRestartedRankDoesNotContinueTheLineOfItsOtherStream(t *testing.T) {
	for name, end := range map[string]string{"it fails": "exit 1", "its daemon is killed": "kill -9 $PPID; " + forever} {
		for _, flag := range []string{"--merge-stderr-to-stdout", "--errfile-pattern out.%r"} {
			t.Run(name+" "+strings.Fields(flag)[0], func(t *testing.T) {
				t.Parallel()
				golaunch(t, with(flag+" --max-restarts 1 --outfile-pattern out.%r", script(
					`written() { until grep -qs $1 out.0; do sleep 0.05; done; }
					[ $GOLAUNCH_RESTART = 0 ] || { echo whole; written whole; exec echo last >&2; }
					printf half >&2; written half; `+end))...).exits(0).wrote("out.0", "half\nwhole\nlast\n")
			})
		}
	}
}

func TestRankOnASpareDoesNotContinueItsUnfinishedLine(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)
	last := len(g) - 1
	for _, flags := range []string{"", "--reconnect 1h"} {
		for _, lost := range []int{0, last} { // a relay, and a host behind others
			j := g.golaunch(t, flags+" --max-restarts 1 --spare-hosts node1 --output-filename logs", except(last,
				`[ $GOLAUNCH_RESTART = 0 ] || exec echo whole; printf half; `+forever,
				`[ $GOLAUNCH_RESTART = 0 ] || exit 0; `+forever)...).start().await(1, "half")
			killingDaemon(t, g[lost])
			j.exits(0).prints("half", "whole").wrote(fmt.Sprintf("logs/1/rank.%d/stdout", last), "half\nwhole\n")
			g.isLeftBy(j)
		}
	}
}
