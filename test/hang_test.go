//go:build linux

package test

import (
	"encoding/json"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/test/internal/tools"
)

type snapshot struct {
	Groups []struct {
		Activity, Command          string
		Initialized, Waiting, Late bool
		Ranks                      []struct {
			Rank  int
			Host  string
			Stack *int
		}
	}
	Stacks      []struct{ Frames, Error string }
	SilentHosts []string `json:"silent_hosts"`
}

// count returns how many ranks have a trait: an activity, a command,
// "initialized" or "waiting".
func (s snapshot) count(trait string) (n int) {
	for _, g := range s.Groups {
		if g.Activity == trait || g.Command == trait || trait == "initialized" && g.Initialized || trait == "waiting" && g.Waiting {
			n += len(g.Ranks)
		}
	}
	return n
}

// watched gives the job a status folder that no other test's jobs are in.
func watched(j *job) *job { return j.setenv("GOLAUNCH_STATUS_DIR=" + j.path("status")) }

func (j *job) number() string { return strconv.Itoa(j.Process.Pid) }

// status prepares golaunch --status for the folder of a [watched] job.
func (j *job) status(args ...string) *job {
	j.t.Helper()
	return golaunch(j.t, append([]string{"--status"}, args...)...).setenv("GOLAUNCH_STATUS_DIR="+j.path("status"), "XDG_STATE_HOME="+j.path("state"))
}

// shows waits until a [watched] job's live view satisfies done, and returns it.
func (j *job) shows(what string, done func(snapshot) bool, flags ...string) snapshot {
	j.t.Helper()
	j.until("the status socket", func() bool { return j.has("status/" + j.number()) })
	var view struct{ Snapshot snapshot }
	defer func() {
		if j.t.Failed() {
			j.t.Logf("the last view was %+v", view.Snapshot)
		}
	}()
	j.until(what, func() bool {
		view.Snapshot = snapshot{}
		s := j.status(append([]string{j.number(), "--json"}, flags...)...)
		return s.wait() == 0 && json.Unmarshal([]byte(s.stdout.String()), &view) == nil && done(view.Snapshot)
	})
	return view.Snapshot
}

// stalling starts a job that runs a script, and stalls only once stall is called.
// Until then its output is left unread, which does not count as silence.
func stalling(t *testing.T, flags, text string) (j *job, stall func()) {
	t.Helper()
	work := script("[ $RANK/${GOLAUNCH_RESTART:-0} = 0/0 ] && seq 20000; " + text)
	var out io.Reader
	j = startWithLimit(t, 2*time.Second, func(limit time.Duration) (*job, bool) {
		j := watched(recorded(golaunch(t, with("--stall-timeout "+limit.String()+" --grace 0 "+flags, work)...)))
		out = j.smallSocket()
		j.start()
		_, err := out.Read(make([]byte, 1))
		return j, err == nil
	})
	return j, func() { go func() { _, _ = io.Copy(io.Discard, out) }() } // ends with the job
}

// smallSocket is like [job.pipe], but holds only a few KiB. golaunch may widen
// a pipe until all that a rank can write without blocking fits in it.
func (j *job) smallSocket() io.Reader {
	j.t.Helper()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	check(j.t, err)
	check(j.t, unix.SetNonblock(pair[0], true))
	check(j.t, unix.SetsockoptInt(pair[1], unix.SOL_SOCKET, unix.SO_SNDBUF, 16<<10))
	r := os.NewFile(uintptr(pair[0]), "stdout")
	j.t.Cleanup(func() { r.Close() })
	check(j.t, r.SetReadDeadline(time.Now().Add(2**patience)))
	j.Stdout = os.NewFile(uintptr(pair[1]), "stdout")
	return r
}

// hang returns the snapshot in the report of a [recorded] job that timed out.
func (j *job) hang() snapshot {
	j.t.Helper()
	data, err := os.ReadFile(j.exits(124).path("report.json"))
	check(j.t, err)
	var r struct{ Cause struct{ Hang snapshot } }
	check(j.t, json.Unmarshal(data, &r))
	if len(r.Cause.Hang.Groups) == 0 {
		j.fatalf("the report does not explain the hang: %s", data)
	}
	return r.Cause.Hang
}

// leadsWith checks the line under the report's heading.
func (j *job) leadsWith(start string) *job {
	j.t.Helper()
	if _, rest, _ := strings.Cut(j.textReport(), "\n"); !strings.HasPrefix(rest, "  "+start) {
		j.fatalf("want the report to go on with %q", start)
	}
	return j.says()
}

const tree = "--fan-out 2 -H node[1-4]:4"

func TestHangReportNamesTheOddRankFirst(t *testing.T) {
	each(t, oneOfEachFamily, func(t *testing.T, lib library) {
		needHosts(t)
		for _, test := range []struct {
			how, line string
			ready     func(snapshot) bool
		}{
			{"asleep", "rank 11 on node3 has not reached MPI_Init, and is sleeping (hang-", func(s snapshot) bool { return s.count("initialized") == 15 }},
			{"stopped", "rank 11 on node3 is stopped (hang-", func(s snapshot) bool { return s.count("stopped") == 1 }},
		} {
			t.Run(test.how, func(t *testing.T) {
				// The script stays, so the rank itself only ever sleeps.
				j, stall := stalling(t, tree, lib.program(t, "hang")+" "+test.how+"; exit")
				j.shows("the hang", test.ready)
				stall()
				if first := j.leadsWith(test.line).hang().Groups[0].Ranks; len(first) != 1 || first[0].Rank != 11 {
					j.fatalf("the first group in the JSON is %+v", first)
				}
			})
		}
	})
}

func TestHangReportNamesWhomABarrierAwaits(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		j, stall := stalling(t, strings.Join(p.flags(4), " "), "[ $RANK = 2 ] && exec probe pmi init hang; exec probe pmi init barrier")
		j.shows("the barrier", func(s snapshot) bool { return s.count("waiting") == 3 && s.count("initialized") == 4 })
		stall()
		j.leadsWith("rank 2 on ").says("has not reached a barrier in which others wait", "in a barrier, and").hang()
	})
}

func TestTimeoutLooksAtTheRanksBeforeStoppingThem(t *testing.T) {
	t.Parallel()
	// On a slow machine the time can run out before the ranks have started.
	for limit := 1; ; limit *= 2 {
		j := recorded(golaunch(t, "-np", "2", "--max-restarts", "1", "--timeout", strconv.Itoa(limit), "sleep", "3600")).exits(124)
		if strings.Contains(j.textReport(), "are sleeping (sleep") || limit > 16 {
			if j.leadsWith("ranks 0-1 on ").hang().count("sleeping") != 2 || strings.Contains(j.stderr.String(), "restart 1") {
				j.fatalf("want two sleeping ranks, and no restart")
			}
			return
		}
	}
}

func TestReplacedRankGetsTheWholeStallTimeout(t *testing.T) {
	t.Parallel()
	testenv.Long(t, "a stall timeout")
	golaunch(t, with("--stall-timeout 3s --replace-ranks 9", script("sleep 0.4; [ $GOLAUNCH_RESTART = 9 ]"))...).exits(0)
}

func TestSpawnThatWaitsForItsHostIsNoStall(t *testing.T) {
	testenv.Long(t, "more than a stall's limit")
	t.Parallel()
	needHosts(t)
	j := golaunch(t, "--stall-timeout", "3s", "--remote-shell", "./slow", "-np", "1", "probe", "pmi", "init", spawnOn("node1"), "finalize")
	j.write("slow", "#!/bin/sh\nsleep 5; exec ssh \"$@\"\n")
	check(t, os.Chmod(j.path("slow"), 0o755))
	j.exits(0).spawned(true)
}

func TestStallIsExplainedAndThenRestarted(t *testing.T) {
	testenv.Long(t, "a stall")
	t.Parallel()
	j, stall := stalling(t, "-np 2 --max-restarts 1", "[ $GOLAUNCH_RESTART = 1 ] && exit; [ $RANK = 1 ] && kill -STOP $$; "+forever)
	j.shows("the stop", func(s snapshot) bool { return s.count("stopped") == 1 })
	stall()
	j.exits(0).reports("rank 1 on ", " is stopped (sh", "restart 1 of 1")
}

func TestFiltersOfItsOutputDoNotHideTheProgram(t *testing.T) {
	testenv.Long(t, "many looks at a job")
	// The program, head, waits for input just as the filters do.
	for _, line := range []string{
		"head > >(tee log)",
		"head > >(grep x)",
		"head > >(cut -c1-80 | tee log)",
		"head 2> >(tee log >&2) | grep x",
		"head 2> >(tee log >&2) | cut -c1-80",
		"head | cut -c1-80 > >(tee log)",
		"exec > >(cut -c1-80); head",
		"cat | head",
	} {
		t.Run(line, func(t *testing.T) {
			t.Parallel()
			j := watched(golaunch(t, "-np", "1", "bash", "-c", line+"; true"))
			input, err := j.StdinPipe()
			check(t, err)
			j.start().shows("the program", func(s snapshot) bool { return s.count("head") == 1 })
			check(t, input.Close())
			j.exits(0)
		})
	}
}

func TestSilentHostIsNamedAndTheRestAreShown(t *testing.T) {
	t.Parallel()
	host := newHost(t)
	j := watched(golaunch(t, with("--host-timeout 1h -H node1,"+host.Name, script("echo up; "+forever))...)).start().await(2, "up")
	check(t, host.Cut())
	j.shows("the silent host", func(s snapshot) bool {
		return slices.Equal(s.SilentHosts, []string{host.Name}) && s.Groups[0].Activity == "unknown" && s.count("sleep") == 1
	})
	check(t, host.Restore())
	j.signal(unix.SIGTERM).exits(143)
}

func TestStacksAreFoldedAndLeaveTheRanksAsTheyWere(t *testing.T) {
	t.Parallel()
	testenv.Long(t, "a debugger")
	testenv.Program(t, "gdb")
	j, stall := stalling(t, "-np 3 --stacks", "[ $RANK = 1 ] && kill -STOP $$; "+forever)
	asBefore := func(s snapshot) bool {
		return s.count("stopped") == 1 && s.count("sleep") == 2 && s.count("sleeping") == 2
	}
	j.shows("the ranks to settle", asBefore)
	s := j.shows("the stacks", asBefore, "--stacks")
	skipUnlessAttached(t, s)
	if len(s.Stacks) != 2 || !strings.Contains(s.Stacks[0].Frames, "kill") || !strings.Contains(s.Stacks[1].Frames, "sleep") {
		j.fatalf("the stacks are %+v", s.Stacks)
	}
	stall()
	if !asBefore(j.says("stack of rank 1:", "stack of ranks 0, 2:").hang()) {
		j.fatalf("gdb has changed what the ranks do")
	}
}

func TestStackOfValgrindIsNotTakenForTheProgram(t *testing.T) {
	t.Parallel()
	testenv.Long(t, "valgrind")
	j := watched(golaunch(t, "-np", "1", testenv.Program(t, "valgrind"), "-q", "--tool=none", "sh", "-c", "echo up; kill -STOP $$"))
	j.start().await(1, "up").shows("the advice", func(s snapshot) bool {
		return len(s.Stacks) == 1 && strings.Contains(s.Stacks[0].Error, "vgdb")
	}, "--stacks")
	j.signal(unix.SIGTERM).exits(143)
}

func TestValgrindMayBePutAroundTheCommand(t *testing.T) {
	t.Parallel()
	testenv.Long(t, "valgrind")
	j := golaunch(t, "-np", "2", "echo", "up")
	j.Args[0] = built(t).release
	j.within("exec "+testenv.Program(t, "valgrind")+` -q --tool=none "$@"`).exits(0).prints("up", "up")
}

func TestPythonRanksShowPythonStacks(t *testing.T) {
	t.Parallel()
	spy, python := tools.Conda("py-spy")+"/bin", mpich5.python
	needFiles(t, spy+"/py-spy", python)
	j := watched(golaunch(t, "-np", "3", python, "-u", "fit.py")).setenv("PATH="+spy).write("fit.py", `import os, time
def load(): print("up"); time.sleep(3600)
def step(): print("up"); time.sleep(3600)
load() if os.environ["RANK"] == "2" else step()
`)
	s := j.start().await(3, "up").shows("the ranks to sleep", func(s snapshot) bool { return s.count("sleeping") == 3 }, "--stacks")
	skipUnlessAttached(t, s)
	if len(s.Stacks) != 2 || s.Stacks[0].Frames != "load (fit.py:2)\n<module> (fit.py:4)" {
		j.fatalf("the stacks are %+v", s.Stacks)
	}
	j.signal(unix.SIGTERM).exits(143)
}

// skipUnlessAttached ends a test where Yama or a container forbids debugging.
func skipUnlessAttached(t *testing.T, s snapshot) {
	t.Helper()
	if reason := s.Stacks[0].Error; strings.Contains(reason, "may not attach") {
		testenv.Missing(t, "leave to debug: "+reason)
	}
}

func TestBrokenDebuggerIsReported(t *testing.T) {
	t.Parallel()
	j := watched(golaunch(t, script("echo up; "+forever)...)).write("gdb", "#!/bin/sh\necho libpython is missing\n")
	check(t, os.Chmod(j.path("gdb"), 0o755))
	j.setenv("PATH="+j.Dir+":/usr/bin:/bin").start().await(1, "up")
	j.shows("the debugger's complaint", func(s snapshot) bool {
		return len(s.Stacks) == 1 && strings.Contains(s.Stacks[0].Error, "gdb found no stack: libpython is missing")
	}, "--stacks")
	j.signal(unix.SIGTERM).exits(143)
}
