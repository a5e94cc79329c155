//go:build linux

package test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/testenv"
)

// A lease is a write lease on a file. Whoever opens or runs the file waits, as
// on a hung file system, until the kernel breaks the lease: after 45 s by default.
type lease struct {
	j    *job
	file *os.File
}

func (j *job) lease(name string) lease {
	j.t.Helper()
	file, err := os.Open(j.path(name))
	check(j.t, err)
	j.t.Cleanup(func() { file.Close() })
	j.eventually("others to close "+name, func() bool {
		_, err = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_WRLCK)
		return !errors.Is(err, unix.EAGAIN)
	})
	check(j.t, err)
	return lease{j, file}
}

// blocks waits until somebody waits for the lease, and returns false if the job ends first.
func (l lease) blocks() bool {
	l.j.t.Helper()
	wanted := func() bool {
		kind, err := unix.FcntlInt(l.file.Fd(), unix.F_GETLEASE, 0)
		check(l.j.t, err)
		return kind != unix.F_WRLCK
	}
	l.j.eventually("somebody to wait for the lease", func() bool { return wanted() || l.j.hasExited() })
	return wanted()
}

func (l lease) isStillHeld() {
	l.j.t.Helper()
	fd, err := unix.Open(l.file.Name(), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if !errors.Is(err, unix.EWOULDBLOCK) {
		unix.Close(fd)
		l.j.fatalf("the job ended only when the kernel had broken the lease (%v)", err)
	}
}

// directed prepares a job that runs through the library, and returns the means
// to have it suspend, stop or cancel. It takes -np, --grace and --max-restarts.
func directed(t *testing.T, hosts string, args ...string) (j *job, do func(action string)) {
	t.Helper()
	j = embedder(t, with("-hosts "+hosts+" -daemon "+built(t).release, args)...)
	stdin, actions, err := os.Pipe()
	check(t, err)
	t.Cleanup(func() { actions.Close() })
	j.Stdin = stdin
	return j, func(action string) {
		t.Helper()
		_, err := fmt.Fprintln(actions, action)
		check(t, err)
		j.reaches(1, "did "+action) // the job may well end first
	}
}

// An interruption is a way to end a job, in a place.
type interruption struct {
	way    string // timeout, cancel, or the name of a signal
	remote bool
}

// hosts returns a host of the test's own, or none for the head.
func (i interruption) hosts(t *testing.T) hostGroup {
	if i.remote {
		return borrowGroup(t)[:1]
	}
	return nil
}

// ends runs a job of one rank, interrupts it once reach has got it stuck, and
// waits for golaunch to end. It returns the job, and the status that it must have.
// Reach starts the job, and returns false if that ends too soon.
func (i interruption) ends(t *testing.T, g hostGroup, args []string, reach func(*job) bool) (j *job, status int) {
	t.Helper()
	hosts := "localhost"
	if len(g) > 0 {
		hosts = g.names()
	}
	args = with("-np 1 --grace 200ms", args)
	command := func(flags string) *job { return golaunch(t, with(flags+" --host-timeout 1h -H "+hosts, args)...) }
	mustReach := func() {
		if !reach(j) {
			j.fatalf("the job ended by itself")
		}
	}
	switch i.way {
	case "timeout":
		j, status = startWithLimit(t, 2*time.Second, func(limit time.Duration) (*job, bool) {
			j := command("--timeout " + limit.String())
			return j, reach(j)
		}), 124
	case "cancel":
		var do func(string)
		j, do = directed(t, hosts, args...)
		mustReach()
		do("cancel")
		j.awaitReport("context canceled")
		status = 1
	default:
		j = command("")
		mustReach()
		j.signal(unix.SignalNum(i.way))
		status = 128 + int(unix.SignalNum(i.way))
	}
	j.eventually("golaunch to end", j.hasExited)
	return j, status
}

func TestInterruptionDoesNotWaitForAHungFileSystem(t *testing.T) {
	type test struct {
		interruption
		when string
	}
	cases := make(map[string]test)
	for _, c := range []test{
		{interruption{"timeout", false}, "launch"}, {interruption{"SIGINT", true}, "launch"}, {interruption{"cancel", false}, "launch"},
		{interruption{"timeout", true}, "spawn"}, {interruption{"SIGTERM", false}, "spawn"}, {interruption{"cancel", true}, "spawn"},
		{interruption{"timeout", false}, "restart"}, {interruption{"SIGTERM", true}, "restart"}, {interruption{"cancel", false}, "restart"},
	} {
		cases[c.way+" at "+c.when] = c
	}
	eachCase(t, cases, func(t *testing.T, c test) {
		args := map[string][]string{
			"launch":  {"./program"},
			"spawn":   {"probe", "pmi", "init", "say=up", "await=leased", spawnStep("wdir", ".", "./program"), "hang"},
			"restart": {"--max-restarts", "1", "./program"},
		}[c.when]
		g := c.hosts(t)
		var held lease
		j, status := c.ends(t, g, args, func(j *job) bool {
			j.write("program", "#!/bin/sh\nexec sh -c 'echo up; probe await leased; exit 3'\n")
			check(t, os.Chmod(j.path("program"), 0o755))
			if c.when == "launch" {
				held = j.lease("program")
				j.start()
			} else if j.start().reaches(1, "up") {
				held = j.lease("program")
				j.write("leased", "")
			} else {
				return false
			}
			return held.blocks()
		})
		g.isLeftBy(j.exits(status))
		held.isStillHeld()
	})
}

func TestInterruptionDoesNotWaitForAStoppedDaemon(t *testing.T) {
	testenv.Long(t, "to wait out the limits on ending a job")
	eachCase(t, map[string]interruption{
		"timeout on the head": {"timeout", false}, "SIGINT on the head": {"SIGINT", false}, "cancel on the head": {"cancel", false},
		"timeout on a host": {"timeout", true}, "SIGTERM on a host": {"SIGTERM", true}, "cancel on a host": {"cancel", true},
	}, func(t *testing.T, c interruption) {
		g := c.hosts(t)
		var resume func()
		j, status := c.ends(t, g, script("kill -STOP $PPID; touch stopped; "+forever), func(j *job) bool {
			j.start().eventually("the rank to stop its daemon", func() bool { return j.has("stopped") || j.hasExited() })
			parents := j.daemonsAndKeepers()
			resume = func() { signalAll(unix.SIGCONT, parents...) }
			t.Cleanup(resume)
			return j.has("stopped")
		})
		resume() // only its own host could have ended it
		g.isLeftBy(j.exits(status))
	})
}

func TestSuspendedJobEndsWithoutBeingResumed(t *testing.T) {
	type test struct{ steps, cause string }
	for name, c := range map[string]test{
		"cancelled":                 {"suspend cancel", "context canceled"},
		"cancelled after a failure": {"fail suspend cancel", "exit code 3"},
		"stopped before":            {"stop suspend", "SIGTERM"},
	} {
		t.Run(name, func(t *testing.T) {
			everywhere(t, func(t *testing.T, p place) {
				hosts := map[bool]string{false: "localhost", true: "node1,node2"}[p.remote]
				j, do := directed(t, hosts, with("-np 2 --grace 2s", except(0, "probe await fail; exit 3", "exec probe signals"))...)
				j.start().await(1, "ready")
				for step := range strings.FieldsSeq(c.steps) {
					if step == "fail" {
						j.write("fail", "").await(1, "got SIGTERM")
					} else {
						do(step)
					}
				}
				j.exits(1).reports(c.cause)
			})
		})
	}
}

func TestBreakIsNoStallButSilenceAfterItIs(t *testing.T) {
	// The two limits, in units that grow on a slow machine.
	type limits struct{ host, stall int }
	eachCase(t, map[string]limits{"shorter host timeout": {3, 4}, "shorter stall timeout": {5, 2}}, func(t *testing.T, c limits) {
		g := borrowGroup(t)[:2]
		work := except(1, "until [ -e hush ]; do echo tick; sleep 0.1; done; for i in 1 2 3 4 5; do echo last; sleep 0.2; done; "+forever, forever)
		var stall time.Duration
		j := startWithLimit(t, time.Second, func(unit time.Duration) (*job, bool) {
			stall = time.Duration(c.stall) * unit
			j := g.golaunch(t, fmt.Sprint("-v --reconnect 1h --host-timeout ", time.Duration(c.host)*unit, " --stall-timeout ", stall), work...)
			return j, j.start().reaches(3, "tick")
		})
		j.outage(g[1], func() { time.Sleep(stall + time.Second) })
		j.write("hush", "").await(5, "last").exits(124).says("no rank has written anything")
		g.isLeftBy(j)
	})
}

func TestStallIsFoundUnderReconnect(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		p.golaunch(t, 2, "--reconnect", "1h", "--host-timeout", "1h", "--stall-timeout", "1", "sleep", "3600").exits(124)
	})
}
