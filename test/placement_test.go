//go:build linux

package test

import (
	"os"
	"strings"
	"testing"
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
