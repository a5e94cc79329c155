//go:build linux

package test

import (
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/test/internal/proc"
)

// escape is the start of a script. It leaves descendants that ignore TERM and
// HUP: one forked twice, one in a session of its own, and one that also keeps
// forking. Once all are there, it prints "up".
const escape = `stay='trap "" TERM HUP; touch $0;'
	(sh -c "$stay exec sleep 3600" a$RANK &) >/dev/null 2>&1
	setsid sh -c "$stay exec sleep 3600" b$RANK >/dev/null 2>&1 &
	setsid --fork sh -c "$stay while :; do setsid --fork sleep 1; sleep 0.2; done" c$RANK >/dev/null 2>&1
	probe await a$RANK b$RANK c$RANK; echo up; `

// Waiting for a job checks that none of its processes remain.
func TestEscapedDescendantsEndWithTheJob(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		start := func(t *testing.T) *job {
			return p.golaunch(t, 2, with("--grace 0.1", script(escape+"probe await end"))...).start().await(2, "up")
		}
		t.Run("success", func(t *testing.T) { start(t).write("end", "").succeeds() })
		t.Run("killed rank", func(t *testing.T) {
			j := start(t)
			check(t, unix.Kill(int(j.find(isRankShell)), unix.SIGKILL))
			j.exits(137)
		})
		t.Run("killed head", func(t *testing.T) { start(t).signal(unix.SIGKILL).exits(137) })
		t.Run("killed head and stopped daemon", func(t *testing.T) {
			j := start(t)
			daemon := j.find(isRankShell).Parent()
			check(t, unix.Kill(int(daemon), unix.SIGSTOP))
			j.until("the daemon to stop", daemon.Stopped)
			j.signal(unix.SIGKILL).exits(137)
		})
		t.Run("killed daemon", func(t *testing.T) {
			j := start(t)
			check(t, unix.Kill(int(j.find(isRankShell).Parent()), unix.SIGKILL))
			j.exits(125)
		})
	})
}

// startUnmarked starts a local job whose processes can carry no mark, so that it needs a keeper.
func startUnmarked(t *testing.T) *job {
	j := place{}.golaunch(t, 2, script(escape+"probe await end")...)
	j.Args = append([]string{"prlimit", "--locks=1000", j.Path}, j.Args[1:]...)
	j.Path = testenv.Program(t, "prlimit")
	return j.start().await(2, "up")
}

func TestDescendantsWithoutAMarkEndWithTheirKilledDaemon(t *testing.T) {
	t.Parallel()
	j := startUnmarked(t)
	check(t, unix.Kill(int(j.find(isRankShell).Parent()), unix.SIGKILL))
	j.exits(125)
}

func TestChildThatHasDroppedItsMarkEndsWithItsKilledDaemon(t *testing.T) {
	t.Parallel()
	place{}.golaunch(t, 1, script(`prlimit --locks=9: sh -c 'touch up; exec sleep 3600' & probe await up; kill -9 $PPID; wait`)...).exits(125)
}

func TestLocalDaemonThatDiesWithItsLinkUnreadIsKnownToHaveEnded(t *testing.T) {
	t.Parallel()
	j := place{}.golaunch(t, 1, script(escape+"probe await end")...)
	stdin, err := j.StdinPipe()
	check(t, err)
	daemon := j.start().await(1, "up").find(isRankShell).Parent()
	check(t, unix.Kill(int(daemon), unix.SIGSTOP))
	j.until("the daemon to stop", daemon.Stopped)
	_, err = stdin.Write(make([]byte, 130<<10)) // more than the pipe and one read hold, so some is on the link
	check(t, err)
	check(t, unix.Kill(int(daemon), unix.SIGKILL))
	j.exits(125).omits("may still be running")
}

func TestLocalJobCanDoWithoutItsKeeper(t *testing.T) {
	t.Parallel()
	j := startUnmarked(t)
	keeper := j.find(isKeeper)
	check(t, unix.Kill(int(keeper), unix.SIGKILL))
	j.until("the keeper to die", func() bool { return !keeper.Alive() })
	j.write("end", "").succeeds()
}

// isRankShell tells a rank from the orphans that its daemon has adopted.
func isRankShell(p proc.Process) bool {
	args := p.Args()
	return isRank(p) && len(args) == len(script(""))
}

// find returns one of the job's processes that match.
func (j *job) find(match func(proc.Process) bool) proc.Process {
	j.t.Helper()
	all := j.processes()
	i := slices.IndexFunc(all, match)
	if i < 0 {
		j.fatalf("found no such process")
	}
	return all[i]
}
