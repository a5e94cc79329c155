package launcher

import (
	"slices"
	"testing"
)

func newHosts(n int) []*host {
	hosts := make([]*host, n)
	for i := range hosts {
		hosts[i] = &host{index: i}
	}
	return hosts
}

// walk lists h and the hosts behind it, and returns how many levels they take.
func walk(t *testing.T, h *host, fanOut int) (hosts []*host, depth int) {
	if len(h.children) > fanOut {
		t.Fatalf("host %d has %d children, with a fan-out of %d", h.index, len(h.children), fanOut)
	}
	hosts = []*host{h}
	for _, child := range h.children {
		if child.parent != h {
			t.Fatalf("host %d does not know its parent", child.index)
		}
		below, levels := walk(t, child, fanOut)
		hosts, depth = append(hosts, below...), max(depth, levels)
	}
	return hosts, depth + 1
}

func TestTreeIsAsShallowAsTheFanOutAllowsAndKeepsNeighboursTogether(t *testing.T) {
	for _, fanOut := range []int{2, 3, 7, defaultFanOut} {
		for _, n := range []int{0, 1, fanOut, fanOut + 1, 100, fanOut + fanOut*fanOut, fanOut + fanOut*fanOut + 1, 10000} {
			hosts, head := newHosts(n), new(host)
			branch(head, hosts, fanOut)
			want := 0
			for room, level := 0, 1; room < n; want++ {
				level *= fanOut
				room += level
			}
			if order, depth := walk(t, head, fanOut); !slices.Equal(order[1:], hosts) || depth-1 != want {
				t.Errorf("%d hosts with a fan-out of %d are out of order, or take %d levels for %d", n, fanOut, depth-1, want)
			}
		}
	}
}

func TestOnlyNewSSHHostsJoinATree(t *testing.T) {
	hosts := newHosts(8)
	hosts[0].local, hosts[5].dialed = true, true
	(&run{job: &Job{FanOut: 2}}).plant(hosts)
	for _, h := range []*host{hosts[0], hosts[5]} {
		if h.parent != nil || h.children != nil {
			t.Errorf("host %d is part of the tree", h.index)
		}
	}
	if hosts[7].top() != hosts[4] {
		t.Errorf("the last host is reached through host %d", hosts[7].top().index)
	}

	hosts = newHosts(8)
	(&run{job: &Job{FanOut: 2, Transport: RemoteShell("ssh")}}).plant(hosts)
	if slices.ContainsFunc(hosts, func(h *host) bool { return h.parent != nil }) {
		t.Error("daemons are asked to stand in for the caller's transport")
	}
}

func TestHeadVouchesOnlyForLoginsThatItAskedFor(t *testing.T) {
	hosts := newHosts(7)
	branch(nil, hosts, 2)
	r, via, h := &run{job: &Job{}}, hosts[0], hosts[2]
	expect := func(when string, got, want bool) {
		t.Helper()
		if got != want {
			t.Errorf("%s: allowed is %v", when, got)
		}
	}
	expect("before the order", r.asked(via, 1, h), false)
	h.dialed, via.dialed = true, true
	expect("after it", r.asked(via, 1, h), true)
	expect("from another relay", r.asked(via, 3, h), false)
	expect("from another branch, in the relay's name", r.asked(hosts[4], 1, h), false)
	expect("for a child of the head", r.asked(via, 0, via), false)
	h.connected = true
	expect("once connected", r.asked(via, 1, h), false)
	r.job.Reconnect = 1
	expect("to reconnect", r.asked(via, 1, h), true)
	h.connected, h.gone = false, true
	expect("once lost", r.asked(via, 1, h), false)
}
