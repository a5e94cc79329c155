//go:build linux

package test

import (
	"fmt"
	"strconv"
	"sync"
	"testing"

	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/test/internal/cluster"
)

var commonHosts = sync.OnceValues(func() ([]*cluster.Host, error) {
	return site.AddHosts(8, raceVariable())
})

// commonUser runs every job that names no other user.
var commonUser = sync.OnceValues(func() (*cluster.User, error) {
	return site.AddUser(cluster.Account{})
})

// cacheDaemon fills the common user's cache. To upload a build with the race
// detector can take longer than a test's time limits.
var cacheDaemon sync.Once

// needHosts makes sure of node1 to node8. All tests share them, so a test that
// breaks a host takes a [newHost].
func needHosts(t *testing.T) []*cluster.Host {
	t.Helper()
	testenv.Long(t, "a cluster")
	if site == nil {
		testenv.Missing(t, fmt.Sprintf("a cluster (%v)", whyNoSite))
	}
	hosts, err := commonHosts()
	check(t, err)
	cacheDaemon.Do(func() { golaunch(t, "-H", "node1", "true").succeeds() })
	return hosts
}

// newHost returns a host that no other test uses.
func newHost(t *testing.T) *cluster.Host {
	t.Helper()
	needHosts(t)
	hosts, err := site.AddHosts(1, raceVariable())
	check(t, err)
	return hosts[0]
}

// newUser returns a user that no other test uses, and that has never launched.
func newUser(t *testing.T, account cluster.Account) *cluster.User {
	t.Helper()
	needHosts(t)
	user, err := site.AddUser(account)
	check(t, err)
	return user
}

// A place is where a test's ranks run: on the head, or halved between node1
// and node2.
type place struct{ remote bool }

// everywhere runs test in parallel with others, once for each place.
func everywhere(t *testing.T, test func(*testing.T, place)) {
	t.Parallel()
	t.Run("local", func(t *testing.T) {
		t.Parallel()
		test(t, place{})
	})
	t.Run("ssh", func(t *testing.T) {
		t.Parallel()
		needHosts(t)
		test(t, place{remote: true})
	})
}

// flags returns the flags that put so many ranks in the place.
func (p place) flags(ranks int) []string {
	flags := []string{"-np", strconv.Itoa(ranks)}
	if p.remote {
		flags = append(flags, "-H", fmt.Sprintf("node1:%d,node2:%[1]d", (ranks+1)/2))
	}
	return flags
}

// golaunch prepares a job of so many ranks.
func (p place) golaunch(t *testing.T, ranks int, args ...string) *job {
	t.Helper()
	return golaunch(t, append(p.flags(ranks), args...)...)
}

// blame returns how the report of a failure starts, for one of so many ranks.
func (p place) blame(rank, ranks int) string {
	if !p.remote {
		return fmt.Sprintf("golaunch: rank %d on ", rank)
	}
	return fmt.Sprintf("golaunch: rank %d on node%d failed: ", rank, 1+rank/((ranks+1)/2))
}
