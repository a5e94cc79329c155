//go:build linux

package test

import (
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/test/internal/tools"
)

var culpritRuns = flag.Int("culprit-runs", 3, "how many times a slow culprit races its victim")

// A report is the file of --report, as a program would read it.
type report struct {
	Version  int
	ExitCode int `json:"exit_code"`
	Cause    *failure
	Failures []failure
	Attempts []failure
	Replaced []failure
	Ranks    []struct {
		State string
		PID   int
	}
}

type failure struct {
	Kind, Message, Host, Signal string
	Job                         int
	Rank                        *int
	ExitCode                    int `json:"exit_code"`
	Exception                   exception
	StderrTail                  string `json:"stderr_tail"`
	Consequence                 bool
	Stack                       string
	StackError                  string `json:"stack_error"`
	CoreFile                    string `json:"core_file"`
}

type exception struct{ Type, Message, Stack string }

// recorded has the job write a report.
func recorded(j *job) *job {
	j.Args = slices.Insert(j.Args, 1, "--report", "report.json")
	return j
}

// report waits for a [recorded] job, and returns its report.
func (j *job) report() report {
	j.t.Helper()
	status := j.wait()
	data, err := os.ReadFile(j.path("report.json"))
	check(j.t, err)
	var r report
	if err := json.Unmarshal(data, &r); err != nil {
		j.fatalf("the report is not JSON: %v\n%s", err, data)
	}
	if r.Version != 1 || r.ExitCode != status || (r.Cause == nil) != (status == 0) || r.Cause != nil && r.Cause.ExitCode != status {
		j.fatalf("the report does not fit status %d:\n%s", status, data)
	}
	return r
}

// blames checks the cause in both reports, and returns it. A rank of -1 is
// none, and an empty host is any.
func (j *job) blames(kind string, rank int, host string) failure {
	j.t.Helper()
	cause := j.report().Cause
	if cause == nil {
		j.fatalf("the report has no cause")
	}
	blamed := -1
	if cause.Rank != nil {
		blamed = *cause.Rank
	}
	if cause.Kind != kind || blamed != rank || host != "" && cause.Host != host {
		j.fatalf("the cause is %q of rank %d on %q, want %q of rank %d on %q", cause.Kind, blamed, cause.Host, kind, rank, host)
	}
	headline, _, _ := strings.Cut(cause.Message, "\n")
	j.reports("golaunch: " + headline + "\n")
	return *cause
}

// leaves checks the final state of every rank.
func (j *job) leaves(states ...string) *job {
	j.t.Helper()
	var got []string
	for _, rank := range j.report().Ranks {
		got = append(got, rank.State)
	}
	if !slices.Equal(got, states) {
		j.fatalf("the ranks' states are %q, want %q", got, states)
	}
	return j
}

// textReport returns the report for people, without what the ranks wrote before it.
func (j *job) textReport() string {
	j.t.Helper()
	j.wait()
	text := "\n" + j.stderr.String()
	i := strings.LastIndex(text, "\ngolaunch: ")
	if i < 0 {
		j.fatalf("stderr has no report")
	}
	return text[i+1:]
}

// says is like reports, but looks only at the text report.
func (j *job) says(facts ...string) *job {
	j.t.Helper()
	for _, fact := range facts {
		if !strings.Contains(j.textReport(), fact) {
			j.fatalf("the report lacks %q", fact)
		}
	}
	j.t.Log("\n" + j.textReport())
	return j
}

// copyOf gives the job a copy of a file in testdata/fail.
func (j *job) copyOf(name string) *job {
	j.t.Helper()
	text, err := os.ReadFile("testdata/fail/" + name)
	check(j.t, err)
	return j.write(name, string(text))
}

// compileCXX builds testdata/fail/name.cpp, and returns the program's path.
func compileCXX(t *testing.T, name string, flags ...string) string {
	t.Helper()
	dir, err := os.MkdirTemp(sharedDir, "bin")
	check(t, err)
	check(t, os.Chmod(dir, 0o755))
	path := filepath.Join(dir, name)
	args := append([]string{"-Wall", "-Werror", "-o", path, "testdata/fail/" + name + ".cpp"}, flags...)
	check(t, tools.Run(exec.Command(testenv.Program(t, "g++"), args...)))
	return path
}

const systemPython = "/usr/bin/python3"

// throws is a script that fails as a C++ program does. The shell expands message.
func throws(message string) string {
	return `printf "terminate called after throwing an instance of 'std::runtime_error'\n  what():  %s\n" "` + message + `" >&2; exit 1`
}

// losesPeer is a script that fails as the victim of another rank does.
const losesPeer = "echo 'send: Broken pipe' >&2; exit 9"

func TestExceptionOfARemoteRankIsInBothReports(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		command func(*testing.T) string
		status  int
		kind    string
		want    exception // with a part of the stack
	}{
		"c++": {
			func(t *testing.T) string { return compileCXX(t, "throw") },
			134, "signal", exception{"std::runtime_error", "engine plan is for another device", ""},
		},
		"nested c++": {
			func(t *testing.T) string { return compileCXX(t, "nested") },
			134, "signal", exception{"app::BadPlan", "cannot load the engine", ""},
		},
		"python": {
			func(t *testing.T) string { needFiles(t, systemPython); return systemPython + " raise.py" },
			1, "exit", exception{"ValueError", "the config has no learning rate", "line 8, in load_config"},
		},
		"go": {
			func(t *testing.T) string {
				check(t, tools.Build(filepath.Join(binDir(), "panic"), "testdata/fail/panic.go"))
				return "panic"
			},
			2, "exit", exception{"panic", "runtime error: index out of range [7] with length 3", "main.pickShard"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			needHosts(t)
			j := recorded(place{remote: true}.golaunch(t, 4, except(2, "exec "+test.command(t), forever)...)).copyOf("raise.py")
			got := j.exits(test.status).blames(test.kind, 2, "node2").Exception
			if got.Type != test.want.Type || got.Message != test.want.Message || !strings.Contains(got.Stack, test.want.Stack) {
				j.fatalf("the exception is %q, want %q", got, test.want)
			}
			j.says("golaunch: rank 2 on node2 failed: "+got.Type+": "+got.Message+"\n", test.want.Stack)
		})
	}
}

func TestThrowWithAMessageOfManyLinesIsReported(t *testing.T) {
	t.Parallel()
	j := recorded(golaunch(t, "-np", "1", compileCXX(t, "longthrow")))
	got := j.exits(134).says("failed: std::runtime_error: the mesh is invalid\n").blames("signal", 0, "").Exception
	if !strings.HasSuffix(got.Message, "\ncell 99 is inverted") {
		j.fatalf("the exception is %q", got)
	}
}

func TestScriptsAbortIsNotBlamedOnTheThrowOfAnEarlierCommand(t *testing.T) {
	t.Parallel()
	j := recorded(golaunch(t, with("-np 1", script("("+throws("no mesh")+"); seq 100 >&2; exit 134"))...))
	if got := j.exits(134).blames("exit", 0, "").Exception; got != (exception{}) {
		j.fatalf("the exception is %q", got)
	}
}

func TestSlowCulpritIsBlamedAndNotItsVictim(t *testing.T) {
	t.Parallel()
	needHosts(t)
	needFiles(t, systemPython)
	for range *culpritRuns {
		command := script("case $RANK in 0|3) exec " + systemPython + " -S peers.py;; esac; " + forever)
		j := recorded(place{remote: true}.golaunch(t, 4, command...)).copyOf("peers.py")
		j.exits(1).says("ValueError: loss is not a number").blames("exit", 3, "node2")
	}
}

// Here the order is certain: the culprit waits until golaunch has reaped the victim.
func TestVictimsAreFoldedIntoALine(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		j := recorded(p.golaunch(t, 4, with("-v", script(`touch up$RANK; case $RANK in
			0) probe await up1 up2 up3; `+losesPeer+`;;
			1) probe await up0 up2 up3; kill -PIPE $$;;
			2) until [ -e go ]; do sleep 0.01; done; `+throws("no device")+`;;
			esac; `+forever))...)).start()
		j.until("the victims to exit", func() bool { return strings.Count(j.stderr.String(), "rank exited") >= 2 })
		j.write("go", "").exits(1).blames("exit", 2, "")
		j.says("ranks 0-1 then lost their connection to it; rank 3 was stopped by golaunch").leaves("failed", "failed", "failed", "stopped")
	})
}

func TestGloosConnectionToDebiansOwnAddressIsExplained(t *testing.T) {
	t.Parallel()
	const fails = `raise RuntimeError("[gloo/transport/tcp/pair.cc:5] connect: Connection refused, remote=[127.0.1.1]:4000")`
	golaunch(t, testenv.Program(t, systemPython), "-c", fails).exits(1).reports("GLOO_SOCKET_IFNAME")
}

func TestLostConnectionIsTheCauseWhenNothingElseFails(t *testing.T) {
	t.Parallel()
	j := recorded(golaunch(t, with("-np 2", except(0, losesPeer, forever))...))
	if !j.exits(9).says("Broken pipe", "no other rank failed first").blames("exit", 0, "").Consequence {
		j.fatalf("the cause is not marked as a consequence")
	}
}

func TestExceptionThatTERMProvokesIsNeverTheCause(t *testing.T) {
	t.Parallel()
	j := golaunch(t, with("-np 2", except(0, "probe await up; "+losesPeer, "trap '. ./raise' TERM; touch up; sleep 3600 & wait"))...)
	recorded(j).write("raise", throws("got a signal")).exits(9).says("rank 1 had printed this", "got a signal").blames("exit", 0, "")
}

// capturedStderr returns what a real failure has printed.
func capturedStderr(t *testing.T, name string) string {
	t.Helper()
	return readText(t, "../internal/exception/testdata/stderr/"+name+".txt")
}

// The ranks print what real ones did. test/gpu has the real thing.
func TestTimeoutInNCCLNamesTheRanksThatDidNotWait(t *testing.T) {
	t.Parallel()
	const ranks = `case $RANK in 0) cat stderr;; 1|2) head -n 8 stderr;;
			3) trap 'cat pipe >&2; exit 5' TERM;; 5) trap 'cat peer >&2; exit 134' TERM;; esac >&2; probe pmi init barrier finalize
		[ $RANK != 0 ] || exit 134; while :; do sleep 0.1; done`
	run := func(n string) *job {
		return golaunch(t, with("-np "+n, script(ranks))...).
			write("stderr", capturedStderr(t, "nccl-timeout")).write("pipe", capturedStderr(t, "python-pipe")).write("peer", capturedStderr(t, "nccl-peer")).exits(134)
	}
	run("6").says("ranks 1-2 failed the same way", "look first at ranks 3-4, which had not timed out", "#2 main from")
	run("3").says("no rank was late; look at the network")
}

func TestAMessageOfSeveralLinesLeavesRoomForPythonsFrames(t *testing.T) {
	t.Parallel()
	golaunch(t, script("cat stderr >&2; exit 1")...).write("stderr", capturedStderr(t, "nccl-assert")).exits(1).
		says("index out of bounds", "line 45, in <module>", "line 40, in main")
}

func TestCrashAfterALostConnectionIsInTheReport(t *testing.T) {
	t.Parallel()
	const crash = `printf 'Traceback (most recent call last):\n  File "a.py", line 1\nConnectionResetError: [Errno 104] Connection reset by peer\n' >&2; kill -SEGV $$`
	golaunch(t, with("-np 2 --keep-going", except(1, crash, "exit 3"))...).exits(3).reports("rank 1 also died of SIGSEGV")
	golaunch(t, script(crash)...).exits(139).reports("look first at the SIGSEGV")
}

func TestKilledRankIsNotBlamedOnAnErrorThatItHadHandled(t *testing.T) {
	t.Parallel()
	j := recorded(golaunch(t, with("-np 1", script("("+throws("Connection reset by peer")+"); kill -KILL $$"))...))
	if cause := j.exits(137).says("failed: SIGKILL").blames("signal", 0, ""); cause.Consequence || cause.Exception != (exception{}) {
		j.fatalf("the cause is %+v", cause)
	}
}

func TestRanksThatFailAlikeGiveOneShortReport(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		// Ignoring TERM lets all 64 fail, however soon the first does.
		j := recorded(p.golaunch(t, 64, script("trap '' TERM; probe pmi init barrier; "+throws("no device $RANK at 0x$$"))...))
		j.exits(1).says("std::runtime_error: no device", " failed the same way").leaves(slices.Repeat([]string{"failed"}, 64)...)
		if text := j.textReport(); strings.Count(text, "\n") >= 25 || strings.Count(text, "no device") != 1 || strings.Count(j.stderr.String(), "golaunch: ") != 1 {
			j.fatalf("want one report of under 25 lines, with the message once")
		}
	})
}

func TestErrorFileOverridesStderr(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		for _, test := range []struct {
			variable, file string
			want           exception
		}{
			{
				"GOLAUNCH_ERROR_FILE", `{"type": "BadShard", "message": "shard 7\nis \u001b[1mempty", "stack": "load.sh:12"}`,
				exception{"BadShard", "shard 7\nis empty", "load.sh:12"},
			},
			{
				"GOLAUNCH_ERROR_FILE", `{"type": "Two\nLines", "message": "no"}`,
				exception{"Two Lines", "no", ""},
			},
			{
				"TORCHELASTIC_ERROR_FILE", `{"message": {"message": "KeyError: 'lr'", "extraInfo": {"py_callstack": "train.py:3", "timestamp": "1"}}}`,
				exception{"KeyError", "'lr'", "train.py:3"},
			},
		} {
			j := recorded(p.golaunch(t, 2, except(1, "cp error $"+test.variable+"; "+throws("on stderr"), forever)...))
			if got := j.write("error", test.file).exits(1).blames("exit", 1, "").Exception; got != test.want {
				j.fatalf("the exception is %q, want %q", got, test.want)
			}
			j.says(append(strings.Split(test.want.Message, "\n"), test.want.Type, test.want.Stack)...)
		}
	})
}

func TestBadErrorFileIsIgnoredWithAWarning(t *testing.T) {
	t.Parallel()
	for _, spoil := range []string{"echo '{' >", "mkfifo", "mkdir"} {
		j := golaunch(t, with("-np 1", script(spoil+" $GOLAUNCH_ERROR_FILE; "+throws("on stderr")))...)
		j.exits(1).reports("ignored an error file").says("std::runtime_error: on stderr")
	}
}

func TestTracebackOfARankThatSucceedsIsNoFailure(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		needFiles(t, systemPython)
		j := recorded(p.golaunch(t, 2, script(systemPython+` raise.py; echo '{"type": "E"}' >$GOLAUNCH_ERROR_FILE`)...))
		j.copyOf("raise.py").exits(0).reports("ValueError").leaves("succeeded", "succeeded")
		if strings.Contains(j.stderr.String(), "golaunch: ") {
			j.fatalf("golaunch spoke")
		}
	})
}

func TestExceptionIsFoundBehindAStalledReader(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		// Once the flood stands still, every buffer up to the reader is full.
		j := recorded(p.golaunch(t, 4, script(`case $RANK in
			0) trap 'touch stopped; exit' TERM; base64 /dev/urandom >&2 &
			   until a=$(grep wchar /proc/$!/io); sleep 0.2; [ "$a" = "$(grep wchar /proc/$!/io)" ]; do :; done
			   touch full; wait;;
			1) probe await full; `+throws("behind the flood")+`;;
			esac`)...))
		r, w, err := os.Pipe()
		check(t, err)
		defer r.Close()
		j.Stderr = w
		j.start().until("rank 0 to be stopped", func() bool { return j.has("stopped") })
		_, err = io.Copy(&j.stderr, r)
		check(t, err)
		j.exits(1).reports("  what():  behind the flood\n").says("std::runtime_error: behind the flood").blames("exit", 1, "")
	})
}

func TestReportHoldsNoControlCodes(t *testing.T) {
	t.Parallel()
	const noise = `\033[31mred\033[0m \033]0;title\007and\b \302\233\377plain`
	for _, fail := range []string{throws("$(printf '" + noise + "')"), "printf '" + noise + "' >&2; exit 1"} {
		j := recorded(golaunch(t, with("-np 1", script(fail))...)).exits(1).says("red and ", "plain").reports("\x1b[31mred")
		cause := j.blames("exit", 0, "")
		for _, text := range []string{j.textReport(), cause.Message, cause.Exception.Message, cause.StderrTail} {
			if !utf8.ValidString(text) || strings.ContainsFunc(text, func(c rune) bool { return c != '\n' && unicode.IsControl(c) }) {
				j.fatalf("control codes remain in %q", text)
			}
		}
	}
}

func TestWithoutAnExceptionTheLastLinesAreShown(t *testing.T) {
	t.Parallel()
	j := recorded(golaunch(t, with("-np 1", script("seq -f 'step %g.' 20000 >&2; exit 3"))...))
	cause := j.exits(3).says("exit code 3", "step 19999.\n", "step 20000.\n").blames("exit", 0, "")
	if tail := cause.StderrTail; len(tail) > 4<<10 || !strings.HasPrefix(tail, "step ") || !strings.HasSuffix(tail, "step 20000.\n") {
		j.fatalf("want the last 4 KiB in whole lines, got %q", tail)
	}
}

func TestSignalsAreExplained(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		name    string
		number  int
		meaning string
	}{
		{"ILL", 4, "illegal instruction"},
		{"FPE", 8, "division by zero"},
		{"KILL", 9, "not by golaunch"},
		{"SEGV", 11, "segmentation fault"},
		{"TERM", 15, "not by golaunch"},
	} {
		j := recorded(golaunch(t, with("-np 1", script("ulimit -c 0; kill -"+test.name+" $$"))...))
		if got := j.exits(128+test.number).says(test.meaning, "died of SIG"+test.name).blames("signal", 0, "").Signal; got != "SIG"+test.name {
			j.fatalf("the signal is %q", got)
		}
	}
}

func TestKeepGoingLetsOthersFinishAndListsEveryFailure(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		const failing = 24
		j := recorded(p.golaunch(t, failing+1, with("-v --keep-going", except(0, "probe await go; echo finished", "exit $RANK"))...)).start()
		j.until("the others to fail", func() bool { return strings.Count(j.stderr.String(), "rank exited") >= failing })
		r := j.write("go", "").report()
		if len(r.Failures) != failing || r.Ranks[0].State != "succeeded" || r.ExitCode != r.Failures[0].ExitCode {
			j.fatalf("the report is %+v", r)
		}
		for code := 1; code <= failing; code++ {
			if fact := fmt.Sprintf("failed: exit code %d\n", code); !strings.Contains(j.textReport(), fact) {
				j.fatalf("the report lacks %q", fact)
			}
		}
		j.prints("finished")
	})
}

func TestKeepGoingFailsABarrierThatCannotComplete(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		j := recorded(p.golaunch(t, 4, with("--keep-going", except(3, "exit 7", "probe pmi init barrier || echo refused"))...))
		j.exits(7).prints("refused", "refused", "refused").blames("exit", 3, "")
	})
}

func TestBareExitsFoldOnlyIfTheirLastLinesDo(t *testing.T) {
	t.Parallel()
	const ranks = `[ $RANK = 2 ] && echo bad mesh >&2 || echo disk $RANK is full >&2; exit 1`
	j := golaunch(t, with("-np 3 --keep-going", script(ranks))...).exits(1).says("bad mesh", "is full", "also failed: exit code 1, after: ")
	if n := strings.Count(j.textReport(), "is full"); n != 1 {
		j.fatalf("the full disks are in %d lines of the report", n)
	}
}

func TestTimeoutEndsTheJob(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		for limit, shown := range map[string]string{"1": "1s", "0.25": "250ms", "1ms": "1ms"} {
			j := recorded(p.golaunch(t, 2, with("--grace 1h --timeout "+limit, script(forever))...))
			j.exits(124).says("ran out of time after "+shown, "--timeout").blames("timeout", -1, "")
		}
		p.golaunch(t, 2, "--timeout", "1h30m", "true").succeeds()
		p.golaunch(t, 2, "--timeout", "soon", "true").exits(125).reports("--timeout", "soon")
	})
}

func TestRankWhoseWorkerOurSignalHasEndedWasOnlyStopped(t *testing.T) {
	t.Parallel()
	const raises = `printf '%s\n' 'Traceback (most recent call last):' '  File "a.py", line 1, in <module>' 'RuntimeError: DataLoader worker (pid 85) is killed by signal: Terminated.' >&2; exit 1`
	j := golaunch(t, with("-np 2", except(1, "probe await ready; exit 3", "trap '. ./raises' TERM; touch ready; sleep 3600 & wait"))...)
	j.write("raises", raises).exits(3).reports("rank 0 was stopped by golaunch")
}

func TestProfilersSummaryHidesNoLostConnection(t *testing.T) {
	t.Parallel()
	const victim = `echo $$ >new; mv new pid; echo 'send: Broken pipe' >&2; exit 1`
	const culprit = `probe await pid; while kill -0 $(cat pid) 2>/dev/null; do sleep 0.01; done; sleep 0.2; exit 3`
	recorded(golaunch(t, with("-np 2 bash -c", append([]string{`time "$@"`, "bash"}, except(1, culprit, victim)...))...)).exits(3).blamesRank(1)
}
