package pool

import (
	"slices"
	"testing"
)

func newDaemons(n int) []*daemon {
	hosts := make([]*daemon, n)
	for i := range hosts {
		hosts[i] = &daemon{host: &host{index: i}}
	}
	return hosts
}

// walk lists h and the hosts behind it, and returns how many levels they take.
func walk(t *testing.T, h *daemon, fanOut int) (hosts []*daemon, depth int) {
	if len(h.children) > fanOut {
		t.Fatalf("host %d has %d children, with a fan-out of %d", h.host.index, len(h.children), fanOut)
	}
	hosts = []*daemon{h}
	for _, child := range h.children {
		if child.parent != h {
			t.Fatalf("host %d does not know its parent", child.host.index)
		}
		below, levels := walk(t, child, fanOut)
		hosts, depth = append(hosts, below...), max(depth, levels)
	}
	return hosts, depth + 1
}

func TestTreeIsAsShallowAsTheFanOutAllowsAndKeepsNeighboursTogether(t *testing.T) {
	for _, fanOut := range []int{2, 3, 7, DefaultFanOut} {
		for _, n := range []int{0, 1, fanOut, fanOut + 1, 100, fanOut + fanOut*fanOut, fanOut + fanOut*fanOut + 1, 10000} {
			hosts, head := newDaemons(n), &daemon{host: new(host)}
			buildTree(head, hosts, fanOut)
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
