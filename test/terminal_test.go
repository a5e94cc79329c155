//go:build linux

package test

import (
	"slices"
	"testing"
	"time"

	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/test/internal/cluster"
	"github.com/golaunch/golaunch/test/internal/proc"
)

// reader is a rank that repeats one line of its input, in a form that differs
// from the terminal's echo.
const reader = `echo "rank $GOLAUNCH_RANK is up"; read line; echo "read <$line>"`

func TestTypedInputReachesTheRank(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		term := p.golaunch(t, 1, script("echo listening; tr a-z A-Z")...).onTerminal()
		term.start().await(1, "listening")
		term.press("hello\n" + ctrlD).exits(0)
		term.shows("HELLO")
	})
}

func TestCtrlZSuspendsTheRanksAndFgResumesThem(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		var shell *terminal
		var hostTimeout time.Duration
		startWithLimit(t, 3*time.Second, func(limit time.Duration) (*job, bool) {
			work := except(0, reader, "echo other is up; exec probe await end")
			shell, hostTimeout = p.golaunch(t, 2, with("--host-timeout "+limit.String(), work)...).inShell(), limit
			return shell.job, shell.press(`"$@"; [ $? = 125 ] && exit`+"\n").reaches(2, "is up")
		})
		ranks := shell.ranks()
		if len(ranks) != 2 {
			shell.fatalf("found the ranks %v, want 2", ranks)
		}
		running := func(p proc.Process) bool { return !p.Stopped() }

		shell.press(ctrlZ).await(1, "Stopped")
		shell.until("the ranks to stop", func() bool { return !slices.ContainsFunc(ranks, running) })
		time.Sleep(hostTimeout + time.Second) // a suspension outlasts any limit on silence

		shell.press("fg; exit\n")
		shell.until("the ranks to go on", func() bool { return !slices.ContainsFunc(ranks, proc.Process.Stopped) })
		shell.write("end", "")
		shell.press("again\n").exits(0)
		shell.shows("read <again>")
	})
}

func TestBackgroundJobLeavesTheKeyboardToTheShell(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		shell := p.golaunch(t, 1, script("echo started; probe await go; "+reader)...).inShell()
		shell.press("\"$@\" &\n").await(1, "started")
		shell.press("echo shell got $((6 * 7))\n").await(1, "shell got 42")
		// Had golaunch been stopped for reading, this output would not come.
		shell.write("go", "").await(1, "is up")
		shell.press("fg; exit\nnow\n").exits(0)
		shell.shows("read <now>")
	})
}

func TestJobThatLosesTheTerminalTakesNoLineFromTheShell(t *testing.T) {
	t.Parallel()
	testenv.Long(t, "many terminals")
	shell := golaunch(t, script(reader+"; probe await end")...).inShell()
	shell.press(`sh -c '"$@" </dev/tty & probe await leave' sh "$@"`+"\n").await(1, "is up")
	shell.press("first\n").await(1, "read <first>") // so golaunch waits for the next line
	shell.write("leave", "").await(2, "shell> ")
	shell.press("echo shell got $((6 * 7))\n").await(1, "shell got 42")
	shell.write("end", "").until("the job to end", func() bool { return len(shell.daemonsAndKeepers()) == 0 })
	shell.press("exit\n").exits(0)
}

func TestTerminalThatIsOpenOnlyForWritingIsAnEmptyInput(t *testing.T) {
	t.Parallel()
	testenv.Long(t, "many terminals")
	term := golaunch(t, script("cat; echo input has ended")...).within(`exec "$@" 0>/dev/tty`).onTerminal()
	term.exits(0)
	term.shows("input has ended")
}

func TestSlowLaunchShowsProgressOnlyOnATerminal(t *testing.T) {
	t.Parallel()
	user := newUser(t, cluster.Account{Files: map[string]string{
		".bashrc": `[ $HOSTNAME != node3 ] || ` + binDir() + `/probe await ~/go`,
	}})
	args := with("-H node1,node2,node3,node4", script("echo hello"))
	redirected := golaunch(t, args...).as(user).start()
	term := golaunch(t, args...).as(user).onTerminal()
	term.start().await(1, "3 of 4 hosts ready")
	if redirected.stdout.String() != "" {
		redirected.fatalf("ranks started before every host was ready")
	}
	check(t, user.WriteFile("go", ""))
	term.await(4, "hello").exits(0)
	redirected.succeeds().prints("hello", "hello", "hello", "hello")
}
