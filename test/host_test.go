//go:build linux

package test

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/test/internal/cluster"
	"github.com/golaunch/golaunch/test/internal/proc"
)

// besideGoodHost prepares a job on node1 and other hosts, whose ranks print if
// they start. A time limit that no test outlasts shows that a failure is found
// by its cause.
func besideGoodHost(t *testing.T, others string) *job {
	t.Helper()
	needHosts(t)
	return golaunch(t, "--host-timeout", "1h", "-H", "node1,"+others, "echo", "started")
}

func TestAllBadHostsAreListedAndNoRankStarts(t *testing.T) {
	t.Parallel()
	refusing, unreachable := newHost(t), newHost(t)
	check(t, refusing.StopSSH())
	check(t, unreachable.Cut())
	j := besideGoodHost(t, refusing.Name+","+unreachable.Name+",nameless").exits(125).prints()
	for host, cause := range map[string]string{refusing.Name: "refused", unreachable.Name: "no route", "nameless": "does not resolve"} {
		if !slices.ContainsFunc(j.stderr.lines(), func(line string) bool {
			return strings.Contains(line, "host "+host+": ") && strings.Contains(line, cause)
		}) {
			j.fatalf("no line names %s with %q", host, cause)
		}
	}
}

func TestWronglyKeyedHostIsRefused(t *testing.T) {
	t.Parallel()
	user := newUser(t, cluster.Account{})
	known, err := os.ReadFile(user.Home + "/.ssh/known_hosts")
	check(t, err)
	swap := strings.NewReplacer("node2,", "node3,", "node3,", "node2,")
	check(t, user.WriteFile(".ssh/known_hosts", swap.Replace(string(known))))
	besideGoodHost(t, "node2").as(user).exits(125).reports("golaunch: host node2: ", "key", "known_hosts").prints()
}

func TestUnknownHostKeyFollowsTheConfig(t *testing.T) {
	t.Parallel()
	user := newUser(t, cluster.Account{Files: map[string]string{
		".ssh/known_hosts": "",
		".ssh/config":      "Host node1\n StrictHostKeyChecking accept-new\nHost node2\n StrictHostKeyChecking yes\n",
	}})
	golaunch(t, "-H", "node1", "hostname").as(user).exits(0).prints("node1")
	golaunch(t, "-H", "node2", "hostname").as(user).exits(125).reports("golaunch: host node2: ", "key").prints()
}

func TestRejectedLoginNamesHostAndUser(t *testing.T) {
	t.Parallel()
	user := newUser(t, cluster.Account{Files: map[string]string{".ssh/authorized_keys": ""}})
	golaunch(t, "--host-timeout", "1h", "-H", "node2", "true").as(user).exits(125).reports("golaunch: host node2: ", user.Name)
}

func TestWhatOneHostLacksStartsNoRank(t *testing.T) {
	t.Parallel()
	has, lacks := newHost(t), newHost(t)
	check(t, os.Mkdir(has.Path("/tmp/work"), 0o755))
	check(t, os.Symlink("/bin/echo", has.Path("/tmp/work/program")))
	hosts, blame := has.Name+","+lacks.Name, "golaunch: host "+lacks.Name+": "

	golaunch(t, "-H", has.Name, "/tmp/work/program", "started").succeeds().prints("started")
	golaunch(t, "-H", hosts, "/tmp/work/program", "started").exits(127).reports(blame, "/tmp/work/program").prints()
	golaunch(t, "-H", hosts, "-wdir", "/tmp/work", "echo", "started").exits(125).reports(blame, "/tmp/work").prints()
}

func TestLoginThatHangsTimesOut(t *testing.T) {
	t.Parallel()
	user := newUser(t, cluster.Account{Files: map[string]string{".bashrc": "cat >/dev/null; exit"}})
	golaunch(t, "--host-timeout", "1", "-H", "node2", "true").as(user).exits(125).reports("golaunch: host node2: ", "1s")
}

func TestBothEndsGiveUpOnACutLink(t *testing.T) {
	t.Parallel()
	host := newHost(t)
	hosts := "node1," + host.Name
	j := startWithLimit(t, 3*time.Second, func(limit time.Duration) (*job, bool) {
		j := golaunch(t, with("--host-timeout "+limit.String()+" -H "+hosts, script("echo up; "+forever))...)
		return j, j.start().reaches(2, "up")
	})
	parents := j.daemonsAndKeepers()
	check(t, host.Cut())
	j.exits(125).reports("golaunch: host " + host.Name + ": ")
	j.eventually("daemons and keepers to end", func() bool { return !slices.ContainsFunc(parents, proc.Process.Alive) })
}

func TestJobOutlivesABriefCut(t *testing.T) {
	t.Parallel()
	host := newHost(t)
	j := golaunch(t, with("--host-timeout 1h -H "+host.Name, script("echo before; probe await cut; echo during; touch written"))...)
	j.start().await(1, "before")
	check(t, host.Cut())
	j.write("cut", "").until("the rank to write", func() bool { return j.has("written") })
	check(t, host.Restore())
	j.succeeds().prints("before", "during")
}

func TestKilledDaemonLosesItsHostAndLeavesNothing(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		j := p.golaunch(t, 2, script("sleep 3600 & echo up; "+forever)...).start().await(2, "up")
		ranks := j.ranks()
		if len(ranks) != 2 {
			j.fatalf("found the ranks %v, want 2", ranks)
		}
		check(t, unix.Kill(int(ranks[0].Parent()), unix.SIGKILL))
		j.exits(125).reports("golaunch: host ")
	})
}
