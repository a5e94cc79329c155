//go:build linux

package test

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/test/internal/proc"
)

// A detached is a job that --detach has started.
type detached struct {
	*job
	name string

	// command prepares golaunch as the same user would run it in the same place.
	command func(args ...string) *job
}

// detaching makes j a command of --detach, with folders that no other test's jobs are in.
func detaching(j *job) *detached {
	where := []string{"GOLAUNCH_STATUS_DIR=" + j.path("status"), "XDG_STATE_HOME=" + j.path("state")}
	j.Args = slices.Insert(j.Args, 1, "--detach")
	return &detached{job: j.setenv(where...), command: func(args ...string) *job { return golaunch(j.t, args...).setenv(where...) }}
}

// launch waits for the job's name, and for the end of the command and of its output.
func (d *detached) launch() *detached {
	d.t.Helper()
	d.start().eventually("--detach to return", d.hasExited)
	d.name = strings.TrimSuffix(d.stdout.String(), "\n")
	if !d.ProcessState.Success() || !regexp.MustCompile(`^[\w@-]+$`).MatchString(d.name) {
		d.fatalf("--detach ended with %v, and not with one word on stdout", d.ProcessState)
	}
	return d
}

func (d *detached) attach(flags ...string) *job {
	return d.command(append(flags, "--attach", d.name)...)
}

// stop also checks that no process of the job is left by the time that --stop returns.
func (d *detached) stop() *detached {
	d.t.Helper()
	d.command("--stop", d.name).succeeds().prints()
	if left := slices.DeleteFunc(d.processes(), func(p proc.Process) bool { return !p.Alive() }); len(left) > 0 {
		d.fatalf("--stop has returned, and left %v", left)
	}
	return d
}

// A listed is an entry of --status --json.
type listed struct {
	Job                    int
	Name, Head, State      string
	Restarts, Hosts, Ranks int
	ExitCode               *int     `json:"exit_code"`
	OutputLost             []string `json:"output_lost"`
}

func (d *detached) listed() (entry listed) {
	d.t.Helper()
	check(d.t, json.Unmarshal([]byte(d.command("--status", d.name, "--json").succeeds().stdout.String()), &entry))
	return entry
}

func (d *detached) killHead() {
	d.t.Helper()
	head := proc.Process(d.listed().Job)
	check(d.t, unix.Kill(int(head), unix.SIGKILL))
	d.awaitEnd(head)
}

func TestDetachedJobIsFollowedFromItsStartAnyNumberOfTimes(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		d := detaching(p.golaunch(t, 2, with("-l --report report.json",
			script("echo early; echo aside >&2; probe await go; echo late; [ $RANK = 0 ] && touch done || { probe await done; exit 7; }"))...)).launch()
		if d.stderr.String() != "" || len(d.ranks()) != 2 {
			d.fatalf("want two ranks, and silence")
		}
		d.command("--status").succeeds().mentions(d.name+" running", "2/2")
		d.command("--status", d.name).succeeds().mentions("RANK HOST PID ACTIVITY")
		number := strconv.Itoa(d.listed().Job)
		d.command("--status", number).succeeds().mentions(d.name + " running")

		left, stays := d.command("--attach", number).start(), d.attach("--report", d.path("report.json")).start()
		left.await(2, "early").signal(unix.SIGINT).exits(130).reports("left running", "--stop")
		stays.await(2, "early")
		d.write("go", "")
		for _, j := range []*job{stays.exits(7), d.attach("--report", d.path("again.json")).exits(7)} {
			j.prints("[0] early", "[1] early", "[0] late", "[1] late").reports("[0] aside\n", "[1] aside\n", p.blame(1, 2), "exit code 7")
		}
		if first, again := readFile(t, d.path("report.json")), readFile(t, d.path("again.json")); first != again || !strings.Contains(first, `"exit_code": 7`) {
			t.Errorf("the job wrote the report\n%s\nand --attach\n%s", first, again)
		}
		if e := d.listed(); e.State != "failed" || *e.ExitCode != 7 || e.Ranks != 2 || e.Name != d.name {
			t.Errorf("the job is listed as %+v", e)
		}
		d.stop().command("--status").succeeds().mentions(d.name + " failed 7")
	})
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	check(t, err)
	return string(data)
}

func TestAttachKeepsTheStreamsApartInOneFile(t *testing.T) {
	t.Parallel()
	d := detaching(golaunch(t, with("-np 1", script("printf 50%%; echo step >&2"))...)).launch()
	if out := d.attach().exits(0).stdout.String(); out != "50%" {
		d.fatalf("stdout by itself is %q", out)
	}
	if out := d.attach().within(`"$@" 2>&1`).succeeds().stdout.String(); out != "50%\nstep\n" {
		d.fatalf("together they are %q", out)
	}
}

func TestDetachedJobOutlivesItsTerminalAndHoldsNoPipe(t *testing.T) {
	t.Parallel()
	d := detaching(golaunch(t, "probe", "signals", "SIGTERM"))
	d.within(`name=$("$@" 7>&1); echo "is $name."; ` + forever)
	term := d.onTerminal()
	d.start().await(1, ".")
	d.name = regexp.MustCompile(`is (\S+)\.`).FindStringSubmatch(d.stdout.String())[1]
	follower := d.attach().start().await(1, "ready")
	check(t, term.master.Close())
	d.eventually("the shell to hang up", d.hasExited)
	d.stop()
	follower.exits(143).prints("rank 0 ready", "rank 0 got SIGTERM").reports("ended by SIGTERM")
}

func TestNameThatCannotBePrintedIsInTheError(t *testing.T) {
	t.Parallel()
	r, w := blockingPipe(t)
	check(t, r.Close())
	d := detaching(golaunch(t, "true"))
	d.Stdout = w
	d.exits(125).reports("carried out", `"true-`, "broken pipe")
}

func TestFailedLaunchIsReportedByDetachAndKeepsNothing(t *testing.T) {
	t.Parallel()
	for line, want := range map[string]int{"no-such-program": 127, "./notes": 126, "./garbled": 126, "--hostfile absent true": 125, "--stdin 5 true": 125} {
		d := detaching(recorded(golaunch(t, strings.Fields(line)...)).write("notes", "true\n").write("garbled", "\x7fELF"))
		check(t, os.Chmod(d.path("garbled"), 0o755))
		d.exits(want).prints().reports("golaunch: ")
		if d.report().Cause == nil {
			d.fatalf("the report has no cause")
		}
		if kept, _ := filepath.Glob(d.path("state/golaunch/jobs/*")); len(kept) > 0 {
			d.fatalf("it left %q", kept)
		}
	}
	detaching(golaunch(t, "-n", "16", "false")).launch().attach().exits(1) // which is no failure of the launch
}

func TestFailedDetachKeepsTheStreamsApartInOneFile(t *testing.T) {
	t.Parallel()
	// Ranks start in order, so the first have written by the time that the last one fails.
	d := detaching(golaunch(t, "-n", "200", "printf", "50%%", ":", "-n", "1", "./garbled").write("garbled", "\x7fELF"))
	check(t, os.Chmod(d.path("garbled"), 0o755))
	if out := d.within(`"$@" 2>&1`).exits(126).stdout.String(); !strings.Contains(out, "50%\ngolaunch: ") {
		d.fatalf("together they are %q", out)
	}
}

func TestEndOfDetachDuringTheLaunchEndsTheJob(t *testing.T) {
	t.Parallel()
	for _, sig := range []unix.Signal{unix.SIGINT, unix.SIGQUIT, unix.SIGKILL} {
		d := detaching(withStalledLogin(t, "-H", "someone@localhost", "true"))
		d.start().awaitLogin()
		d.signal(unix.SIGUSR1).awaitReport("SIGUSR1 has been lost")
		d.signal(sig).exits(128 + int(sig)).prints()
		d.command("--status", "--json").succeeds().prints("[]")
	}
}

func TestQuitDuringACommandsLoginEndsItQuietly(t *testing.T) {
	t.Parallel()
	testenv.Long(t, "the two seconds that a remote shell's guard stays")
	signalled := make(map[*job]unix.Signal)
	for _, flags := range []string{
		"--detach --head HOST true", "--status --head HOST", "--stop 1 --head HOST", "--pool-stop p --head HOST",
		"--check -H HOST", "--dry-run --bind-to core -H HOST true",
	} {
		for _, sig := range []unix.Signal{unix.SIGQUIT, unix.SIGABRT} {
			j := withStalledLogin(t, strings.Fields(strings.Replace(flags, "HOST", "someone@localhost", 1))...)
			j.start().awaitLogin()
			signalled[j.signal(sig)] = sig
		}
	}
	for j, sig := range signalled {
		j.exits(128 + int(sig)).omits("goroutine")
	}
}

func TestDetachedJobWithNoSocketSaysSoAndCanBeFollowed(t *testing.T) {
	t.Parallel()
	j := golaunch(t, script("echo ran")...)
	d := detaching(j.write("status", "a file in the folder's place")).launch()
	// The warning goes with the job's output if the ranks have started by then.
	if a := d.attach().exits(0).prints("ran"); d.line("cannot reach this job") == "" {
		a.warns("cannot reach this job")
	}
}

func TestSlowDetachShowsItsProgressOnATerminal(t *testing.T) {
	t.Parallel()
	testenv.Long(t, "a wait of a second")
	d := detaching(withStalledLogin(t, "-H", "someone@localhost", "true"))
	d.onTerminal()
	d.start().await(1, "0 of 1 hosts ready").signal(unix.SIGTERM).exits(143)
}

func TestDetachedJobHasTheCommandsInputFilesAndLimits(t *testing.T) {
	t.Parallel()
	d := detaching(golaunch(t, "--hostfile", "/dev/fd/5", "--output-filename", "out", "--merge-stderr-to-stdout", "--report-bindings",
		"sh", "-c", `cat; umask; ulimit -n; printf '%s\n' "$0" >&2`, "caf\xe9").input("typed\n"))
	d.within(`umask 027; ulimit -Sn 99; exec "$@" 5< <(echo localhost)`)
	d.launch().reports("is not bound")
	d.attach().succeeds().prints("typed", "0027", "99", "caf\xe9")
	if got := readFile(t, d.path("out/1/rank.0/stdout")); !strings.Contains(got, "typed") {
		t.Errorf("the rank's file has %q", got)
	}
	plan := detaching(golaunch(t, "--dry-run", "true"))
	if plan.succeeds().mentions("RANK HOST").has("state") {
		plan.fatalf("a dry run was kept")
	}
}

func TestDetachedJobWithNoInputLetsItsPipelineEnd(t *testing.T) {
	t.Parallel()
	d := detaching(golaunch(t, "--stdin", "none", "sleep", "3600"))
	d.within(`yes | "$@"`)
	d.launch().stop()
}

func TestDetachedJobsTakeTurnsInAPool(t *testing.T) {
	t.Parallel()
	testenv.Long(t, "many commands")
	holder := detaching(golaunch(t, "--pool", "p", "-H", "localhost:1", "sleep", "3600")).launch()
	queue := func(args ...string) *detached {
		d := &detached{job: holder.command(with("--detach --pool p -v", args)...), command: holder.command}
		d.start().awaitReport("waiting for free slots")
		d.until("it to be listed", func() bool {
			found := regexp.MustCompile(`(\S+) +waiting`).FindStringSubmatch(d.command("--status").succeeds().stdout.String())
			if found != nil {
				d.name = found[1]
			}
			return found != nil
		})
		return d
	}
	// One that is stopped in the queue is a launch that has failed.
	stopped := queue("true")
	stopped.command("--stop", stopped.name).succeeds()
	stopped.exits(143).prints()
	stopped.attach().exits(125).reports("no such job")

	next := queue("echo", "my turn")
	holder.killHead()
	next.exits(0).prints(next.name)
	next.attach().exits(0).prints("my turn")
	holder.command("--stop", holder.name).succeeds()
	holder.attach().exits(125).reports("it was killed")
	holder.command("--pool-stop", "p").succeeds()
	holder.wait()
}

func TestDetachedJobRestartsAndRunsOutOfTime(t *testing.T) {
	t.Parallel()
	testenv.Long(t, "a wait of a second")
	d := detaching(golaunch(t, with("--max-restarts 1", script("echo try $GOLAUNCH_RESTART; probe await go; [ $GOLAUNCH_RESTART = 1 ]"))...)).launch()
	d.write("go", "")
	d.attach().exits(0).prints("try 0", "try 1").reports("restart")
	if e := d.listed(); e.State != "succeeded" || e.Restarts != 1 {
		t.Errorf("the job is listed as %+v", e)
	}
	for limit := 500 * time.Millisecond; ; limit *= 2 { // which also covers the launch
		d := detaching(golaunch(t, "--timeout", limit.String(), "sleep", "3600"))
		last := limit > *patience/4
		if d.wait() != 0 && !last {
			continue
		}
		a := d.command("--attach", strings.TrimSpace(d.stdout.String())).exits(124).reports("ran out of time").omits("has exited")
		if last || strings.Contains(a.stderr.String(), "(sleep, ") { // or the time ran out as the rank started
			a.reports("(sleep, ")
			break
		}
	}
}

func TestKeptJobIsPrivateAndHoldsNoSecret(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		d := detaching(p.golaunch(t, 2, "--reconnect", "1h", "-x", "TOKEN=hunter2", "sleep", "3600").setenv("INHERITED=hunter2"))
		d.within(`umask 0; exec "$@"`)
		d.launch()
		inspect := func() {
			check(t, filepath.WalkDir(d.path("state"), func(path string, e fs.DirEntry, err error) error {
				if info, err := os.Stat(path); err == nil && info.Mode().Perm()&0o077 != 0 {
					t.Errorf("%s has the mode %v", path, info.Mode())
				}
				// The secret for reconnecting is 26 characters of base32.
				if text, _ := os.ReadFile(path); regexp.MustCompile(`hunter2|[A-Z2-7]{26}`).Match(text) {
					t.Errorf("%s holds a secret:\n%s", path, text)
				}
				return nil
			}))
		}
		inspect()
		d.stop()
		inspect()
		check(t, os.Chmod(d.path("state/golaunch/jobs"), 0o770))
		d.attach().exits(125).reports("only you can open")
	})
}

func (j *job) keepsStateOnDiskOf(size string) (unmount func()) {
	j.t.Helper()
	check(j.t, os.Mkdir(j.path("state"), 0o777))
	check(j.t, unix.Mount("tmpfs", j.path("state"), "tmpfs", 0, "size="+size))
	return func() { check(j.t, unix.Unmount(j.path("state"), unix.MNT_DETACH)) }
}

func TestFullDiskIsReportedAndHoldsNoRankUp(t *testing.T) {
	t.Parallel()
	needHosts(t) // for mounts of our own
	const size = 3 << 20
	d := detaching(golaunch(t, script(fmt.Sprint("probe await go; probe random ", size, "; touch written; probe await freed; echo; echo last"))...))
	defer d.keepsStateOnDiskOf("1m")()
	d.write("state/ballast", strings.Repeat("x", 300<<10))
	follower := d.launch().attach().start()
	d.write("go", "").eventually("the rank to get past the full disk", func() bool { return d.has("written") })
	follower.awaitReport("of the job's stdout were lost")
	d.command("--status").succeeds().mentions(d.name+" running", "no space left on device")
	second := detaching(golaunch(t, "true"))
	second.setenv("XDG_STATE_HOME="+d.path("state")).exits(125).prints().reports("no space left", "XDG_STATE_HOME")

	d.write("freed", "")
	follower.exits(125)
	j := d.attach().exits(125).reports("no space left on device", "the ranks themselves succeeded")
	var lost, exact int
	_, err := fmt.Sscanf(j.line("were lost"), "golaunch: %d bytes of the job's stdout were lost, after its first %d bytes", &lost, &exact)
	check(t, err)
	whole := golaunch(t, "probe", "random", strconv.Itoa(size)).succeeds().stdout.String() + "\nlast\n"
	if got := j.stdout.String(); exact == 0 || got != whole[:exact] || exact+lost != len(whole) {
		t.Errorf("got %d bytes of %d, and was told that %d were lost after %d", len(got), len(whole), lost, exact)
	}

	// With room again, the output goes on.
	d2 := detaching(golaunch(t, script("yes | head -c 2000000; probe await freed; echo last; exit 4")...))
	check(t, os.RemoveAll(d.path("state/golaunch")))
	d2.setenv("XDG_STATE_HOME=" + d.path("state"))
	d2.command = d.command
	follower = d2.launch().attach().start().awaitReport("were lost")
	check(t, os.Remove(d.path("state/ballast")))
	check(t, unix.Mount("tmpfs", d.path("state"), "", unix.MS_REMOUNT, "size=4m"))
	d2.write("freed", "")
	d2.attach().exits(4).reports("exit code 4", "bytes of the job's stdout were lost")
	if !strings.HasSuffix(follower.exits(4).stdout.String(), "last\n") {
		follower.fatalf("the output did not go on")
	}
}

func TestStopEndsAJobThatIsNotDetached(t *testing.T) {
	t.Parallel()
	testenv.Long(t, "a wait of a second")
	stop := func(j *job) *job {
		return golaunch(t, "--stop", j.number()).setenv("GOLAUNCH_STATUS_DIR=" + j.path("status"))
	}
	j := watched(golaunch(t, "probe", "signals", "SIGTERM")).start().await(1, "ready")
	j.until("the status socket", func() bool { return j.has("status/" + j.number()) })
	j.signal(unix.SIGTSTP).until("the head to stop", proc.Process(j.Process.Pid).Stopped)
	golaunch(t, "--attach", j.number()).exits(125).reports("no detached job")
	stop(j).succeeds()
	if proc.Process(j.Process.Pid).Alive() {
		j.fatalf("--stop did not wait")
	}
	j.exits(143).prints("rank 0 ready", "rank 0 got SIGTERM")
	stop(j).exits(125).reports("no such job")

	other := golaunch(t).within(forever).start()
	stop(other).exits(125).reports("no such job")
	if other.hasExited() {
		other.fatalf("--stop ended a process that is no head")
	}
}

// saving is a rank that takes a moment to save its work, and leaves a child in a session of its own.
const saving = `setsid env -i TEST_JOB=$TEST_JOB sleep 3600 >/dev/null 2>&1 &
	trap 'sleep 0.1; touch saved.$RANK; exit' TERM; echo up; while sleep 1 & wait $!; do :; done`

func TestStopFindsASpareThatHasJoinedOnAFullDisk(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:2]
	const rank = "yes | head -c 2000000; touch full.$GOLAUNCH_RESTART; " + forever
	d := detaching(g[:1].golaunch(t, "--reconnect 1h --max-restarts 1 --spare-hosts "+g[1].Name, script(rank)...))
	defer d.keepsStateOnDiskOf("512k")()
	follower := d.launch().attach().start().awaitReport("of the job's stdout were lost")
	terminatingDaemon(t, g[0])
	d.eventually("the spare to be recorded", func() bool {
		return d.has("full.1") && strings.Contains(readText(t, d.path("state/golaunch/jobs/"+d.name+"/hosts.json")), `"`+g[1].Name+`"`)
	})
	d.killHead()
	follower.exits(125)
	d.stop()
	g.isLeftBy(d.job)
}

func TestStopEndsTheRanksOfAKilledHead(t *testing.T) {
	t.Parallel()
	saved := func(j *job, g hostGroup) {
		j.t.Helper()
		for _, name := range g.each("saved.%d") {
			if !j.has(name) {
				j.fatalf("%s is missing, so that rank had no SIGTERM or no time", name)
			}
		}
		g.isLeftBy(j)
	}
	t.Run("detached tree", func(t *testing.T) {
		t.Parallel()
		g := borrowGroup(t)[:4]
		d := detaching(g.golaunch(t, "--reconnect 1h", script(saving)...)).launch()
		follower := d.attach().start().await(len(g), "up")
		d.killHead()
		follower.exits(125).reports("it was killed", "--stop "+d.name)
		d.command("--status").succeeds().mentions(d.name+" killed", "may still be running")
		if len(d.ranks()) != len(g) {
			d.fatalf("the ranks did not outlive their head")
		}
		d.stop()
		saved(d.job, g)
		d.stop().attach().exits(125).prints(slices.Repeat([]string{"up"}, len(g))...).reports("it was killed").omits("--stop")
	})
	t.Run("attached, with a dead daemon and a host that refuses", func(t *testing.T) {
		t.Parallel()
		g := borrowGroup(t)[:2]
		j := watched(g.golaunch(t, "--reconnect 1h", script(saving)...)).start().await(len(g), "up")
		j.until("the record of its hosts", func() bool {
			records, _ := filepath.Glob(j.path("status/*.hosts"))
			return len(records) == 1 && strings.Contains(readFile(t, records[0]), g[1].Name)
		})
		j.signal(unix.SIGKILL).eventually("the head to end", j.hasExited)
		signalling(isKeeper, unix.SIGKILL)(t, g[1])
		signalling(isDaemon, unix.SIGKILL)(t, g[1])
		where := "GOLAUNCH_STATUS_DIR=" + j.path("status")
		golaunch(t, "true").setenv(where).succeeds()
		j.status().succeeds().mentions(j.number()+" killed", "--stop "+j.number())

		check(t, g[1].StopSSH())
		golaunch(t, "--stop", j.number()).setenv(where).exits(125).warns("may still be running on host "+g[1].Name, "refused")
		check(t, g[1].StartSSH(raceVariable()))
		golaunch(t, "--stop", j.number()).setenv(where).succeeds()
		j.exits(137)
		if j.has("status") {
			j.fatalf("the record is left")
		}
		g.golaunch(t, "", "true").succeeds() // which removes the files of the dead daemon
		saved(j, g[:1])
		g.isLeftBy(j)
	})
	t.Run("remote shell with a relative name, or another in its place", func(t *testing.T) {
		t.Parallel()
		testenv.Long(t, "uploads")
		for _, moved := range []bool{false, true} {
			d := detaching(golaunch(t, with("--reconnect 1h -H someone@localhost", script(saving))...).write("login", `shift; exec sh -c "$*"`))
			d.setenv("GOLAUNCH_REMOTE_SHELL=sh ./login", "TMPDIR="+d.Dir)
			follower := d.launch().attach().start().await(1, "up")
			d.killHead()
			follower.exits(125)
			stop := d.command("--stop", d.name)
			if moved {
				check(t, os.Rename(d.path("login"), d.path("moved")))
				stop = d.command("--stop", d.name, "--remote-shell", "sh "+d.path("moved"))
			}
			stop.succeeds()
			if d.wait(); !d.has("saved.0") {
				d.fatalf("the rank had no SIGTERM")
			}
		}
	})
	t.Run("all of golaunch on this host", func(t *testing.T) {
		t.Parallel()
		d := detaching(golaunch(t, with("--grace 0.1", script(`trap "" TERM; setsid sleep 3600 & echo up; wait`))...))
		d.setenv("TMPDIR=" + d.Dir) // a dead daemon's files stay until the next job
		follower := d.launch().attach().start().await(1, "up")
		d.killTogether(append(d.daemonsAndKeepers(), proc.Process(d.listed().Job))...)
		if len(d.processes()) == 0 {
			d.fatalf("nothing was left to stop")
		}
		follower.exits(125)
		d.stop()
	})
}

func TestStopTellsOfAHostThatTheHeadCouldNotReachAndEndsItsRanksLater(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:1]
	d := detaching(g.golaunch(t, "-v --reconnect 1h --grace 0.5", script(saving)...)).launch()
	follower := d.attach().start().await(1, "up")
	logins := slices.DeleteFunc(g[0].Processes(), func(p proc.Process) bool { return !isLogin(p) })
	check(t, g[0].StopSSH())
	signalAll(unix.SIGKILL, logins...)
	follower.awaitReport("reconnect")
	d.command("--stop", d.name).exits(125).warns("may still be running on host "+g[0].Name, "refused")
	follower.exits(143).reports("--stop " + d.name)

	check(t, g[0].StartSSH(raceVariable()))
	if !d.stop().has("saved.0") {
		d.fatalf("the rank had no SIGTERM")
	}
	d.attach().exits(143).omits("--stop")
	g.isLeftBy(d.job)
}

func TestFlagsForDetachedJobsRefuseWhatTheyCannotMean(t *testing.T) {
	t.Parallel()
	for line, fact := range map[string]string{
		"--head node1 true":                         "goes with --detach",
		"--detach --head node1:2 true":              "not one host",
		"--detach --head node[1-2] true":            "not one host",
		"--detach":                                  "no program",
		"--app app":                                 "belongs on the command line",
		"--attach":                                  "needs a value",
		"--attach ../other":                         "number or name",
		"--attach train-aaaaaa":                     "no such job",
		"--attach train-aaaaaa@":                    "not one host",
		"--attach train-aaaaaa@-oProxy":             "not one host",
		"--attach train-aaaaaa --json":              "--report",
		"--stop 1 2":                                "one job",
		"--stop 1 --grace 0":                        "--grace has no effect",
		"-l --attach 1":                             "-l has no effect",
		"--stop 0":                                  "number or name",
		"--stop 1 --attach 1":                       "keep one",
		"--status train-aaaaaa --detach":            "keep one",
		"--detach --status":                         "keep one",
		"--stop train-aaaaaa@a --head b":            "--head another",
		"--detach --outfile-pattern /dev/fd/1 true": "cannot write to /dev/fd/1",
	} {
		golaunch(t, strings.Fields(line)...).write("app", "--detach true\n").exits(125).prints().reports(fact)
	}
	golaunch(t, "--detach", "--report", "/dev/fd/5", "true").within(`exec "$@" 5>report`).exits(125).reports("cannot write to /dev/fd/5")
	golaunch(t, "--detach", "true").setenv("HOME=").exits(125).reports("XDG_STATE_HOME")
}

// The allocation outlasts the head, so it is not Slurm that cleans up.
func (s slurm) detachedJobIsStopped(t *testing.T) {
	j := s.salloc(t, "", `set -e; export XDG_STATE_HOME=$PWD/state GOLAUNCH_STATUS_DIR=$PWD/sockets
		job=$(golaunch --detach probe signals SIGTERM)
		golaunch --attach $job & probe await go
		golaunch --stop $job; wait $! || echo status $?
		job=$(golaunch --detach --reconnect 1h sleep 3600)
		head=$(sed -n 's/.*"pid": \(.*\),/\1/p' state/golaunch/jobs/$job/job.json)
		kill -9 $head; golaunch --attach $job || golaunch --stop $job
		while squeue --noheader --steps --jobs=$SLURM_JOB_ID | grep -q .; do sleep 0.1; done`).start().await(2, "ready")
	s.isLeftBy(j.write("go", "").exits(0).prints("rank 0 ready", "rank 1 ready", "rank 0 got SIGTERM", "rank 1 got SIGTERM", "status 143"))
}

// Only the second node takes logins, so the first must be reached through srun.
func (s slurm) headOnANodeUsesTheAllocation(t *testing.T) {
	check(t, s.second.StartSSH(raceVariable()))
	defer func() { check(t, s.second.StopSSH()) }()
	j := s.salloc(t, "", `set -e; head=`+s.second.Name+`
		golaunch --attach $(golaunch --detach --head $head hostname)
		golaunch --attach $(golaunch --detach --head $head --pool p hostname)
		golaunch --pool-stop p --head $head`)
	s.isLeftBy(j.succeeds().prints(s.first.Name, s.second.Name, s.first.Name, s.second.Name))
}

func TestReportThatHeadAndAttachShareIsOneDocument(t *testing.T) {
	t.Parallel()
	d := detaching(golaunch(t, "--report", "r.json", "sh", "-c", "seq 200000; probe await end")).launch()
	file := d.path("r.json")
	left := d.attach("--report", file)
	reader, writer, err := os.Pipe()
	check(t, err)
	reader.Close()
	defer writer.Close()
	left.Stdout = writer
	left.exits(141).omits("golaunch:")
	if text := readText(t, file); !strings.Contains(text, "was not read to the end") {
		t.Errorf("after its reader had left, --attach wrote %q", text)
	}
	d.write("end", "")
	d.attach().succeeds()
	var report struct{ Cause *struct{} }
	if err := json.Unmarshal([]byte(readText(t, file)), &report); err != nil || report.Cause != nil {
		t.Errorf("%v in:\n%s", err, readText(t, file))
	}
}

func TestMistypedFlagReplacesOnlyOurOwnReport(t *testing.T) {
	t.Parallel()
	for line, want := range map[string]string{"--timout 60 --report file true": "--timout", "--bogus 7z --report file": "as it was"} {
		j := golaunch(t, strings.Fields(line)...).write("file", "as it was")
		check(t, os.Chmod(j.path("file"), 0o666))
		if text := readText(t, j.exits(125).path("file")); !strings.Contains(text, want) {
			t.Errorf("after %s, the file holds %q", line, text)
		}
	}
}
