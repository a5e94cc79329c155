//go:build linux

package test

import (
	"context"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/test/internal/proc"
	"github.com/golaunch/golaunch/test/internal/tools"
)

func TestInteractiveRankAloneGetsKeysAndSizes(t *testing.T) {
	testenv.Long(t, "many terminals")
	everywhere(t, func(t *testing.T, p place) {
		term := p.golaunch(t, 2, with("-l --output-filename out --interactive 1", except(1,
			`trap 'echo caught; caught=1' INT; trap 'stty size' WINCH; stty size </dev/tty
			until [ "$caught" ]; do sleep 0.05; done; printf 'name? '; read name; echo "read <$name>"; touch read`,
			`cat; probe await speak; echo other; probe await read`))...).onTerminal()
		before := term.modes()
		term.start().await(1, "40 200")
		term.resize(31, 99).await(1, "31 99")
		term.press(ctrlC).await(1, "name? ")
		term.press("a"+ctrlBracket+ctrlBracket).await(1, "name? a^]")
		term.write("speak", "").await(1, "\r\x1b[K[0] other\r\nname? a^]")
		term.press("b\r").exits(0)
		term.shows("\r\nread <a\x1db>\r\n")
		term.hasModes(before)
		if text := readFile(t, term.path("out/1/rank.1/stdout")); !strings.Contains(text, "read <a\x1db>\n") {
			t.Errorf("the rank's file holds %q", text)
		}
	})
}

func TestInteractiveRankLosesNoOutputAndIsReported(t *testing.T) {
	t.Parallel()
	needHosts(t)
	term := golaunch(t, with("--fan-out 2 -H node[1-4] --interactive 3", except(3, "seq 50000", "true"))...).onTerminal()
	term.exits(0)
	if n := strings.Count(term.stdout.String(), "\r\n"); n != 50001 { // with our own line
		term.fatalf("the terminal got %d lines", n)
	}

	term = golaunch(t, with("-H node1 --max-restarts 1 --interactive 0", script(
		`echo attempt $GOLAUNCH_RESTART; read word; printf 'Traceback (most recent call last):\n  File "a.py", line 1, in f\nKeyError: %s\n' $word >&2; exit 3`))...).onTerminal()
	term.start().await(1, "attempt 0")
	term.press("first\n").await(1, "attempt 1")
	term.press("second\n").exits(3)
	term.shows("golaunch: rank 0 on node1 failed: KeyError: second")
}

func TestNextProcessOfTheInteractiveRankWaitsForASlowTerminal(t *testing.T) {
	testenv.Long(t, "more than a host's timeout")
	eachCase(t, map[string]string{"replaced": "--replace-ranks 1", "restarted": "--max-restarts 1"}, func(t *testing.T, flags string) {
		const rank = `[ $GOLAUNCH_RESTART = 1 ] && exit; ` + fillsPipe + "; touch failed; exit 1"
		golaunch(t, with("--host-timeout 4s --interactive 0 "+flags, script(rank))...).onTerminal().stallsAfter("failed", 6*time.Second).exits(0)
	})
}

func TestEndOfTheJobWaitsForASlowTerminal(t *testing.T) {
	testenv.Long(t, "more than a host's timeout")
	t.Parallel()
	term := golaunch(t, with("--host-timeout 4s --interactive 0", script("seq 30000; touch ended"))...).onTerminal().stallsAfter("ended", 14*time.Second)
	term.exits(0)
	term.shows("\n30000\r\n")
}

func TestQuitKeysDoNotWaitForAFloodToBeShown(t *testing.T) {
	testenv.Long(t, "many terminals")
	t.Parallel()
	needHosts(t)
	term := golaunch(t, with("-H node1 --interactive 0", script(fillsPipe+"; touch full; "+forever))...).onTerminal()
	term.drain = func() {
		for err := error(nil); err == nil; time.Sleep(50 * time.Millisecond) {
			_, err = io.CopyN(&term.stdout, term.master, 512)
		}
	}
	term.start().until("the flood to be held up", func() bool { return term.has("full") })
	term.press(ctrlBracket + "q").exits(143)
}

// stallsAfter starts the job, and reads nothing until some time after a file has appeared.
func (term *terminal) stallsAfter(file string, stall time.Duration) *terminal {
	reading, read := context.WithCancel(term.t.Context())
	drain := term.drain
	term.drain = func() {
		<-reading.Done()
		drain()
	}
	term.start().until("the file "+file, func() bool { return term.has(file) })
	time.AfterFunc(stall, read)
	return term
}

func TestInteractiveRankIsSeenOnATerminalThatWasOpenedForReading(t *testing.T) {
	t.Parallel()
	testenv.Long(t, "many terminals")
	term := golaunch(t, "--interactive", "0", "echo", "hello").within(`("$@" </dev/tty >log 2>&1); exit $?`).onTerminal()
	term.exits(0)
	term.shows("hello")
}

func TestInteractiveRankLosesNoOutputOnATerminalThatBecomesNonBlocking(t *testing.T) {
	t.Parallel()
	testenv.Long(t, "many terminals")
	term := golaunch(t, with("--interactive 0", script("touch up; probe await go; seq 200000"))...).
		within(`{ probe await up; dd if=/dev/null oflag=nonblock status=none; touch go; } & exec "$@"`).onTerminal()
	term.exits(0)
	if n := strings.Count(term.stdout.String(), "\r\n"); n != 200001 { // with our own line
		term.fatalf("the terminal got %d lines", n)
	}
}

func TestTerminalReturnsToGolaunchWhenTheInteractiveRankHasEnded(t *testing.T) {
	t.Parallel()
	testenv.Long(t, "many terminals")
	term := golaunch(t, with("-np 2 --interactive 0", except(0, "trap '' HUP; sleep 3600 & "+reader, forever))...).onTerminal()
	before := term.modes()
	term.start().await(1, "is up")
	term.press("\n").until("the terminal's own modes", func() bool { return term.modes() == before })
	term.press(ctrlC).exits(130)
}

func TestTerminalIsRestoredHoweverGolaunchEnds(t *testing.T) {
	t.Parallel()
	testenv.Long(t, "many terminals")
	for name, test := range map[string]struct {
		end    func(*terminal)
		status int
	}{
		"keys":  {func(term *terminal) { term.press(ctrlBracket + "q") }, 143},
		"HUP":   {func(term *terminal) { term.signal(unix.SIGHUP) }, 129},
		"crash": {func(term *terminal) { term.signal(unix.SIGSEGV) }, 2},
		"KILL":  {func(term *terminal) { term.signal(unix.SIGKILL) }, 137},
	} {
		t.Run(name, func(t *testing.T) {
			term := golaunch(t, with("--interactive 0", script("echo is up; "+forever))...).onTerminal()
			before := term.modes()
			term.start().await(1, "is up")
			if term.modes().Lflag&(unix.ISIG|unix.ICANON|unix.ECHO) != 0 {
				term.fatalf("the terminal is not raw")
			}
			test.end(term)
			term.exits(test.status)
			term.hasModes(before)
		})
	}
}

func TestSuspendedInteractiveJobLeavesTheTerminalToTheShell(t *testing.T) {
	t.Parallel()
	needHosts(t)
	shell := golaunch(t, with("-H node1 --interactive 0", script(reader))...).inShell()
	before := shell.modes()
	shell.press("\"$@\"\n").await(1, "is up")
	shell.press(ctrlBracket+"z").await(1, "Stopped")
	shell.hasModes(before)
	shell.until("the rank to stop", func() bool { return slices.ContainsFunc(shell.ranks(), proc.Process.Stopped) })

	shell.press("bg\n").until("the rank to go on", func() bool { return !slices.ContainsFunc(shell.ranks(), proc.Process.Stopped) })
	shell.press("echo shell got $((6 * 7))\n").await(1, "shell got 42")
	shell.hasModes(before)
	shell.press("fg; exit\n").until("the terminal to be raw again", func() bool { return shell.modes() != before })
	shell.press("again\n").exits(0)
	shell.shows("read <again>")
}

func TestSuspensionReachesTheForegroundOfTheRanksTerminal(t *testing.T) {
	t.Parallel()
	testenv.Long(t, "many terminals")
	for name, program := range map[string][]string{
		"a shell":             {"bash", "--norc", "-mc", "sleep 79; exit"},
		"a shell in a script": {"sh", "-c", `bash --norc -mc "sleep 79; exit"; exit`},
		"a shell in a shell":  {"bash", "--norc", "-mc", `bash --norc -ic "sleep 79; exit"; exit`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			shell := golaunch(t, with("--interactive 0", program)...).inShell()
			stopped := func() bool { return slices.ContainsFunc(shell.named("sleep"), proc.Process.Stopped) }
			shell.press("\"$@\"\n").await(1, "has the terminal").until("the program", func() bool { return shell.running("sleep 79") == 1 })
			shell.press(ctrlBracket+"z").await(1, "Stopped").until("the program to stop", stopped)
			before := shell.modes()
			shell.press("fg; exit\n").until("the program to go on", func() bool { return !stopped() && shell.modes() != before })
			shell.press(ctrlBracket + "q").exits(143)
		})
	}
}

func TestFlagsThatReachOneRankAreRefusedInWords(t *testing.T) {
	t.Parallel()
	testenv.Long(t, "many commands")
	for flags, fact := range map[string]string{
		"--interactive 0":                   "stdin is none",
		"--interactive all":                 "not a rank",
		"--interactive 0 --detach":          "--enter",
		"--interactive 1 -np 2 --stdin 0":   "drop --stdin",
		"--interactive 0 --stall-timeout 9": "--stall-timeout",
		"--rank 1":                          "goes with --enter",
		"--enter 1":                         "--rank",
		"--enter 1 --rank 0 -np 2":          "has no effect with --enter",
		"--enter 1 --rank 0 --stop 1":       "a command of its own",
		"--enter 99999999 --rank 0":         "no such job",
	} {
		watched(golaunch(t, with(flags, script("echo started"))...)).exits(125).reports(fact).prints()
	}
	term := golaunch(t, "-np", "2", "--interactive", "2", "true").onTerminal()
	term.exits(125)
	term.shows("the ranks are 0 to 1")
}

func TestCtrlCBreaksIntoGdbOnADeadlockedRankAndTheJobLives(t *testing.T) {
	each(t, oneOfEachFamily, func(t *testing.T, lib library) {
		needHosts(t)
		testenv.Program(t, "gdb")
		program := lib.program(t, "deadlock")
		term := golaunch(t, "--interactive", "1", "-hosts", "node1,node2", "-n", "1", program, ":",
			"-n", "1", "gdb", "-q", "-nx", "-iex", "set style enabled off", "-ex", "run", program).onTerminal()
		term.start().await(2, " waits")
		term.breakIn()
		term.press("continue\n").await(1, "Continuing")
		term.write("go", "").await(1, "rank 0 got 1").await(1, "rank 1 got 0").await(1, "exited normally")
		term.press("quit\n").exits(0)
	})
}

func TestTorchBreakpointWorksOnTheInteractiveRank(t *testing.T) {
	t.Parallel()
	needHosts(t)
	python := tools.Conda("torch") + "/bin/python"
	needFiles(t, python)
	source, err := os.ReadFile("testdata/torch_breakpoint.py")
	check(t, err)
	term := golaunch(t, "-H", "node1,node2", "--interactive", "1", python, "fit.py").write("fit.py", string(source)).onTerminal()
	term.start().await(1, "(Pdb) ")
	term.press("up\n").await(2, "(Pdb) ")
	term.press("p total.add_(40)\n").await(1, "tensor([42])")
	term.press("continue\n").exits(0)
	term.shows("rank 0: sum 43")
	term.shows("rank 1: sum 43")
}
