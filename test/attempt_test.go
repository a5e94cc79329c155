//go:build linux

package test

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/test/internal/cluster"
	"github.com/golaunch/golaunch/test/internal/proc"
)

// takeLock is the start of a script. With it, [job.neverOverlaps] can tell
// whether anything of another attempt was alive when the rank started.
const takeLock = `exec 9>lock.$GOLAUNCH_RESTART.$RANK.$(uname -n); probe lock; `

// attempts returns the command for ranks that run the script first in the
// first attempt, and succeed together in any other. Each prints
// "ATTEMPT: RANK on HOST", and from then on outlives SIGTERM and SIGUSR1.
func attempts(first string) []string {
	return script(takeLock + `trap '' USR1; trap 'echo "$RANK got SIGTERM"' TERM
		echo "$GOLAUNCH_RESTART: $RANK on $(uname -n)"
		[ $GOLAUNCH_RESTART = 0 ] || exec probe pmi init exchange finalize
		` + first)
}

// awaitFile is a script that waits for a file, whatever happens to its children.
func awaitFile(name string) string { return "until probe await " + name + "; do :; done 2>/dev/null" }

// startAttempts starts a [recorded] job of [attempts], and waits for its ranks.
// Its --host-timeout is silence, or longer on a slow machine.
func (g hostGroup) startAttempts(t *testing.T, silence time.Duration, flags, first string) *job {
	t.Helper()
	return startWithLimit(t, silence, func(limit time.Duration) (*job, bool) {
		j := recorded(g.golaunch(t, fmt.Sprint("--host-timeout ", limit, " ", flags), attempts(first)...))
		return j, j.start().reaches(len(g), "0: ")
	})
}

// endedOn checks that the last attempt of a job of [attempts] ran one rank on each host, in order.
func (j *job) endedOn(hosts ...*cluster.Host) *job {
	j.t.Helper()
	last := len(j.report().Attempts)
	for rank, host := range hosts {
		if want := fmt.Sprintf("%d: %d on %s", last, rank, host.Name); !slices.Contains(j.stdout.lines(), want) {
			j.fatalf("stdout lacks %q", want)
		}
	}
	return j
}

// restartedOnce checks that the job succeeded in its second attempt.
func (j *job) restartedOnce() *job {
	j.t.Helper()
	if n := len(j.exits(0).report().Attempts); n != 1 {
		j.fatalf("the job restarted %d times, want 1", n)
	}
	return j.omits(notRestarting)
}

const (
	notRestarting = "golaunch: not restarting"
	mayStillRun   = "may still be running"
)

// explainsNoRestart checks that a warning before the report says why there was no restart.
func (j *job) explainsNoRestart(reason string) *job {
	j.t.Helper()
	if !strings.HasPrefix(j.line(notRestarting, reason), notRestarting) || strings.HasPrefix(j.textReport(), notRestarting) {
		j.fatalf("want a line before the report that starts with %q and holds %q", notRestarting, reason)
	}
	return j
}

// warnedOf returns those of the hosts on which golaunch has said that ranks may run on.
func (j *job) warnedOf(g hostGroup) hostGroup {
	return slices.DeleteFunc(slices.Clone(g), func(host *cluster.Host) bool {
		return !regexp.MustCompile(mayStillRun + ` on .*\b(` + host.Name + `|and \d+ more)\b`).MatchString(j.stderr.String())
	})
}

// neverOverlaps checks that no rank that ran [takeLock] found another attempt
// alive. Only on an unreachable host may one live on while other hosts start.
func (j *job) neverOverlaps(unreachable ...*cluster.Host) *job {
	j.t.Helper()
	if !j.has("overlaps") {
		return j
	}
	text, err := os.ReadFile(j.path("overlaps"))
	check(j.t, err)
	for line := range strings.Lines(string(text)) {
		here, lock, _ := strings.Cut(strings.TrimSpace(line), " ")
		there := lock[strings.LastIndex(lock, ".")+1:]
		if here == there || !slices.ContainsFunc(unreachable, func(h *cluster.Host) bool { return h.Name == there }) {
			j.fatalf("a rank started on %s while another attempt held %s", here, lock)
		}
	}
	return j
}

// matching returns the host's processes that match.
func matching(host *cluster.Host, match func(proc.Process) bool) []proc.Process {
	return slices.DeleteFunc(host.Processes(), func(p proc.Process) bool { return !match(p) })
}

func isDaemonOrKeeper(p proc.Process) bool { return isDaemon(p) || isKeeper(p) }

// suspend stops processes, at most until the test ends.
func (j *job) suspend(processes ...proc.Process) (resume func()) {
	j.t.Helper()
	if len(processes) == 0 {
		j.fatalf("found nothing to suspend")
	}
	for _, p := range processes {
		check(j.t, unix.Kill(int(p), unix.SIGSTOP))
		j.eventually(fmt.Sprint(p, " to stop"), p.Stopped)
	}
	resume = func() { signalAll(unix.SIGCONT, processes...) }
	j.t.Cleanup(resume)
	return resume
}

// killTogether kills processes so that none can act on the death of another.
func (j *job) killTogether(processes ...proc.Process) {
	j.t.Helper()
	j.suspend(processes...)
	// Children first, since the kernel wakes a stopped group whose parent dies.
	depth := func(p proc.Process) (n int) {
		for ; p > 1; p = p.Parent() {
			n++
		}
		return n
	}
	signalAll(unix.SIGKILL, slices.SortedFunc(slices.Values(processes), func(a, b proc.Process) int { return depth(b) - depth(a) })...)
	j.awaitEnd(processes...)
}

// signalAll reports whether any of the processes was still there to get sig.
func signalAll(sig unix.Signal, processes ...proc.Process) (sent bool) {
	for _, p := range processes {
		sent = p.Alive() && unix.Kill(int(p), sig) == nil || sent
	}
	return sent
}

func (j *job) awaitEnd(processes ...proc.Process) {
	j.t.Helper()
	j.eventually(fmt.Sprint(processes, " to end"), func() bool { return !slices.ContainsFunc(processes, proc.Process.Alive) })
}

var killingDaemon = signalling(isDaemon, unix.SIGKILL)

// refuseLogins has host refuse new SSH connections, and keep those that it has.
func refuseLogins(t *testing.T, host *cluster.Host) (undo func()) {
	t.Helper()
	return filter(t, host, "tcp dport 22 tcp flags syn reject with tcp reset")
}

// eachCase runs test for each entry of a table, in parallel with other tests.
func eachCase[T any](t *testing.T, cases map[string]T, test func(*testing.T, T)) {
	t.Parallel()
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, c)
		})
	}
}
