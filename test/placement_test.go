//go:build linux

package test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestRanksFillHostsInOrder(t *testing.T) {
	t.Parallel()
	needHosts(t)
	for _, test := range []struct{ name, flags, hostfile, want string }{
		{"one rank a slot", "-H node1:2,node2:3", "", "node1 node1 node2 node2 node2"},
		{"a bare host is one slot", "-H node3,node1,node2", "", "node3 node1 node2"},
		{"fewer ranks than slots", "-n 3 -H node1:2,node2:2,node3:2", "", "node1 node1 node2"},
		{"the excess is spread", "-np 6 -H node1:1,node2:3", "", "node1 node1 node2 node2 node2 node2"},
		{"the head among the hosts", "-H node1,localhost,node2", "", "node1 head node2"},
		{"eight hosts", "-H node1,node2,node3,node4,node5,node6,node7,node8", "", "node1 node2 node3 node4 node5 node6 node7 node8"},
		{"host file", "--hostfile hosts", "# rack 1\nnode2 slots=2\n\nnode1:2\nnode3 # spare\n", "node2 node2 node1 node1 node3"},
		{"max_slots", "-np 4 --hostfile hosts", "node1 slots=1 max_slots=1\nnode2 slots=1\n", "node1 node2 node2 node2"},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			want := strings.Fields(test.want)
			j := golaunch(t, strings.Fields(test.flags+" probe describe")...).write("hosts", test.hostfile)
			for rank, d := range j.describes(len(want)) {
				if d.Host != want[rank] {
					t.Errorf("rank %d ran on %s, want %s", rank, d.Host, want[rank])
				}
			}
		})
	}
}

func TestMoreRanksThanMaxSlotsIsRefused(t *testing.T) {
	t.Parallel()
	golaunch(t, "-np", "3", "--hostfile", "hosts", "echo", "started").write("hosts", "localhost slots=1 max_slots=2\n").
		exits(125).reports("slots").prints()
}

func TestRanksAreNotBoundUnlessAsked(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		const field = "Cpus_allowed_list:"
		status, err := os.ReadFile("/proc/self/status")
		check(t, err)
		_, rest, _ := strings.Cut(string(status), field)
		ours, _, _ := strings.Cut(rest, "\n")
		p.golaunch(t, 2, "grep", field, "/proc/self/status").succeeds().prints(field+ours, field+ours)
	})
}

func TestHostsAreChosenInEveryDialect(t *testing.T) {
	t.Parallel()
	needHosts(t)
	for _, test := range []struct{ name, line, want string }{
		{"-ppn wraps round", "-hosts node1,node2 -ppn 2 -n 5 @", "node1 node1 node2 node2 node1"},
		{"a mapping for each program", "-H node1:4,node2:4 -n 3 --map-by ppr:2:node @ : --map-by ppr:1:node @", "node1 node1 node2 node1 node2"},
		{"-N beside --map-by node", "-H node1,node2 -N 2 --map-by node @", "node1 node2 node1 node2"},
		{"--nolocal", "-H localhost:2,node1,node2 --nolocal @", "node1 node2"},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			want := strings.Fields(test.want)
			j := golaunch(t, strings.Fields(strings.ReplaceAll(test.line, "@", "probe describe"))...)
			for rank, d := range j.describes(len(want)) {
				if d.Host != want[rank] {
					t.Errorf("rank %d ran on %s, want %s", rank, d.Host, want[rank])
				}
			}
		})
	}
}

func TestNoLocalHoldsForSpawnsThatNameNoHost(t *testing.T) {
	t.Parallel()
	needHosts(t)
	golaunch(t, with("-H localhost:2,node1:2 --nolocal -n 1", spawner(spawnWith(1, 2, ""), spawnWith(2, 1, "host=localhost")))...).
		exits(0).children("host", "node1 node1 head")
}

func TestSpareTakesTheRanksOfEveryMapping(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:1]
	a, _ := twoCPUs(t)
	say := script(`echo $GOLAUNCH_RESTART: $GOLAUNCH_RANK $(uname -n) $(sed -n 's/^Cpus_allowed_list://p' /proc/self/status)
		[ $GOLAUNCH_RESTART = 1 ] || ` + forever)
	flags := "-H node2," + g[0].Name + " --max-restarts 1 --spare-hosts node1 --use-hwthread-cpus --cpu-set 0"
	j := golaunch(t, slices.Concat(with(flags+" --map-by ppr:1:socket", say), with(": -n 3 --map-by ppr:1:node:wrap", say))...).start().await(5, "0: ")
	signalling(isDaemon, unix.SIGKILL)(t, g[0])
	j.exits(0)
	for rank, host := range []string{"node2", "node1", "node2", "node1", "node2"} {
		j.await(1, fmt.Sprintf("1: %d %s %d", rank, host, a))
	}
	g.isLeftBy(j)
}
