//go:build linux

package test

import (
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/test/internal/cluster"
	"github.com/golaunch/golaunch/test/internal/proc"
)

// A hostGroup is seven hosts. With a fan-out of 2 they form this tree:
//
//	head ─┬─ 0 ─┬─ 1 ─── 2
//	      │     └─ 3
//	      └─ 4 ─┬─ 5
//	            └─ 6
type hostGroup []*cluster.Host

// Hosts are limited in number, so a few groups are lent in turn.
// A nil one has yet to be made.
var hostGroups = func() chan hostGroup {
	c := make(chan hostGroup, 6)
	for range cap(c) {
		c <- nil
	}
	return c
}()

// borrowGroup lends hosts that no other test uses meanwhile.
// The test must leave them as it found them, unless it fails.
func borrowGroup(t *testing.T) hostGroup {
	t.Helper()
	needHosts(t)
	g := <-hostGroups
	t.Cleanup(func() {
		var next hostGroup // none, if even the reset fails
		defer func() { hostGroups <- next }()
		if !t.Failed() {
			g.takeBack(t)
		}
		if t.Failed() {
			g.reset(t)
		}
		next = g
	})
	if g == nil {
		hosts, err := site.AddHosts(7, raceVariable())
		check(t, err)
		g = hosts
	}
	return g
}

// cutOff cuts a borrowed host's link until the first call of restore.
func cutOff(t *testing.T, host *cluster.Host) (restore func()) {
	t.Helper()
	check(t, host.Cut())
	return sync.OnceFunc(func() { check(t, host.Restore()) })
}

// takeBack fails the test that has left something on the hosts, which
// would otherwise fail whichever test borrows them next.
func (g hostGroup) takeBack(t *testing.T) {
	deadline := time.Now().Add(*patience)
	for _, host := range g {
		for running := host.Processes(); len(running) != 1; running = host.Processes() {
			if time.Now().After(deadline) {
				t.Errorf("%s runs %v, want only the listening sshd", host.Name, running)
				return
			}
			// A login whose last packets the test has dropped may never
			// learn that its client is gone.
			if !slices.ContainsFunc(running, func(p proc.Process) bool { return !isSSHD(p) }) {
				signalAll(unix.SIGKILL, matching(host, isLogin)...)
			}
			time.Sleep(20 * time.Millisecond)
		}
		hasEmptyScratch(t, host)
		check(t, host.ForgetAddresses())
	}
}

// reset removes what a failed test has left on the hosts.
func (g hostGroup) reset(t *testing.T) {
	for _, host := range g {
		check(t, host.Restore())
		check(t, host.StopSSH())
		for signalAll(unix.SIGKILL, host.Processes()...) {
			time.Sleep(20 * time.Millisecond)
		}
		check(t, host.StartSSH(raceVariable()))
		check(t, host.ForgetAddresses())
		emptyScratch(t, host)
	}
}
