//go:build linux

package test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/launcher"
	"github.com/golaunch/golaunch/test/internal/proc"
)

const firstCrash, secondCrash = "first at crasher.cpp:9", "second at crasher.cpp:10"

var crasherPath struct {
	sync.Mutex
	path string
}

// crasher returns the path of testdata/fail/crasher.cpp, compiled.
func crasher(t *testing.T) string {
	t.Helper()
	testenv.Long(t, "a debugger")
	testenv.Program(t, "gdb")
	c := &crasherPath
	c.Lock()
	defer c.Unlock()
	if c.path == "" {
		c.path = compileCXX(t, "crasher", "-g", "-pthread")
	}
	return c.path
}

// crashedAt checks that the cause's stack starts with a frame, in both reports.
func (j *job) crashedAt(frame string) *job {
	j.t.Helper()
	j.wait()
	cause := j.report().Cause
	if cause != nil && strings.Contains(cause.StackError, "may not attach") {
		testenv.Missing(j.t, "permission to attach to a process: "+cause.StackError)
	}
	if cause == nil || !strings.HasPrefix(cause.Stack, frame) {
		j.fatalf("want a stack from %q, got %+v", frame, cause)
	}
	return j.says(":\n    " + frame)
}

// withGdb gives the job's ranks a script for gdb.
func (j *job) withGdb(text string) *job { return j.withStandIn("gdb", text) }

// withStandIn puts a script on PATH in a program's place. It runs in the job's directory.
func (j *job) withStandIn(program, text string) *job {
	j.write(program, "#!/bin/sh\ncd "+j.Dir+"\n"+text+"\n")
	check(j.t, os.Chmod(j.path(program), 0o755))
	return j.setenv("PATH=" + j.Dir + ":" + binDir() + ":/usr/bin:/bin")
}

// needCoreFiles ends a test on a machine that sends its cores elsewhere.
func needCoreFiles(t *testing.T) {
	t.Helper()
	pattern, err := os.ReadFile("/proc/sys/kernel/core_pattern")
	check(t, err)
	var limit unix.Rlimit
	check(t, unix.Getrlimit(unix.RLIMIT_CORE, &limit))
	if !strings.HasPrefix(string(pattern), "core") || limit.Max != unix.RLIM_INFINITY {
		testenv.Missing(t, fmt.Sprintf("core files in the working directory: kernel.core_pattern is %q, and the hard limit %d", pattern, limit.Max))
	}
}

func TestRemoteSegfaultUnderMPIHasItsLineInBothReports(t *testing.T) {
	each(t, []library{mpich4, mpich5, openmpi5}, func(t *testing.T, lib library) {
		needHosts(t)
		testenv.Program(t, "gdb")
		j := recorded(golaunch(t, "--stacks", "-H", "node2:3", lib.program(t, "crash"))).within(`ulimit -c 0; exec "$@"`)
		j.exits(139).crashedAt("edge at crash.c:7\n").blames("signal", 2, "node2")
		if cores, _ := filepath.Glob(j.path("core*")); len(cores) > 0 {
			j.fatalf("nobody asked for %q", cores)
		}
	})
}

func TestStackOverflowUnderOpenMPIHasAStack(t *testing.T) {
	each(t, []library{openmpi4}, func(t *testing.T, lib library) {
		testenv.Program(t, "gdb")
		j := recorded(golaunch(t, "--stacks", "-np", "3", lib.program(t, "crash"), "overflow"))
		j.within(`ulimit -s 8192; exec "$@"`).exits(139).crashedAt("descend at crash.c:")
		j.reports("[that frame repeats]", "[outer frames left out]")
	})
}

func TestRemoteThrowUnderOpenMPIHasItsLineInBothReports(t *testing.T) {
	each(t, []library{openmpi4, openmpi5}, func(t *testing.T, lib library) {
		needHosts(t)
		testenv.Program(t, "gdb")
		program := compileCXX(t, "thrower", "-g", "-DOMPI_SKIP_MPICXX", "-I"+filepath.Dir(lib.Header), lib.File, "-Wl,-rpath,"+filepath.Dir(lib.File))
		j := recorded(golaunch(t, "--stacks", "-H", "node1,node2", program)).exits(134).crashedAt("refine at thrower.cpp:8\n")
		if e := j.blames("signal", 1, "node2").Exception; e.Message != "cell 7 has no volume" {
			j.fatalf("the exception is %+v", e)
		}
		j.reports("*** Process received signal ***") // its own handler has run
	})
}

func TestCrashIsFoundInThreadsHandlersAndWrappers(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		script string
		status int
	}{
		"thread":                 {"exec $0 thread", 139},
		"handler that aborts":    {"exec $0 abort", 134},
		"handler that returns":   {"exec $0 restore", 139},
		"handler that is reset":  {"exec $0 sysv", 139},
		"beside such a handler":  {"exec $0 once", 139},
		"wrapper that raises":    {"timeout 3600 $0 first; exit $?", 139},
		"after its own child":    {"$0 second; exec $0 first", 139},
		"after an earlier crash": {"$0 second; $0 first; exit $?", 139},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			recorded(golaunch(t, "--stacks", "-np", "1", "sh", "-c", test.script, crasher(t))).exits(test.status).crashedAt(firstCrash)
		})
	}
}

func TestStackIsTakenThoughTheJobHasAnotherPython(t *testing.T) {
	t.Parallel()
	j := recorded(golaunch(t, "--stacks", "-np", "1", crasher(t), "first"))
	j.setenv("PYTHONHOME=" + j.Dir).exits(139).crashedAt(firstCrash)
}

func TestCrashOfAnMPIProgramIsShownThoughAPipeHidesItsStatus(t *testing.T) {
	each(t, []library{mpich4, openmpi5}, func(t *testing.T, lib library) {
		testenv.Program(t, "gdb")
		j := recorded(golaunch(t, "--stacks", "-np", "3", "sh", "-c", "$0 2>&1 | cat >/dev/null", lib.program(t, "crash")))
		j.within(`ulimit -c 0; exec "$@"`).exits(1).crashedAt("edge at crash.c:7\n").reports("died of SIGSEGV", "pipefail")
	})
}

func TestCrashBehindAPipeIsShownThoughNoRankIsLeftInMPI(t *testing.T) {
	t.Parallel()
	j := recorded(golaunch(t, "--stacks", "-np", "1", "sh", "-c", "ulimit -c 0; probe pmi init; $0 first | cat", crasher(t)))
	j.exits(0).reports("died of SIGSEGV", firstCrash)
}

func TestPythonsStackStandsApartFromThatOfACrash(t *testing.T) {
	t.Parallel()
	rank := "$0 first; " + testenv.Program(t, systemPython) + " -c 'raise ValueError(1)'"
	j := recorded(golaunch(t, "--stacks", "-np", "1", "sh", "-c", rank, crasher(t)))
	j.exits(1).crashedAt(firstCrash).says("\n  Python's stack:\n    Traceback")
}

func TestReplacedCrashShowsItsStackOnce(t *testing.T) {
	t.Parallel()
	j := golaunch(t, with("--stacks --replace-ranks 2", script(`[ $GOLAUNCH_RESTART = 2 ] || exec `+crasher(t)+` first`))...).exits(0)
	if strings.Count(j.stderr.String(), "main at crasher.cpp:") != 1 {
		j.fatalf("want one stack for two like crashes")
	}
}

func TestIdenticalCrashesFold(t *testing.T) {
	t.Parallel()
	rank := `case $RANK in 0) exec $0 first;; esac; probe await go; case $RANK in 1) exec $0 first;; *) exec $0 second;; esac`
	j := recorded(golaunch(t, "-v", "--stacks", "--keep-going", "-np", "4", "sh", "-c", rank, crasher(t)))
	j.start().awaitReport("rank exited").write("go", "").exits(139).crashedAt(firstCrash)
	j.says("rank 1 failed the same way", "ranks 2-3 also failed: SIGSEGV", ", in "+secondCrash)
}

func TestCrashIsBlamedThoughOthersFailBeforeGdbEnds(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		j := recorded(p.golaunch(t, 2, with("-v --stacks", except(1, "exec "+crasher(t)+" first", "probe await go; exit 7"))...))
		j.withGdb(`probe await ` + j.path("finish") + `; exec /usr/bin/gdb "$@"`).start()
		j.awaitReport("rank crashed").write("go", "").awaitReport("stopping the ranks").write("finish", "")
		j.exits(139).crashedAt(firstCrash).says("rank 0 also failed: exit code 7").blames("signal", 1, "")
	})
}

func TestScriptGoesOnOnlyWhenTheCopyOfItsProgramHasGone(t *testing.T) {
	t.Parallel()
	// A file that is being run cannot be written. The first thread would end the process with 0.
	const rank = "cp $0 mine; ./mine detached; echo $?; cat $0 >mine"
	golaunch(t, "--stacks", "-np", "1", "sh", "-c", rank, crasher(t)).withGdb("sleep 3").exits(0).prints("139")
}

func TestCrashWithinAScriptIsBlamedThoughOthersFailBeforeGdbEnds(t *testing.T) {
	t.Parallel()
	start := func(grace string) *job {
		j := recorded(golaunch(t, with("-v --stacks -np 2 --grace "+grace, except(1, crasher(t)+" first; exit $?", "probe await go; exit 7"))...))
		j.withGdb(`probe await finish; exec /usr/bin/gdb "$@"`).start()
		return j.awaitReport("rank crashed").write("go", "").awaitReport("stopping the ranks")
	}
	start("1h").write("finish", "").exits(139).crashedAt(firstCrash).says("rank 0 also failed: exit code 7")
	start("0").exits(139).says("no stack of crasher", "SIGSEGV", "golaunch stopped the script")
}

func TestRankGetsItsSignalWhileItsChildWaitsForGdb(t *testing.T) {
	t.Parallel()
	const rank = `trap "echo saved; touch finish; exit 0" TERM; $0 first & wait`
	j := golaunch(t, "-v", "--stacks", "--grace", "1h", "-np", "1", "sh", "-c", rank, crasher(t)).withGdb("probe await finish")
	j.start().awaitReport("rank crashed").signal(unix.SIGTERM).exits(143).prints("saved")
}

func TestScriptThatSurvivesACrashIsStoppedAndCanStall(t *testing.T) {
	t.Parallel()
	rank := "$0 first; echo survived; " + forever
	j := golaunch(t, "-v", "--stacks", "--grace", "1h", "-np", "1", "sh", "-c", rank, crasher(t)).withGdb("sleep 1")
	j.start().await(1, "survived").signal(unix.SIGTERM).exits(143)
	golaunch(t, "--stacks", "--stall-timeout", "1", "-np", "1", "sh", "-c", rank, crasher(t)).withGdb("true").exits(124)
}

func TestWaitForGdbIsNoStall(t *testing.T) {
	t.Parallel()
	for _, crash := range []string{"exec $0 first", "$0 first; exit $?"} {
		// Output keeps a slow start from counting as a stall.
		rank := "[ $GOLAUNCH_RESTART = 1 ] && exit; (until [ -e traced ]; do echo; sleep 0.1; done) & " + crash
		j := golaunch(t, "--stacks", "--stall-timeout", "3", "--replace-ranks", "1", "-np", "1", "sh", "-c", rank, crasher(t))
		j.withGdb("touch traced; sleep 4").exits(0).reports("replacing rank 0")
	}
}

func TestGdbThatHangsDoesNotHoldUpTheEnd(t *testing.T) {
	t.Parallel()
	start := func(grace string) *job {
		j := recorded(golaunch(t, "-v", "--stacks", "--grace", grace, "-np", "1", crasher(t), "first")).withGdb("exec sleep 3600")
		return j.start().awaitReport("rank crashed")
	}
	start("0").signal(unix.SIGTERM).exits(139).says("no stack: ").blames("signal", 0, "")
	twice := start("1h").signal(unix.SIGINT).awaitReport("stopping the ranks").signal(unix.SIGINT)
	twice.exits(139).omits("may still be running").says("no stack: the job ended").blames("signal", 0, "")
}

func TestRestartWhileGdbRunsHidesNoCrash(t *testing.T) {
	t.Parallel()
	rank := `[ $GOLAUNCH_RESTART = 1 ] || exec $0 first`
	j := golaunch(t, "-v", "--stacks", "--grace", "1h", "-np", "1", "sh", "-c", rank, crasher(t)).withGdb("probe await finish")
	id := fmt.Sprint(j.start().awaitReport("rank crashed").Process.Pid)
	golaunch(t, "--restart", id, "--rank", "0").exits(125).says("it has crashed")
	golaunch(t, "--restart", id).exits(0)
	j.write("finish", "").exits(0).reports("restarting, as asked", "SIGSEGV")
}

func TestCrashInALibraryOfARelativePathHasItsLine(t *testing.T) {
	t.Parallel()
	crasher(t)
	library := compileCXX(t, "crasher", "-g", "-shared", "-fPIC")
	for _, way := range []string{"first", "chdir"} {
		rank := `cp $0 libcrasher.so && g++ -o main ./libcrasher.so && exec ./main ` + way
		recorded(golaunch(t, "--stacks", "-np", "1", "sh", "-c", rank, library)).exits(139).crashedAt(firstCrash)
	}
}

func TestStackIsTrueThoughItsFilesAreRebuiltMeanwhile(t *testing.T) {
	t.Parallel()
	program, library := crasher(t), compileCXX(t, "crasher", "-g", "-shared", "-fPIC")
	run := func(rank string, args ...string) *job {
		return recorded(golaunch(t, with("--stacks -np 1 sh -c", append([]string{rank}, args...))...)).exits(139)
	}
	run(`cp $0 main && cp /bin/true new && exec ./main rename new main`, program).crashedAt(firstCrash)
	const withLibrary = `cp $0 plugin && cp $0 new && g++ -o main ./plugin && exec ./main rename new plugin`
	run(withLibrary, library).crashedAt("?? in plugin, which has been rebuilt")
	const besideIt = `cp $1 libother.so && cp $1 new && LD_PRELOAD="$LD_PRELOAD ./libother.so" exec $0 rename new libother.so`
	run(besideIt, program, library).crashedAt(firstCrash).says("main at crasher.cpp")
}

func TestCrashIsToldThoughItsHostGoesWhileGdbRuns(t *testing.T) {
	run := func(t *testing.T, lose injector, flags string) *job {
		g := borrowGroup(t)[:2]
		flags = fmt.Sprintf("-v --stacks -H %s %s", g[0].Name, strings.Replace(flags, "SPARE", g[1].Name, 1))
		j := golaunch(t, with(flags, []string{"sh", "-c", "[ $GOLAUNCH_RESTART = 1 ] || exec $0 first", crasher(t)})...)
		j.withGdb("exec sleep 3600").start().awaitReport("rank crashed")
		lose(t, g[0])
		return j
	}
	t.Run("killed", func(t *testing.T) {
		t.Parallel()
		run(t, killingDaemon, "").exits(125).says("while gdb read the crash of rank 0")
	})
	t.Run("shutting down", func(t *testing.T) {
		t.Parallel()
		run(t, terminatingDaemon, "--grace 0.1 --replace-ranks 1 --spare-hosts SPARE").exits(0).reports("before its host was lost", "failed: SIGSEGV")
	})
}

func TestSuspensionWhileGdbRunsKeepsAScriptsStack(t *testing.T) {
	t.Parallel()
	j := recorded(golaunch(t, "-v", "--stacks", "-np", "1", "sh", "-c", "$0 first || exit 1", crasher(t)))
	j.withGdb(`probe await finish; /usr/bin/gdb "$@"; touch traced`).start().awaitReport("rank crashed").signal(unix.SIGTSTP)
	j.eventually("the ranks to stop", func() bool { return slices.ContainsFunc(j.ranks(), proc.Process.Stopped) })
	j.write("finish", "").eventually("gdb", func() bool { _, err := os.Stat(j.path("traced")); return err == nil })
	time.Sleep(7 * time.Second) // longer than a script has to fail in
	j.signal(unix.SIGCONT).exits(1).crashedAt(firstCrash)
}

func TestReportSaysWhyACrashHasNoStack(t *testing.T) {
	t.Parallel()
	program := crasher(t)
	j := recorded(golaunch(t, "--stacks", "-np", "1", program, "first")).setenv("PATH=/nowhere")
	if why := j.exits(139).says("no stack: gdb is not on the host's PATH").blames("signal", 0, "").StackError; why == "" {
		j.fatalf("the JSON report does not say why")
	}
	golaunch(t, "--stacks", "-np", "1", "env", "-u", "LD_PRELOAD", program, "first").exits(139).says("no stack: it died without golaunch's signal handler")
	golaunch(t, "--stacks", "-np", "1", "sh", "-c", "env -i $0 first; exit $?", program).exits(139).says("no stack: if the code is that of a program that crashed, it died without")
	golaunch(t, "-np", "1", program, "first").exits(139).omits("stack")
}

func TestStacksLeaveProgramsAndToolsAsTheyAre(t *testing.T) {
	t.Parallel()
	program := crasher(t)
	run := func(args ...string) *job { return golaunch(t, with("--stacks -np 1", args)...) }
	run(program, "ask").succeeds()
	run("sh", "-c", "$0 first 2>/dev/null; true", program).exits(0).omits("golaunch:")
	run(compileCXX(t, "crasher", "-pthread", "-fsanitize=address"), "first").exits(1).says("AddressSanitizer: SEGV")
	run(compileCXX(t, "crasher", "-pthread", "-fsanitize=address", "-DOWN_ASAN_OPTIONS"), "first").setenv("ASAN_OPTIONS=exitcode=7").exits(7).says("AddressSanitizer: SEGV")
	run(testenv.Program(t, "strace"), "-f", "-e", "trace=none", program, "first").exits(139).reports("killed by SIGSEGV").says("under a debugger or strace")
	run(testenv.Program(t, "valgrind"), "--tool=none", program, "first").exits(139).reports("(crasher.cpp:9)")
}

func TestNestedJobKeepsTheUsersPreloadAndNotTheHandler(t *testing.T) {
	t.Parallel()
	j := golaunch(t, "--stacks", "-np", "1", "-x", "LD_PRELOAD=libm.so.6", built(t).checked, "-np", "1", "sh", "-c", "echo $LD_PRELOAD/$GOLAUNCH_CRASH")
	j.succeeds().prints("libm.so.6/")
}

func TestRankErrorHasTheStack(t *testing.T) {
	t.Parallel()
	job := launcher.Command(t.Context(), crasher(t), "first")
	job.Ranks, job.Stacks, job.Dir, job.Daemons = 1, true, t.TempDir(), []string{built(t).checked}
	err := job.Run()
	e, ok := errors.AsType[*launcher.RankError](err)
	if ok && strings.Contains(e.NoStack, "may not attach") {
		testenv.Missing(t, "permission to attach to a process: "+e.NoStack)
	}
	if !ok || e.Signal != "SIGSEGV" || !strings.HasPrefix(e.Stack, firstCrash+"\nmain at ") {
		t.Errorf("got %#v", err)
	}
}

func TestReportSaysWhereTheCoreIs(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		needCoreFiles(t)
		cores := func(j *job) *job { return recorded(j).within(`ulimit -Sc unlimited; exec "$@"`).exits(139) }
		hasCore := func(j *job, dir string) {
			t.Helper()
			found, _ := filepath.Glob(filepath.Join(j.Dir, dir, "core*"))
			if cause := j.blames("signal", 0, ""); len(found) != 1 || cause.CoreFile != found[0] {
				j.fatalf("the report has the core %q, and the folder %q", cause.CoreFile, found)
			}
			j.says("and dumped core", "its core is "+found[0]+" on ")
		}
		hasCore(cores(p.golaunch(t, 1, script("kill -SEGV $$")...)), "")
		recorded(p.golaunch(t, 1, with("--replace-ranks 1", script(`[ $GOLAUNCH_RESTART = 1 ] || kill -SEGV $$`))...)).
			within(`ulimit -Sc unlimited; exec "$@"`).exits(0).reports("its core is /")
		moves := script("mkdir sub; cd sub; kill -SEGV $$")
		cores(p.golaunch(t, 1, moves...)).says("its core should be /", "unless it had changed its directory")
		cores(p.golaunch(t, 1, script("sh -c 'kill -SEGV $$'; mkdir sub; cd sub; kill -SEGV $$")...)).omits("its core is")
		hasCore(cores(p.golaunch(t, 1, with("--stacks", moves)...).withGdb("true")), "sub")
		hasCore(cores(p.golaunch(t, 1, with("--stacks", script("sh -c 'kill -SEGV $$'; rm core*; kill -SEGV $$"))...).withGdb("true")), "")
		anothers := script(`env -i sh -c 'kill -SEGV $$'; ulimit -c 0; sh -c 'kill -SEGV $$'; exit $?`)
		cores(p.golaunch(t, 1, with("--stacks", anothers)...).withGdb("true")).omits("its core")
	})
}

func TestCoreAmongShippedFilesComesWithAWarning(t *testing.T) {
	t.Parallel()
	needHosts(t)
	needCoreFiles(t)
	j := golaunch(t, with("-H node1 --ship input", script("ulimit -c unlimited; kill -SEGV $$"))...).write("input", "")
	j.exits(139).says("it may be removed with the shipped files, unless --collect names core")
	j = golaunch(t, with("--stacks -H node1 --ship input --collect out", script("mkdir out; cd out; ulimit -c unlimited; kill -SEGV $$"))...)
	j.write("input", "").withGdb("true").exits(139).says("--collect brings it to the head, as out/core")
}
