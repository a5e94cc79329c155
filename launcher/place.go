package launcher

import "fmt"

// maxRanks bounds a run, so that a mistyped count is a quick error.
const maxRanks = 1 << 22

func totalSlots(hosts []Host) int {
	n := 0
	for _, h := range hosts {
		n += h.Slots
	}
	return n
}

// share decides how many of n new ranks each host gets, given how many it
// runs already. Free slots are filled in order. The excess is dealt out in
// turn, the least overfull hosts first.
func share(hosts []Host, load []int, n int) ([]int, error) {
	counts := make([]int, len(hosts))
	left := n
	for i, h := range hosts {
		counts[i] = min(left, max(0, h.Slots-load[i]))
		left -= counts[i]
	}
	open := make([]int, len(hosts))
	for i := range open {
		open[i] = i
	}
	for excess := 1; left > 0; excess++ {
		next := open[:0]
		for _, i := range open {
			has := load[i] + counts[i]
			if hosts[i].MaxSlots > 0 && has >= hosts[i].MaxSlots {
				continue
			}
			if left > 0 && has-hosts[i].Slots < excess {
				counts[i]++
				left--
			}
			next = append(next, i)
		}
		if open = next; len(open) == 0 {
			return nil, fmt.Errorf("%d ranks were asked for, but the hosts' max_slots leave room for %d; ask for fewer or add hosts", n, n-left)
		}
	}
	return counts, nil
}

// inBlocks returns the host of each rank when hosts take consecutive ranks.
func inBlocks(counts []int) []int {
	var hostOf []int
	for host, n := range counts {
		for range n {
			hostOf = append(hostOf, host)
		}
	}
	return hostOf
}
