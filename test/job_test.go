//go:build linux

package test

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/golaunch/golaunch/test/internal/cluster"
	"github.com/golaunch/golaunch/test/internal/proc"
)

var patience = flag.Duration("patience", time.Minute, "how long a test waits for anything before calling it a hang")

// A job is one run of golaunch. Until it starts, a test may change its Cmd.
type job struct {
	*exec.Cmd
	t              *testing.T
	stdout, stderr transcript

	tag    string // a variable that marks the job's processes
	drain  func() // if set, collects output that Cmd does not
	exited chan struct{}
}

// golaunch prepares a job. It has a new working directory that all hosts see,
// and an environment with nothing of the suite's.
func golaunch(t *testing.T, args ...string) *job {
	t.Helper()
	j := &job{
		Cmd:    exec.Command(built(t).checked, args...),
		t:      t,
		tag:    "TEST_JOB=" + rand.Text(),
		exited: make(chan struct{}),
	}
	var err error
	j.Dir, err = os.MkdirTemp(sharedDir, "job")
	check(t, err)
	check(t, os.Chmod(j.Dir, 0o777))
	j.Env = []string{j.tag, raceVariable(), "HOME=" + j.Dir, "PATH=" + binDir() + ":/usr/bin:/bin"}
	j.Stdout, j.Stderr = &j.stdout, &j.stderr
	// A session of its own keeps the job off the terminal that runs the suite.
	j.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if site != nil {
		user, err := commonUser()
		check(t, err)
		j.become(user)
	}
	return j
}

func (j *job) become(user *cluster.User) {
	login := user.Command("")
	j.SysProcAttr.Credential = login.SysProcAttr.Credential
	j.Env = slices.Concat(j.Env, login.Env, []string{"PATH=" + binDir() + ":/usr/bin:/bin"})
}

// as runs the job as a [newUser]. That means an upload, so it takes the release
// build, which is a fraction of the other's size.
func (j *job) as(user *cluster.User) *job {
	j.become(user)
	j.Path = built(j.t).release
	j.Args[0] = j.Path
	return j
}

// setenv adds variables, as NAME=VALUE, to the head's environment.
func (j *job) setenv(variables ...string) *job {
	j.Env = append(j.Env, variables...)
	return j
}

// input gives the job text as its stdin.
func (j *job) input(text string) *job {
	j.Stdin = strings.NewReader(text)
	return j
}

// within has bash run script, in which "$@" is golaunch's command line.
func (j *job) within(script string) *job {
	j.Args = append([]string{"bash", "--norc", "-c", script, "bash"}, j.Args...)
	j.Path = "/bin/bash"
	return j
}

// pipe returns the job's stdout for the test to read, or not, at its own pace.
func (j *job) pipe() io.Reader {
	j.t.Helper()
	r, w, err := os.Pipe()
	check(j.t, err)
	check(j.t, r.SetReadDeadline(time.Now().Add(2**patience)))
	j.t.Cleanup(func() { r.Close() })
	j.Stdout = w
	return r
}

// path returns the full name of a file in the job's working directory.
func (j *job) path(name string) string { return filepath.Join(j.Dir, name) }

// write makes a file in the job's working directory.
func (j *job) write(name, text string) *job {
	j.t.Helper()
	check(j.t, os.WriteFile(j.path(name), []byte(text), 0o644))
	return j
}

func (j *job) has(name string) bool {
	_, err := os.Stat(j.path(name))
	return err == nil
}

// start starts the job, and closes this end's copies of the files it was given.
// Whatever still runs when the test ends is killed.
func (j *job) start() *job {
	j.t.Helper()
	check(j.t, j.Start())
	for _, stream := range []any{j.Stdin, j.Stdout, j.Stderr} {
		if file, ok := stream.(*os.File); ok {
			file.Close()
		}
	}
	go func() {
		if j.drain != nil {
			j.drain()
		}
		_ = j.Wait() // tests look at ProcessState
		close(j.exited)
	}()
	j.t.Cleanup(func() {
		j.Process.Kill()
		for _, p := range j.processes() {
			syscall.Kill(int(p), syscall.SIGKILL)
		}
	})
	return j
}

// wait starts the job if need be, and returns its status as a shell reports it.
// No process of the job may remain for long.
func (j *job) wait() int {
	j.t.Helper()
	if j.Process == nil {
		j.start()
	}
	select {
	case <-j.exited:
	case <-time.After(*patience):
		j.fatalf("golaunch did not end within %v", *patience)
	}
	j.eventually("the job's processes to end", func() bool { return len(j.processes()) == 0 })
	if status := j.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		return 128 + int(status.Signal())
	}
	return j.ProcessState.ExitCode()
}

// exits waits for the job to end with the given status.
func (j *job) exits(want int) *job {
	j.t.Helper()
	if got := j.wait(); got != want {
		j.fatalf("exit status is %d, want %d", got, want)
	}
	return j
}

// succeeds waits for the job to end with status 0 and nothing on stderr.
func (j *job) succeeds() *job {
	j.t.Helper()
	if j.exits(0).stderr.String() != "" {
		j.fatalf("stderr is not empty")
	}
	return j
}

// prints checks that stdout holds exactly these lines, in any order.
func (j *job) prints(want ...string) *job {
	j.t.Helper()
	if !slices.Equal(slices.Sorted(slices.Values(j.stdout.lines())), slices.Sorted(slices.Values(want))) {
		j.fatalf("want these lines on stdout, in any order: %q", want)
	}
	return j
}

// reports checks that stderr holds each of the facts.
func (j *job) reports(facts ...string) *job {
	j.t.Helper()
	for _, fact := range facts {
		if !strings.Contains(j.stderr.String(), fact) {
			j.fatalf("stderr lacks %q", fact)
		}
	}
	return j
}

// await waits, while the job runs, for text to have come n times on stdout.
func (j *job) await(n int, text string) *job {
	j.t.Helper()
	j.until(fmt.Sprintf("%d of %q on stdout", n, text), func() bool {
		return strings.Count(j.stdout.String(), text) >= n
	})
	return j
}

// awaitReport waits, while the job runs, for text to come on stderr.
func (j *job) awaitReport(text string) *job {
	j.t.Helper()
	j.until(fmt.Sprintf("%q on stderr", text), func() bool { return strings.Contains(j.stderr.String(), text) })
	return j
}

// omits checks that stderr does not hold text.
func (j *job) omits(text string) *job {
	j.t.Helper()
	if strings.Contains(j.stderr.String(), text) {
		j.fatalf("stderr has %q", text)
	}
	return j
}

// line returns the first line of stderr that holds all the facts, or "".
func (j *job) line(facts ...string) string {
	for _, line := range j.stderr.lines() {
		if !slices.ContainsFunc(facts, func(fact string) bool { return !strings.Contains(line, fact) }) {
			return line
		}
	}
	return ""
}

// warns checks that one line of stderr holds all the facts.
func (j *job) warns(facts ...string) *job {
	j.t.Helper()
	// While the job runs, a warning may arrive after output that has followed it.
	j.until(fmt.Sprintf("a line of stderr with all of %q", facts), func() bool { return j.line(facts...) != "" })
	return j
}

// reaches is like await, but returns false if the job ends first.
func (j *job) reaches(n int, text string) bool {
	j.t.Helper()
	seen := func() bool { return strings.Count(j.stdout.String(), text) >= n }
	j.eventually(fmt.Sprintf("%d of %q on stdout", n, text), func() bool { return seen() || j.hasExited() })
	return seen()
}

// startWithLimit is for a time limit that a test must wait out, but that also
// covers the launch. It calls start with the shortest, and doubles it for as
// long as the machine is too slow for the job to get under way.
func startWithLimit(t *testing.T, shortest time.Duration, start func(limit time.Duration) (j *job, underWay bool)) *job {
	t.Helper()
	for limit := shortest; ; limit *= 2 {
		j, underWay := start(limit)
		if underWay {
			return j
		}
		j.wait()
		if limit > *patience/4 {
			j.fatalf("the job did not get under way within %v", limit)
		}
		t.Logf("a limit of %v was too short: %s", limit, j.stderr.tail())
	}
}

func (j *job) hasExited() bool {
	select {
	case <-j.exited:
		return true
	default:
		return false
	}
}

// until is like eventually, but gives up as soon as the job has ended.
func (j *job) until(what string, done func() bool) {
	j.t.Helper()
	j.eventually(what, func() bool {
		j.t.Helper()
		select {
		case <-j.exited:
			if !done() {
				j.fatalf("golaunch ended (%v) while the test waited for %s", j.ProcessState, what)
			}
			return true
		default:
			return done()
		}
	})
}

// eventually waits for done to be true.
func (j *job) eventually(what string, done func() bool) {
	j.t.Helper()
	for deadline := time.Now().Add(*patience); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			j.fatalf("waited %v for %s", *patience, what)
		}
	}
}

func (j *job) signal(sig syscall.Signal) *job {
	j.t.Helper()
	check(j.t, j.Process.Signal(sig))
	return j
}

// processes returns all that inherited the head's environment, on any host.
func (j *job) processes() []proc.Process {
	return proc.Find(func(p proc.Process) bool { return slices.Contains(p.Environ(), j.tag) })
}

// ranks returns the children of the job's daemons.
func (j *job) ranks() []proc.Process {
	return slices.DeleteFunc(j.processes(), func(p proc.Process) bool {
		return !slices.Contains(p.Parent().Args(), "--golaunch-daemon")
	})
}

// daemonsAndKeepers returns those above the ranks that run now.
func (j *job) daemonsAndKeepers() []proc.Process {
	var found []proc.Process
	for _, rank := range j.ranks() {
		found = append(found, rank.Parent())
		if above := rank.Parent().Parent(); isKeeper(above) { // or else it is the head
			found = append(found, above)
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// fatalf fails the test with all that is known of the job.
func (j *job) fatalf(format string, args ...any) {
	j.t.Helper()
	j.t.Fatalf("%s\ncommand: %.300q\nrunning: %v\nstdout: %s\nstderr: %s",
		fmt.Sprintf(format, args...), j.Args, j.processes(), j.stdout.tail(), j.stderr.tail())
}

// A transcript collects a stream, and can be read while it grows.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

func (t *transcript) lines() []string {
	var lines []string
	for line := range strings.Lines(t.String()) {
		lines = append(lines, strings.TrimSuffix(line, "\n"))
	}
	return lines
}

// tail returns the last lines, quoted so that they are safe to print.
func (t *transcript) tail() string {
	lines := t.lines()
	var b bytes.Buffer
	for _, line := range lines[max(0, len(lines)-40):] {
		fmt.Fprintf(&b, "\n\t%.400q", line)
	}
	return cmp.Or(b.String(), "none")
}

// script returns the command for ranks that run a shell script.
func script(text string) []string { return []string{"sh", "-c", text} }

// except returns the command for ranks that run the script others, except for
// one that runs the script odd.
func except(rank int, odd, others string) []string {
	return script(fmt.Sprintf("if [ $GOLAUNCH_RANK = %d ]; then %s; else %s; fi", rank, odd, others))
}

// forever is a script that keeps a rank alive until something ends it.
const forever = "exec sleep 3600"

// with puts space-separated flags before a command.
func with(flags string, command []string) []string { return append(strings.Fields(flags), command...) }
