package exception

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/golaunch/golaunch/internal/tail"
)

// An outcome is what to expect of a stderr. Its message and stack are patterns
// in which "…" stands for any text.
type outcome struct {
	typ, message, stack string
	consequence         bool
}

const (
	engine      = "engine plan is for another device"
	shape       = "bad shape:\n  want 3x4\n\ngot 4x3"
	keyStack    = traceback + "\n…KeyError: 'lr'"
	pythonStack = traceback + "\n…"
	callStack   = "#0 all_reduce from …#3 <module> from /home/ada/app/nccl.py:45"
	goStack     = "goroutine 1 […fail.go:…"
)

// captured names the files of testdata/stderr, which testdata/capture.sh took from real runs.
var captured = map[string]outcome{
	"libstdc++-throw":     {"std::runtime_error", engine, "", false},
	"libstdc++-nested":    {"app::BadPlan<float>", engine, "", false},
	"libstdc++-lines":     {"std::invalid_argument", shape, "", false},
	"libstdc++-int":       {"int", "", "", false},
	"libstdc++-terminate": {"std::terminate", "called without an active exception", "", false},
	"libstdc++-pipe":      {"std::system_error", "send: Broken pipe", "", true},
	"libc++-throw":        {"std::runtime_error", engine, "", false},
	"libc++-nested":       {"app::BadPlan<float>", engine, "", false},
	"libc++-lines":        {"std::invalid_argument", shape, "", false},
	"libc++-int":          {"int", "", "", false},
	"libc++-terminate":    {"std::terminate", "", "", false},

	"c-assert":       {"assertion failed", "argc > 2 (fail.c:17: main)", "", false},
	"c-free":         {"memory corruption", "free(): double free detected in tcache 2", "", false},
	"c-pipe":         {consequence: true},
	"loader-library": {"error while loading shared libraries", "libsolver.so: cannot open shared object file: No such file or directory", "", false},
	"loader-symbol":  {"symbol lookup error", "./fail: undefined symbol: solve", "", false},
	"asan-overflow":  {"AddressSanitizer", "heap-buffer-overflow on address …", "WRITE of size 1…SUMMARY: … in main", false},
	"asan-leak":      {"LeakSanitizer", "detected memory leaks", "Direct leak…allocation(s).", false},
	"tsan-race":      {"ThreadSanitizer", "data race (pid=…)", "…Previous write… in add", false},
	"ubsan-signed":   {"UndefinedBehaviorSanitizer", "signed integer overflow: … (fail.c:21:51)", "", false},

	"fortran-bounds": {"Fortran runtime error", "Index '6' of dimension 1 of array 'a' above upper bound of 2", "At line 8 …fail.f90:13", false},
	"fortran-open":   {"Fortran runtime error", "Cannot open file 'mesh.dat': No such file or directory", "At line 9 …fail.f90:13", false},
	"fortran-memory": {"Fortran runtime error", "Error allocating … bytes: Cannot allocate memory", "Error termination.…fail.f90:13", false},
	"fortran-stop":   {"ERROR STOP", "mesh is not closed", "Error termination.…fail.f90:13", false},
	"fortran-segv":   {"signal", "Segmentation fault - invalid memory reference", "…fail.f90:13", false},

	"python-key":       {"KeyError", "'lr'", keyStack, false},
	"python-progress":  {"KeyError", "'lr'", keyStack, false},
	"python-ignored":   {"KeyError", "'lr'", keyStack, false},
	"python-thread":    {"KeyError", "'lr'", keyStack, false},
	"python-recovered": {"KeyError", "'lr'", keyStack, false},
	"python-bare":      {"KeyboardInterrupt", "", pythonStack, false},
	"python-chain":     {"RuntimeError", "cannot start", keyStack + "…ValueError: bad config…cannot start", false},
	"python-notes":     {"ValueError", shape + "\nwhile loading layer 2", pythonStack, false},
	"python-syntax":    {"SyntaxError", "invalid syntax", pythonStack + "config.py…", false},
	"python-typo":      {"SyntaxError", "invalid syntax", "  File …x = = 1…", false},
	"python-segv":      {"Fatal Python error", "Segmentation fault", "Current thread…in <module>", false},
	"python-pipe":      {"BrokenPipeError", "[Errno 32] Broken pipe", pythonStack, true},
	"python-wrapped":   {"RuntimeError", "step failed", pythonStack, true},
	"python-group": {
		"ExceptionGroup", "loaders failed (2 sub-exceptions)\nRuntimeError: cannot start\nOSError: no disk",
		groupTraceback + "…KeyError…no disk…---", false,
	},
	"torch-key":   {"KeyError", "'lr'", traceback + "\n  File …\nKeyError: 'lr'", false},
	"torch-gloo":  {"RuntimeError", "…Connection closed by peer…", pythonStack, true},
	"torch-store": {"torch.distributed.DistNetworkError", "Failed to recv, got 0 bytes.…", pythonStack, true},

	"cuda-assert":  {kernelAssertion, "threadIdx.x < n (fail.cu:11)", "", false},
	"nccl-assert":  {"torch.AcceleratorError", "CUDA error: device-side assert triggered\n" + kernelAssertion + ": …out of bounds\" (…IndexKernel.cu:111)\nSearch …assertions.", pythonStack + "x[0].item()…", false},
	"nccl-peer":    {watchdogError, "NCCL error: remote process exited …peer localhost<45756>", callStack, true},
	"nccl-timeout": {watchdogError, "[Rank 0] " + collectiveTimeout + "…before timing out.", callStack, false},

	"go-index":    {"panic", "runtime error: index out of range [3] with length 2", goStack, false},
	"go-nil":      {"panic", "runtime error: invalid memory address or nil pointer dereference", goStack, false},
	"go-lines":    {"panic", "no mesh\nno solver", goStack, false},
	"go-again":    {"panic", "first\npanic: second", goStack + "main.main()…", false},
	"go-deadlock": {"fatal error", "all goroutines are asleep - deadlock!", goStack, false},
	"go-reset":    {consequence: true},

	"rust-panic":     {"panic", "no shard 3", "at fail.rs:8:20", false},
	"rust-backtrace": {"panic", "no shard 3", "at fail.rs:8:20…fail::main…call_once", false},
	"rust-assert":    {"panic", "assertion `left == right` failed\n  left: 2\n right: 3", "at fail.rs:9:21", false},
	"rust-thread":    {"panic", "no shard", "at fail.rs:10:43", false},
	"rust-pipe":      {"panic", `…"Broken pipe" }`, "at fail.rs:11:42", true},
	"rust-eof":       {},

	"java-cause":  {"java.lang.IllegalStateException", "bad config\nsee the log", "\tat Fail.main…Caused by…1 more", false},
	"java-thread": {"java.lang.UnsupportedOperationException", "", "\tat Fail.main(Fail.java:10)", false},
	"java-reset":  {"java.lang.RuntimeException", "step failed", "\tat …(Fail.java:18)", true},

	"mpich-abort":    {"MPI_Abort", "called with error code 3", "", false},
	"mpich-early":    {"MPI error", "Attempting to use an MPI routine …", "", false},
	"mpich-rank":     {"MPI error", "internal_Send: Invalid rank: Invalid rank has value 7 …", "internal_Send(…less than 1", false},
	"mpich-python":   {"KeyError", "'lr'", keyStack, false},
	"mpich4-barrier": {"MPI error", "internal_Init: Other MPI error: PMI_Barrier returned -1", "internal_Init(…returned -1", true},
	"impi-barrier":   {"MPI error", "internal_Init: Other MPI error…", "internal_Init(…bc_table_create…:", true},
	"impi-abort":     {"MPI_Abort", "called with error code 3", "", false},
	"impi-early":     {"MPI error", "Attempting to use an MPI routine …", "", false},
	"impi-rank":      {"MPI error", "internal_Send: Invalid rank: Invalid rank has value 7 …", "internal_Send(…less than 1", false},
	"impi-python":    {"KeyError", "'lr'", keyStack, false},
	"ucx-segv":       {"signal", "Segmentation fault: address not mapped to object at address (nil)", "…./fail(…=====", false},
	"ucx-throw":      {"std::runtime_error", engine, "…Caught signal 6…./fail(…=====", false},

	"openmpi-abort":    {"MPI_Abort", "called with error code 3", "", false},
	"openmpi-early":    {"MPI error", "The MPI_Barrier() function was called before MPI_INIT was invoked.", "", false},
	"openmpi-rank":     {"MPI error", "MPI_Send: MPI_ERR_RANK: invalid rank", "", false},
	"openmpi-python":   {"KeyError", "'lr'", keyStack, false},
	"openmpi-segv":     {"signal", "Segmentation fault", "…./fail(…End of error message ***", false},
	"openmpi-throw":    {"std::runtime_error", engine, "…Process received signal…End of error message ***", false},
	"openmpi-tcp-peer": {"MPI error", "Socket closed", "", true},
	"openmpi-ucx-peer": {"MPI error", "MPI_Send: MPI_ERR_OTHER: known error not in list", "", true},
	"openmpi4-abort":   {"MPI_Abort", "called with error code 3", "", false},
	"openmpi4-python":  {"KeyError", "'lr'", keyStack, false},
}

func stderrOf(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", "stderr", name+".txt"))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func matches(pattern, text string) bool {
	head, pattern, wild := strings.Cut(pattern, "…")
	text, ok := strings.CutPrefix(text, head)
	if !ok || !wild {
		return ok && text == ""
	}
	for i := range len(text) + 1 {
		if matches(pattern, text[i:]) {
			return true
		}
	}
	return false
}

func check(t *testing.T, stderr string, want outcome) {
	t.Helper()
	e := Find(stderr)
	if e.Type != want.typ || !matches(want.message, e.Message) || !matches(want.stack, e.Stack) {
		t.Errorf(" got %q\nwant %q", e, Exception{want.typ, want.message, want.stack})
	}
	if got := IsConsequence(e, stderr); got != want.consequence {
		t.Errorf("IsConsequence is %v for %q", got, e)
	}
}

// checkFit checks that an exception can be sent and printed as it is.
func checkFit(t *testing.T, e Exception) {
	t.Helper()
	for part, limit := range map[*string]int{&e.Type: maxType, &e.Message: maxMessage, &e.Stack: maxStack} {
		if len(*part) > limit || tail.Clean(*part) != *part {
			t.Errorf("a part of %d bytes is over %d or not clean: %.200q", len(*part), limit, *part)
		}
	}
}

func TestRealFailuresGiveTheirException(t *testing.T) {
	for name, want := range captured {
		t.Run(name, func(t *testing.T) { check(t, stderrOf(t, name), want) })
	}
	if files, _ := filepath.Glob("testdata/stderr/*"); len(files) != len(captured) {
		t.Errorf("there are %d files and %d outcomes", len(files), len(captured))
	}
}

// These were not captured: they are written after the wording of other versions,
// and of failures that are awkward to provoke.
func TestOtherFormsGiveTheirException(t *testing.T) {
	for stderr, want := range map[string]outcome{
		"libc++abi: terminating due to uncaught exception of type E: bad\n": {"E", "bad", "", false},
		"terminate called after throwing an instance of 'c10::Error'\n  what():  bad\nException raised from f at a.cpp:1:\nframe #0: f\n": {
			"c10::Error", "bad", "Exception raised from…frame #0: f", false,
		},
		"thread 'main' panicked at 'no\nshard', src/main.rs:2:5\nnote: run with …\n":                             {"panic", "no\nshard", "at src/main.rs:2:5", false},
		"thread 'main' has overflowed its stack\n":                                                               {"fatal runtime error", "stack overflow", "", false},
		"Assertion failed: n > 0 (a.c: main: 5)\n":                                                               {"assertion failed", "n > 0 (a.c: main: 5)", "", false},
		"Assertion failed in file a.c at line 5: n > 0\n":                                                        {"assertion failed", "n > 0 (a.c at line 5)", "", false},
		"./a: libc.so.6: version `GLIBC_2.38' not found (required by ./a)\n":                                     {"version lookup error", "libc.so.6: version …", "", false},
		frames + "ImportError: libc.so.6: version `X' not found (required by a)\n":                               {"ImportError", "libc.so.6: …", pythonStack, false},
		"v.h:11: T& at(int) [with T = int]: Assertion 'n < size()' failed.\n":                                    {"assertion failed", "n < size() (v.h:11)", "", false},
		"F0101 10:52:41.385577 124 a.h:80] The JAX distributed service detected fatal errors.\n1\n2\n3\n":        {fatalLog, "The JAX …", "", true},
		"E0101 1:2:3 4 a.h:8] Connection reset by peer\nF0101 1:2:3 4 a.h:9] Check failed\n1\n2\n3\n":            {fatalLog, "Check failed", "", true},
		frames + "RuntimeError: Rank 1 failed\n Original exception: \n[pair.cc:561] Connection closed by peer\n": {"RuntimeError", "Rank 1 …peer", pythonStack, true},
		frames + "AssertionError\nwaiting for the upload\n":                                                      {"AssertionError", "", traceback + "…AssertionError", false},
		"--- Logging error ---\n" + frames + "TypeError: %d format\nloss diverged\n":                             {},
		"ERROR STOP\n": {"ERROR STOP", "", "", false},
		"50%panic: bad\n\ngoroutine 1 [running]:\nmain.f()\n\ta.go:1\nexit status 2\n":       {"panic", "bad", "goroutine 1…a.go:1", false},
		"SIGABRT: abort\nPC=0x1 m=0\n\ngoroutine 0 [idle]:\nmain.f()\n\ta.go:1\n":            {"SIGABRT", "abort", "goroutine 0…a.go:1", false},
		"OSError: no disk\n\n" + pythonCause + "\n\n" + frames + "Stop: now\n":               {"Stop", "now", "OSError: no disk…Stop: now", false},
		frames + "KeyError: Caught in worker.\nOriginal " + frames + "KeyError: 'x'\n":       {"KeyError", "Caught in worker.…KeyError: 'x'", pythonStack, false},
		frames + "KeyError: 'lr'\n[rank0]:[W1225 13:26:19.1 Group.cpp:1] Warning: no exit\n": {"KeyError", "'lr'", keyStack, false},
		"Exception in thread Thread-1:\n" + frames + "KeyError: 'lr'\n":                      {"KeyError", "'lr'", "Exception in thread…", false},
		"Exception ignored in: <f>\n" + frames + "KeyError: 'lr'\n":                          {},
	} {
		check(t, stderr, want)
	}
}

func TestOrdinaryOutputHoldsNoException(t *testing.T) {
	for _, stderr := range []string{
		"", "\n", "error: no such file\n", "KeyError: 'lr'\n", "don't panic: all is well\n",
		"a.c:1:10: fatal error: mpi.h: No such file or directory\n",
		"Stack (most recent call last):\n  File \"a.py\", line 1, in f\n    log()\ndone\n",
		traceback + "\n  File \"a.py\", line 1, in f\n",
	} {
		check(t, stderr, outcome{})
	}
}

func TestTheLaterOfTwoFatalReportsWins(t *testing.T) {
	check(t, stderrOf(t, "python-key")+stderrOf(t, "c-assert"), captured["c-assert"])
	check(t, stderrOf(t, "go-index")+stderrOf(t, "python-key"), captured["python-key"])
}

func TestOtherThreadsOfACrashedGoProgramAreNoCause(t *testing.T) {
	dump := func(signal, function string) string {
		return signal + "\nPC=0x4a05e0 m=0 sigcode=1\n\ngoroutine 1 [syscall]:\n" + function + "\n\ta.go:3\n\n" + strings.Repeat("rax    0x0\n", 21)
	}
	others := strings.Repeat("\n-----\n\n"+dump("SIGQUIT: quit", "runtime.futex()"), 4)
	check(t, dump("SIGSEGV: segmentation violation", "main.boom()")+others, outcome{"SIGSEGV", "segmentation violation", "goroutine 1 [syscall]:\nmain.boom()\n\ta.go:3", false})
}

func TestWhatAnExitHandlerLogsDoesNotHideTheException(t *testing.T) {
	const logged = "ERROR:root:no upload\n" + frames + "ConnectionResetError: reset\n"
	check(t, stderrOf(t, "python-key")+logged, captured["python-key"])
	check(t, "WARNING:root:slow\n"+stderrOf(t, "python-key")+logged, captured["python-key"])

	const optional = traceback + "\n  File \"a.py\", line 1, in <module>\nModuleNotFoundError: no module\n"
	for _, handled := range []string{optional, "ERROR:root:no rate\n" + stderrOf(t, "python-key"), stderrOf(t, "python-key") + strings.Repeat("step\n", maxBeforeExit)} {
		check(t, handled+logged, outcome{"ConnectionResetError", "reset", pythonStack, true})
	}
}

func TestAFollowUpNeverHidesTheException(t *testing.T) {
	for _, first := range []string{"python-key", "libstdc++-throw", "go-index", "rust-panic", "fortran-stop", "c-assert"} {
		for _, then := range []string{"openmpi-segv", "ucx-segv", "python-segv", "mpich-abort", "openmpi-abort", "libstdc++-terminate"} {
			want := captured[first]
			if want.stack == "" {
				want.stack = Find(stderrOf(t, then)).Stack
			}
			t.Run(first+","+then, func(t *testing.T) { check(t, stderrOf(t, first)+stderrOf(t, then), want) })
		}
	}
}

func TestALeakFoundAtExitAddsNothingToAnException(t *testing.T) {
	check(t, stderrOf(t, "libstdc++-throw")+stderrOf(t, "asan-leak"), captured["libstdc++-throw"])
}

func TestWhatPrecedesALeakOrAnAbortIsShownWithIt(t *testing.T) {
	const caught = "[node1:04121] *** Process received signal ***\n[node1:04121] Signal: Aborted (6)\n"
	for _, end := range []string{stderrOf(t, "asan-leak"), "\nProgram aborted. Backtrace:\n#0  0x55d2 in f\n", caught} {
		stderr := "cannot open mesh.dat\n" + end
		if got := strings.TrimSpace(Reason(Find(stderr), stderr)); got != "cannot open mesh.dat" {
			t.Errorf("before %.40q, the reason is %q", end, got)
		}
	}
}

func TestUndefinedBehaviourIsNoCauseOfAProgramThatHasGoneOn(t *testing.T) {
	const note = "0x7ffc1: note: pointer points here\n 00 00 00 00\n    ^ \n"
	check(t, stderrOf(t, "ubsan-signed")+"Aborted (core dumped)\n", captured["ubsan-signed"])
	check(t, stderrOf(t, "ubsan-signed")+note, captured["ubsan-signed"])
	check(t, stderrOf(t, "ubsan-signed")+"bash: line 1:  4121 Segmentation fault      ./a.out\n", captured["ubsan-signed"])
	check(t, stderrOf(t, "ubsan-signed")+"Aborted: cannot open mesh.dat\n", outcome{})
	check(t, stderrOf(t, "ubsan-signed")+"step 2\n"+stderrOf(t, "openmpi-segv"), captured["openmpi-segv"])
	for _, name := range []string{"ubsan-signed", "tsan-race"} {
		if TellsOfFault(Find(stderrOf(t, name))) {
			t.Errorf("%s would hide a signal that follows it", name)
		}
	}
}

func TestOnlyAnAbortIsCalledOne(t *testing.T) {
	check(t, "[node1:04121] *** Process received signal ***\n", outcome{})
	check(t, "\nProgram aborted. Backtrace:\n#0  0x55d2 in f\n\tat f.f90:5\n", outcome{"signal", "Aborted", "…at f.f90:5", false})
}

func TestPureVirtualCallIsTheCauseOfItsTerminate(t *testing.T) {
	const call = "pure virtual method called"
	check(t, call+"\n"+stderrOf(t, "libstdc++-terminate"), outcome{"std::terminate", call, "", false})
	check(t, stderrOf(t, "python-key")+call+"\n"+stderrOf(t, "libstdc++-terminate"), captured["python-key"])
}

func TestAnExceptionFollowedByMuchOutputIsNotTheCause(t *testing.T) {
	progress := strings.Repeat("step done\n", 2*maxStray)
	for name := range captured {
		t.Run(name, func(t *testing.T) {
			check(t, stderrOf(t, name)+progress, outcome{})
			check(t, stderrOf(t, name)+progress+stderrOf(t, "openmpi-segv"), captured["openmpi-segv"])
		})
	}
}

func TestAnAbortShowsThatManyLinesWereTheMessageOfAThrow(t *testing.T) {
	lines := strings.Repeat("cell is inverted\n", 2*maxStray)
	want := Exception{Type: "E", Message: strings.TrimSpace("bad mesh\n" + lines)}
	for _, heading := range []string{
		"terminate called after throwing an instance of 'E'\n  what():  bad mesh\n",
		"terminate called after throwing an instance of 'E'\nanother thread's line\n  what():  bad mesh\n",
		"libc++abi: terminating due to uncaught exception of type E: bad mesh\n",
	} {
		if got := FindAborted(heading + lines); got != want {
			t.Errorf("after %q: got %q", heading, got)
		}
		for _, handler := range []string{"Fatal Python error: Aborted\n", "[n:7] *** Process received signal ***\n"} {
			if got := FindAborted(heading + lines + handler); got.Message != want.Message {
				t.Errorf("between %q and %q: got %q", heading, handler, got)
			}
		}
		if got := FindAborted(heading + lines + "free(): double free detected in tcache 2\n"); got.Type != "memory corruption" {
			t.Errorf("after %q and another reason to abort: got %q", heading, got)
		}
		// A shell tells of its child's death, and the program goes on.
		if got := FindAborted(heading + "Aborted\n" + lines); got != (Exception{}) {
			t.Errorf("after %q and a script's output: got %q", heading, got)
		}
	}
	if got := FindAborted(stderrOf(t, "python-key") + lines); got != (Exception{}) {
		t.Errorf("a traceback does not abort, but got %q", got)
	}
}

func TestThreadsThatThrowAtOnceGiveTheFirstException(t *testing.T) {
	const later = "terminate called recursively\n"
	for _, want := range []Exception{
		{Type: "std::runtime_error", Message: "bad mesh"},
		{Type: "E", Message: "bad mesh" + strings.Repeat("\ncell is inverted", 2*maxStray)},
	} {
		writes := []string{"terminate called after throwing an instance of '", want.Type, "'\n", "  what():  ", want.Message, "\n"}
		// Each bit says whether other threads come before one of the writes, or after the last.
		for others := range 1 << (len(writes) + 1) {
			var stderr strings.Builder
			for i, write := range append(writes, "") {
				stderr.WriteString(strings.Repeat(later, 3*(others>>i&1)) + write)
			}
			if got := FindAborted(stderr.String()); got != want {
				t.Errorf("got %q from\n%s", got, &stderr)
			}
		}
	}
	if got := Find(later); !strings.Contains(got.Message, "several threads") {
		t.Errorf("got %q, which does not say what calls it recursively", got)
	}
	// Such a thread aborts at once, and so may cut the report short.
	const heading = "terminate called after throwing an instance of '"
	for rest, want := range map[string]string{
		later:                            "std::terminate",
		later + "Aborted\n":              "std::terminate",
		later + "std::bad_alloc":         "std::bad_alloc",
		"std::bad_alloc" + later:         "std::bad_alloc",
		"std::bad_alloc" + later + "'\n": "std::bad_alloc",
	} {
		if got := Find(heading + rest); got.Type != want {
			t.Errorf("got %q from %q, want the type %s", got, rest, want)
		}
	}
}

func TestLongReportsAreFoundAndBounded(t *testing.T) {
	const frame = "  File \"a.py\", line 1, in f\n    f()\n"
	for stderr, want := range map[string]outcome{
		traceback + "\n" + strings.Repeat(frame, 1500) + "KeyError: 'lr'\n":                          {"KeyError", "'lr'", keyStack, false},
		"ne 1, in f\n    f()\n" + strings.Repeat(frame, 1500) + "KeyError: 'lr'\n":                   {"KeyError", "'lr'", "…KeyError: 'lr'", false},
		traceback + "\n" + frame + "E: keys:\n" + strings.Repeat("\tsize mismatch\n", 1000):          {"E", "keys:…mismatch", pythonStack, false},
		"panic: bad\n\n" + strings.Repeat("goroutine 1 [select]:\nmain.f()\n\ta.go:1\n\n", 1000):     {"panic", "bad", "goroutine 1…a.go:1", false},
		"terminate called after throwing an instance of 'E'\n  what():  " + strings.Repeat("π", 9e3): {"E", "π…π", "", false},
	} {
		check(t, stderr, want)
		checkFit(t, Find(stderr))
	}
}

func TestEarlierOutputAndWhereItIsCutChangeNothing(t *testing.T) {
	noise := []string{
		"\n", "loading π\n", "  indented\n", "[rank3]: step 7\n", "2026-01-02 retry: Connection reset by peer\n",
		" 40%|####      | 4/10\n", "a.py:3: UserWarning: slow\n  warn()\n",
		stderrOf(t, "python-chain"), stderrOf(t, "python-group"), stderrOf(t, "java-reset"), stderrOf(t, "rust-pipe"),
	}
	for name, want := range captured {
		if want.typ == "" {
			continue
		}
		t.Run(name, func(t *testing.T) {
			stderr := stderrOf(t, name)
			alone := Find(stderr)
			// Only a fatal report displaces a recent one.
			kinds := len(noise)
			if Find(stderrOf(t, "python-key")+stderr) != alone {
				kinds -= 4
			}
			rng := rand.New(rand.NewPCG(1, 2))
			for range 100 {
				var before string
				for range rng.IntN(12) {
					before += noise[rng.IntN(kinds)]
				}
				before = tail.Clean(before[rng.IntN(len(before)+1):]) + "running\n"
				if got := Find(before + stderr); got != alone {
					t.Fatalf("after %q\n got %q\nwant %q", before, got, alone)
				}
			}
		})
	}
}

func TestAReportCutAnywhereGivesSomethingFitToPrint(t *testing.T) {
	for name := range captured {
		stderr := stderrOf(t, name)
		for i := 0; i < len(stderr); i += 1 + len(stderr)/100 {
			checkFit(t, Find(tail.Clean(stderr[i:])))
			checkFit(t, Find(tail.Clean(stderr[:i])))
		}
	}
}

func FuzzFind(f *testing.F) {
	for name := range captured {
		f.Add(stderrOf(f, name))
	}
	f.Fuzz(func(t *testing.T, text string) {
		text = tail.Clean(text)
		checkFit(t, FindAborted(text))
		e := Find(text)
		checkFit(t, e)
		if e.Type == "" && e != (Exception{}) {
			t.Errorf("%q has no type", e)
		}
		IsConsequence(e, text)
		Reason(e, text)
		if key := Key(text); Key(key) != key {
			t.Errorf("the key %q has another key, %q", key, Key(key))
		}
	})
}

// The speed should not fall as the size grows.
func BenchmarkFind(b *testing.B) {
	for _, size := range []int{64 << 10, 1 << 20} {
		for name, line := range map[string]string{"log": "step 7 done\n", "headings": traceback + "\n", "blank": "\n"} {
			stderr := strings.Repeat(line, size/len(line))
			b.Run(fmt.Sprint(name, "/", size), func(b *testing.B) {
				b.SetBytes(int64(len(stderr)))
				for b.Loop() {
					Find(stderr)
				}
			})
		}
	}
}
