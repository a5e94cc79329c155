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

	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/test/internal/cluster"
	"github.com/golaunch/golaunch/test/internal/proc"
)

// shapes runs test flat, and as a tree. Host 1 of the group is then an inner
// one whose parent is a daemon.
func shapes(t *testing.T, test func(t *testing.T, g hostGroup)) {
	for name, hosts := range map[string]int{"flat": 2, "tree": 7} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, borrowGroup(t)[:hosts])
		})
	}
}

// logged counts a message about host in the log of a job that runs with -v.
func (j *job) logged(message string, host *cluster.Host) int {
	return len(regexp.MustCompile(message+`\b.*\b`+host.Name+`\b`).FindAllString(j.stderr.String(), -1))
}

// resetLastLogin makes host answer with a reset on the connection that it was
// last logged in to by. Its own end of that stays open.
func resetLastLogin(t *testing.T, host *cluster.Host) (undo func()) {
	t.Helper()
	return filterLastLogin(t, host, "reject with tcp reset")
}

func filterLastLogin(t *testing.T, host *cluster.Host, verdict string) (undo func()) {
	t.Helper()
	logins := regexp.MustCompile(`Accepted publickey .* port (\d+)`).FindAllStringSubmatch(host.SSHLog(), -1)
	return filter(t, host, "tcp sport "+logins[len(logins)-1][1]+" tcp dport 22 "+verdict)
}

// reset resets host's connection, and waits until the job has a new one.
func (j *job) reset(host *cluster.Host, traffic func()) {
	j.t.Helper()
	before := j.logged("reconnected", host)
	undo := resetLastLogin(j.t, host)
	defer undo()
	traffic()
	j.until("a new connection to "+host.Name, func() bool { return j.logged("reconnected", host) > before })
}

// outage cuts host's link until its parent has noticed the silence.
func (j *job) outage(host *cluster.Host, traffic func()) {
	j.t.Helper()
	before := j.logged("reconnecting", host)
	check(j.t, host.Cut())
	traffic()
	j.until("the silence to be noticed", func() bool { return j.logged("reconnecting", host) > before })
	check(j.t, host.Restore())
	j.until("a new connection to "+host.Name, func() bool { return j.logged("reconnected", host) > before })
}

// The limit on silence covers logins too, so it leaves room for a busy machine.
const reconnecting = "-v --reconnect 1h --host-timeout 5s"

func TestStreamsAndMPISurviveResetsAndAnOutage(t *testing.T) {
	t.Parallel()
	lib := mpich5
	needFiles(t, lib.Header, lib.File)
	spinning.Lock()
	program := lib.program(t, "steps")
	spinning.Unlock()
	shapes(t, func(t *testing.T, g hostGroup) {
		want := g.golaunch(t, "", program, "8").exits(0).stdout.String()

		// Each rank numbers the lines of its input, beside an MPI program.
		work := script(program + ` 8 4 end </dev/null >mpi.$GOLAUNCH_RANK & sed -u "s/^/$GOLAUNCH_RANK /"; wait $!`)
		j := g.golaunch(t, reconnecting+" --stdin all", work...)
		stdin, feed, err := os.Pipe()
		check(t, err)
		defer feed.Close()
		j.Stdin = stdin
		sent := 0
		traffic := func() {
			var text []byte
			for range 200 {
				sent++
				text = fmt.Appendln(text, sent)
			}
			_, err := feed.Write(text)
			check(t, err)
		}
		mpi := func() string {
			text, _ := os.ReadFile(j.path("mpi.0")) // absent at first
			return string(text)
		}
		j.start().until("MPI to start", func() bool { return mpi() != "" })
		for range 20 {
			traffic()
			j.reset(g[1], traffic)
		}
		j.outage(g[1], traffic)
		traffic()
		feed.Close()
		j.write("end", "").exits(0).counted(&j.stdout, len(g), sent)
		if got := mpi(); got != "rank 0 waits\n"+want {
			j.fatalf("the MPI program printed %q, and undisturbed %q", got, want)
		}
		g.isLeftBy(j)
	})
}

func TestBothEndsGiveUpWhenTheTimeToReconnectRunsOut(t *testing.T) {
	t.Parallel()
	shapes(t, func(t *testing.T, g hostGroup) {
		j := recorded(g.golaunch(t, "--reconnect 1s", script("echo up; "+forever)...)).start().await(len(g), "up")
		// Ending the logins closes both ends, and no new one gets in.
		filter(t, g[1], "tcp dport 22 tcp flags syn reject with tcp reset")
		signalling(isLogin, unix.SIGKILL)(t, g[1])
		j.exits(125).says("not restored within 1s").blames("host", -1, g[1].Name)
		if strings.Contains(j.textReport(), "with --reconnect") {
			j.fatalf("the report advises a flag that was given")
		}
		g.isLeftBy(j)
	})
}

func TestDeadDaemonIsNotWaitedFor(t *testing.T) {
	t.Parallel()
	shapes(t, func(t *testing.T, g hostGroup) {
		host := g[len(g)-1]
		j := recorded(g.golaunch(t, "--reconnect 1h", script("echo up; "+forever)...)).start().await(len(g), "up")
		signalling(isDaemon, unix.SIGKILL)(t, host)
		j.exits(125).says("no longer running").blames("host", -1, host.Name)
		g.isLeftBy(j)
	})
}

func TestStoppedJobDoesNotWaitToReconnect(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:2]
	j := g.golaunch(t, reconnecting+" --grace 1s", script("echo up; "+forever)...).start().await(len(g), "up")
	filter(t, g[1], "tcp dport 22 tcp flags syn reject with tcp reset")
	signalling(isLogin, unix.SIGKILL)(t, g[1])
	j.signal(unix.SIGTERM).eventually("golaunch to end", j.hasExited)
	signalling(isDaemon, unix.SIGKILL)(t, g[1]) // it would wait out the hour
	j.exits(143)
	g.isLeftBy(j)
}

func TestStoppedJobEndsTheRanksBehindABrokenRelay(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:3]
	j := g.golaunch(t, "--reconnect 1h --host-timeout 1m --grace 0", script("echo up; "+forever)...).start().await(len(g), "up")
	restore := cutOff(t, g[0])
	j.signal(unix.SIGTERM).eventually("golaunch to end", j.hasExited)
	killingDaemon(t, g[0]) // it would wait out the hour
	signalling(isLogin, unix.SIGKILL)(t, g[0])
	restore()
	j.exits(143).warns("may still be running on host "+g[0].Name, "1h1m0s from now")
	g.isLeftBy(j)
}

func TestBreakBehindARelayIsPutUpWithWhileTheJobIsSuspended(t *testing.T) {
	testenv.Long(t, "more than a host's timeout")
	t.Parallel()
	g := borrowGroup(t)[:3]
	j := g.golaunch(t, "--host-timeout 5s", script("echo up; exec probe await end")...).start().await(len(g), "up")
	j.signal(unix.SIGTSTP).until("the ranks to stop", func() bool {
		return proc.Process(j.Process.Pid).Stopped() && !slices.ContainsFunc(j.ranks(), func(p proc.Process) bool { return !p.Stopped() })
	})
	restore := cutOff(t, g[1])
	time.Sleep(6 * time.Second)
	restore()
	j.write("end", "").signal(unix.SIGCONT).exits(0)
}

func TestFailedJobSaysThatItWaitsForABrokenLink(t *testing.T) {
	t.Parallel()
	host := newHost(t)
	j := golaunch(t, with(reconnecting+" -H localhost,"+host.Name, except(0, "probe await fail; exit 3", "echo up; "+forever))...).start().await(1, "up")
	check(t, host.Cut())
	j.write("fail", "").awaitReport("waiting to stop the ranks of host " + host.Name)
	check(t, host.Restore())
	j.exits(3)
}

func TestRanksBehindABreakGetTheirWholeGracePeriod(t *testing.T) {
	t.Parallel()
	host := newHost(t)
	const rank = `case $RANK in
		0) probe await fail; exit 3;;
		1) trap '' TERM; echo up;;
		2) trap 'sleep 0.2; echo saved; exit' TERM; echo up;;
		esac; while :; do sleep 0.1; done`
	j := golaunch(t, with(reconnecting+" --grace 3s -H localhost:2,"+host.Name, script(rank))...).start().await(2, "up")
	check(t, host.Cut())
	j.write("fail", "").until("rank 1 to be killed", func() bool { return strings.Contains(j.stderr.String(), "code=137") })
	check(t, host.Restore())
	j.exits(3).prints("up", "up", "saved").reports("killed rank 1, which")
}

func TestLoginThatASuspensionHasSpoiledIsTriedAgain(t *testing.T) {
	t.Parallel()
	const shell = "#!/bin/sh\nif mkdir tried; then probe await fail; exit 1; fi; exec ssh \"$@\"\n"
	j := golaunch(t, "--remote-shell", "./shell", "-H", newHost(t).Name, "true").write("shell", shell)
	check(t, os.Chmod(j.path("shell"), 0o755))
	j.start().until("the login", func() bool { return j.has("tried") })
	head := proc.Process(j.Process.Pid)
	j.signal(unix.SIGTSTP).until("the head to stop", head.Stopped)
	j.write("fail", "").signal(unix.SIGCONT).exits(0)
}

func TestOnlyTheJobItselfCanAttach(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:1]
	owner, err := commonUser()
	check(t, err)
	j := g.golaunch(t, reconnecting, script("echo up; exec probe await end")...).start().await(1, "up")
	sockets, err := os.ReadFile(j.ranks()[0].Path("net/unix"))
	check(t, err)
	address := regexp.MustCompile(`@golaunch-\S+`).Find(sockets)

	// The probe asks as the program in its role of attaching does, but does not care whose daemon it is.
	for refusal, user := range map[string]*cluster.User{"another user": newUser(t, cluster.Account{}), "secret": owner} {
		cmd := g[0].Command("setpriv", fmt.Sprint("--reuid=", user.ID), binDir()+"/probe", "attach", string(address), "wrong")
		if out, err := cmd.CombinedOutput(); err != nil || len(out) > 0 {
			j.fatalf("%s was answered %q, %v", user.Name, out, err)
		}
		j.until("the daemon to log its refusal", func() bool {
			return slices.ContainsFunc(j.stderr.lines(), func(line string) bool {
				return strings.Contains(line, "refused a reconnection") && strings.Contains(line, refusal)
			})
		})
	}
	j.write("end", "").exits(0).prints("up")
	g.isLeftBy(j)
}

func TestDaemonThatMissesTheLastAnswerDoesNotWaitToReconnect(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:1]
	// The child makes the daemon take a second to finish.
	j := g.golaunch(t, "-v --reconnect 1h --host-timeout 8", script("sleep 3600 &")...).start().awaitReport("rank exited")
	time.Sleep(300 * time.Millisecond) // for the order to finish to arrive
	filterLastLogin(t, g[0], "drop")
	j.exits(0).eventually("the daemon to end", func() bool { return len(matching(g[0], isDaemonOrKeeper)) == 0 })
}
