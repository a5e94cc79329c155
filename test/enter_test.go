//go:build linux

package test

import (
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/test/internal/cluster"
	"github.com/golaunch/golaunch/test/internal/proc"
)

// enterable is a rank that says who it is, and ends when the test writes the file go.
var enterable = script(`echo $$ >pid.$GOLAUNCH_RANK; echo up; exec probe await go`)

// enter prepares golaunch --enter for a [watched] job, once that can be found.
func (j *job) enter(rank int, command ...string) *job {
	j.t.Helper()
	j.until("the status socket", func() bool { return j.has("status/" + j.number()) })
	return golaunch(j.t, with(fmt.Sprint("--enter ", j.number(), " --rank ", rank), command)...).
		setenv("GOLAUNCH_STATUS_DIR="+j.path("status"), "XDG_STATE_HOME="+j.path("state"))
}

// running counts the job's processes that have these arguments.
func (j *job) running(args string) (n int) {
	for _, p := range j.processes() {
		if strings.Join(p.Args(), " ") == args {
			n++
		}
	}
	return n
}

func TestEnteredCommandRunsBesideItsRank(t *testing.T) {
	testenv.Long(t, "many commands")
	everywhere(t, func(t *testing.T, p place) {
		j := watched(p.golaunch(t, 2, with("-x MINE=yes", enterable)...)).start().await(2, "up")
		j.enter(1, script(`test $GOLAUNCH_PID = $(cat pid.1) && kill -0 $GOLAUNCH_PID && echo $GOLAUNCH_RANK $MINE $PWD
			env | grep -E '^(PMI_|PMIX_|OMPI_COMM|GOLAUNCH_ERROR)'; test -t 0 || test -e /dev/fd/3 || echo aside >&2; exit 7`)...).
			exits(7).prints("1 yes " + j.Dir).reports("aside")
		if p.remote {
			j.enter(1, "hostname").succeeds().prints("node2")
		}
		j.enter(0, "echo", ":", "--rank", "a b").succeeds().prints(": --rank a b")
		j.enter(0).input("echo a shell; kill -SEGV $$").exits(139).prints("a shell")
		j.enter(0, "no-such-program").exits(127).reports("no-such-program", "rank 0")
		j.enter(2, "true").exits(125).reports("no rank 2", "0 to 1")

		flood := strings.Repeat("0123456789abcde\n", 400_000) // more than any window
		if got := j.enter(1, "cat").input(flood).succeeds().stdout.String(); got != flood {
			t.Errorf("cat returned %d bytes, which are not the %d that it was given", len(got), len(flood))
		}
		j.enter(1, "head", "-1").input(flood).succeeds().prints("0123456789abcde")
		j.write("go", "").succeeds().prints("up", "up")
	})
}

func TestEnteredCommandEndsWithItsClientOrWithTheJob(t *testing.T) {
	t.Parallel()
	needHosts(t)
	j := watched(golaunch(t, with("--keep-going -H node1,node2", except(0, "echo up", "echo up; "+forever))...)).start().await(2, "up")
	const stubborn = "trap '' HUP; setsid sleep 77 & sleep 77 & echo in; exec sleep 77"

	// Its unread input must not hide the client's end.
	killed := j.enter(1, script(stubborn)...).input(strings.Repeat("x", 16<<20)).start().await(1, "in")
	j.until("the command's children", func() bool { return j.running("sleep 77") == 3 })
	killed.signal(unix.SIGKILL).exits(137)
	j.until("the command to end", func() bool { return j.running("sleep 77") == 0 })

	j.enter(1, script("sleep 77 >/dev/null 2>&1 &")...).succeeds()
	if j.running("sleep 77") > 0 {
		j.fatalf("a command's child has outlived it")
	}
	j.shows("rank 0 to end", func(s snapshot) bool { return s.count("exited") == 1 })
	j.enter(0, "true").exits(125).reports("rank 0", "ended")

	var clients []*job
	for range 9 { // more than the callers that a head answers at a time
		clients = append(clients, j.enter(1, script(stubborn)...).start().await(1, "in"))
	}
	j.status(j.number()).succeeds()
	j.signal(unix.SIGTERM).exits(143)
	for _, c := range clients {
		c.exits(125).reports("--enter", "ended")
	}
}

func TestEnteredCommandThatEndsWithItsRankMayWriteItsResults(t *testing.T) {
	t.Parallel()
	j := watched(golaunch(t, with("-np 1", enterable)...)).start().await(1, "up")
	const profiler = "touch go; while kill -0 $GOLAUNCH_PID 2>/dev/null; do sleep 0.02; done; sleep 0.2; echo profile; exit 3"
	j.enter(0, script(profiler)...).exits(3).prints("profile")
	j.succeeds()
}

func TestEnteredCommandsOutputArrivesWholeThoughTheJobEndsAtOnce(t *testing.T) {
	t.Parallel()
	needHosts(t)
	const size = 2_000_000 // more than the pipe and socket on the way hold, and less than a window
	for name, c := range map[string]struct {
		flags string
		ranks int
	}{"local": {"-np 1", 1}, "remote": {"-H node1", 1}, "tree": {"--fan-out 2 -H node[1-4]", 4}} {
		t.Run(name, func(t *testing.T) {
			j := watched(golaunch(t, with(c.flags, enterable)...)).start().await(c.ranks, "up")
			client := j.enter(c.ranks-1, script(fmt.Sprint("head -c ", size, " /dev/zero; touch go"))...)
			out := client.pipe()
			client.start()
			j.eventually("the ranks to end", func() bool { return j.has("go") && len(j.ranks()) == 0 })
			time.Sleep(300 * time.Millisecond) // for a job that would not wait
			if n, err := io.Copy(io.Discard, out); n != size || err != nil {
				t.Errorf("got %d bytes of %d: %v", n, size, err)
			}
			j.exits(0)
		})
	}
}

func TestEnteredCommandThatNobodyReadsLetsTheJobEnd(t *testing.T) {
	t.Parallel()
	testenv.Long(t, "a wait for the reader")
	j := watched(golaunch(t, with("-np 1", enterable)...)).start().await(1, "up")
	client := j.enter(0, script("head -c 2000000 /dev/zero; touch go; exec cat /dev/zero")...)
	out := client.pipe()
	client.start()
	j.exits(0)
	_, err := io.Copy(io.Discard, out)
	check(t, err)
	client.exits(125).reports("ended")
}

func TestRestartOfARankEndsTheDebuggerThatHoldsIt(t *testing.T) {
	t.Parallel()
	testenv.Long(t, "a debugger")
	testenv.Program(t, "gdb")
	j := watched(golaunch(t, with("-np 2 --grace 1h", enterable)...)).start().await(2, "up")
	other := j.enter(0, script("echo in; exec probe await leave")...).start().await(1, "in")
	gdb := j.enter(1, script("exec gdb -q -nx -readnever -p $GOLAUNCH_PID")...).onTerminal()
	gdb.start().await(1, "(gdb) ")
	if strings.Contains(gdb.stdout.String(), "Operation not permitted") {
		testenv.Missing(t, "permission to attach to a process")
	}
	if view := j.status(j.number(), "--stacks").succeeds().stdout.String(); !strings.Contains(view, "attached to it already") {
		j.fatalf("the status does not name the debugger:\n%s", view)
	}
	golaunch(t, "--restart", j.number(), "--rank", "1").setenv("GOLAUNCH_STATUS_DIR=" + j.path("status")).succeeds()
	gdb.exits(125)
	gdb.shows("its rank is being restarted")
	j.await(3, "up").write("leave", "")
	other.succeeds()
	j.write("go", "").exits(0)
}

func TestEnteredShellHasTheTerminal(t *testing.T) {
	t.Parallel()
	needHosts(t)
	j := watched(golaunch(t, with("-H node1 -x PS1=inside>", enterable)...)).start().await(1, "up")
	term := j.enter(0, "sh").onTerminal()
	before := term.modes()
	term.start().await(1, "inside>")
	term.press("stty size; echo $TERM\n").await(1, "40 200\r\nxterm\r\n")
	term.resize(31, 99).press("until [ \"$(stty size)\" = '31 99' ]; do sleep 0.1; done; sleep 78\n")
	j.until("the new size", func() bool { return j.running("sleep 78") == 1 })
	term.press(ctrlC).await(2, "inside>")
	j.until("Ctrl-C to end sleep", func() bool { return j.running("sleep 78") == 0 })
	term.press("exit 5\n").exits(5)
	term.hasModes(before)

	term = j.enter(0, "sh").onTerminal()
	term.start().await(1, "inside>")
	term.press(ctrlBracket + "q").exits(143)
	term.hasModes(before)
	j.write("go", "").succeeds()
}

func TestEnteredCommandKnowsTheUsersBackspace(t *testing.T) {
	t.Parallel()
	j := watched(golaunch(t, with("-np 1", enterable)...)).start().await(1, "up")
	term := j.enter(0, script(`echo in; read word; echo "got $word."`)...).within(`stty erase ^H; exec "$@"`).onTerminal()
	term.start().await(1, "in")
	term.press("nexx\bt\n").await(1, "got next.")
	term.exits(0)
	j.write("go", "").succeeds()
}

func TestEnterReachesEveryKindOfJob(t *testing.T) {
	t.Parallel()
	needHosts(t)
	t.Run("tree", func(t *testing.T) {
		j := watched(golaunch(t, with("--fan-out 2 -H node[1-7]", enterable)...)).start().await(7, "up")
		j.enter(6, "hostname").succeeds().prints("node7")
		j.write("go", "").succeeds()
	})
	t.Run("pool", func(t *testing.T) {
		p := newPool(t).open("-H node1,node2")
		j := p.job("", enterable...).start().await(2, "up")
		p.command("--enter", j.number(), "--rank", "1", "hostname").succeeds().prints("node2")
		j.write("go", "").returns(0)

		term := p.job("--interactive 1", except(1, reader, "true")...).onTerminal()
		term.start().await(1, "is up")
		term.press("pooled\n").returns(0)
		term.shows("read <pooled>")
	})
	t.Run("restarted", func(t *testing.T) {
		j := watched(golaunch(t, with("--max-restarts 1 -H node1", enterable)...)).start().await(1, "up")
		j.enter(0, script("kill -KILL $GOLAUNCH_PID; "+forever)...).exits(125).reports("ended")
		j.await(2, "up").enter(0, script("test $GOLAUNCH_PID = $(cat pid.0) && echo $GOLAUNCH_RESTART")...).succeeds().prints("1")
		j.write("go", "").exits(0)
	})
	t.Run("detached", func(t *testing.T) {
		d := detaching(golaunch(t, with("-H node1,node2", enterable)...)).launch()
		d.command("--enter", d.name, "--rank", "1", "hostname").succeeds().prints("node2")
		d.stop().command("--enter", d.name, "--rank", "1").exits(125).reports("has ended")
	})
	t.Run("head", func(t *testing.T) {
		g := borrowGroup(t)
		d := newLaptop(t, g[0]).detaching(t, g[1], "-H "+g[2].Name, enterable...).launch()
		d.command("--enter", d.name, "--rank", "0", "sh").input("hostname; exit 3").exits(3).prints(g[2].Name)
		d.command("--enter", d.name, "--rank", "4").exits(125).reports("no rank 4")
		term := d.command("--enter", d.name, "--rank", "0", "sh", "-c", "stty size; "+forever).onTerminal()
		term.start().await(1, "40 200")
		d.stop()
		term.exits(125)
		term.shows("ended")
	})
}

func TestOnlyItsOwnUserEntersAJob(t *testing.T) {
	t.Parallel()
	other := newUser(t, cluster.Account{})
	j := watched(golaunch(t, with("-v", enterable)...)).start().await(1, "up")
	j.enter(0, "touch", "entered").as(other).exits(125).reports("only you can open")

	// The suite is root, whom no folder's mode keeps out.
	conn, err := net.Dial("unix", j.path("status/"+j.number()))
	check(t, err)
	defer conn.Close()
	fmt.Fprintln(conn, `{"View": true, "Enter": {"Rank": 0, "Version": 1}}`)
	if answer, _ := io.ReadAll(conn); len(answer) > 0 {
		j.fatalf("root was answered %s", answer)
	}
	j.awaitReport("belongs to user 0").write("go", "").exits(0)
}

func TestGdbAttachesToADeadlockedRankAndTheJobLives(t *testing.T) {
	each(t, []library{openmpi5}, func(t *testing.T, lib library) {
		needHosts(t)
		testenv.Program(t, "gdb")
		j := watched(golaunch(t, "-H", "node1,node2", lib.program(t, "deadlock"))).start().await(2, "waits")
		term := j.enter(1, script("gdb -q -nx -iex 'set style enabled off' -p $GOLAUNCH_PID")...).onTerminal()
		term.start().await(1, "(gdb) ")
		if strings.Contains(term.stdout.String(), "Operation not permitted") {
			testenv.Missing(t, "permission to attach to a process")
		}
		term.press("continue\n").await(1, "Continuing")
		term.breakIn()

		// A debugger that loses its client must take its breakpoints with it.
		term.press("break MPI_Send\ncontinue\n").await(2, "Continuing")
		term.signal(unix.SIGKILL).exits(137)
		j.until("gdb to end", func() bool { return len(j.named("gdb")) == 0 })

		// An MPI program is a job of its own there.
		j.enter(1, lib.program(t, "allreduce")).exits(0).prints(sums(1)...)
		j.write("go", "").exits(0).prints("rank 0 waits", "rank 1 waits", "rank 0 got 1", "rank 1 got 0")
	})
}

// named returns the job's processes whose first argument is name.
func (j *job) named(name string) (found []proc.Process) {
	for _, p := range j.processes() {
		if args := p.Args(); len(args) > 0 && args[0] == name {
			found = append(found, p)
		}
	}
	return found
}

// breakIn interrupts rank 1 of testdata/deadlock.c, which runs under gdb, and has its stack printed.
func (term *terminal) breakIn() {
	term.t.Helper()
	term.press(ctrlC).await(1, "SIGINT")
	// Any thread may have taken the signal, such as while gdb was still resuming the first.
	term.press("thread apply 1 backtrace\n").await(1, "in main")
	term.shows("in exchange")
}
