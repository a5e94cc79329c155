package placement

import (
	"fmt"
	"math"
	"slices"
	"sort"
)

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
	open, least := make([]int, len(hosts)), math.MaxInt32
	for i, h := range hosts {
		open[i], least = i, min(least, load[i]+counts[i]-h.Slots)
	}
	for excess := least + 1; left > 0; excess++ {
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
		open = next
		if len(open) == 0 {
			return nil, atCeilings(n, n-left)
		}
	}
	return counts, nil
}

func atCeilings(asked, room int) error {
	return fmt.Errorf("%d ranks were asked for, but the hosts' max_slots leave room for %d; ask for fewer or add hosts", asked, room)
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

// inTurn is like inBlocks, when ranks are dealt over the hosts in turn.
func inTurn(counts []int) []int {
	var hostOf, open []int
	for host := range counts {
		open = append(open, host)
	}
	for round := 0; len(open) > 0; round++ {
		open = slices.DeleteFunc(open, func(host int) bool { return counts[host] <= round })
		hostOf = append(hostOf, open...)
	}
	return hostOf
}

// spread is like share for ranks that are dealt in turn: every host with a
// free slot gets one before any gets another.
func spread(hosts []Host, load []int, n int) ([]int, error) {
	free, room := make([]int, len(hosts)), 0
	for i, h := range hosts {
		free[i] = min(n, max(0, h.Slots-load[i]))
		room += free[i]
	}
	if n >= room {
		return share(hosts, load, n)
	}
	rounds := sort.Search(n, func(rounds int) bool {
		dealt := 0
		for _, f := range free {
			dealt += min(f, rounds+1)
		}
		return dealt > n
	})
	counts := make([]int, len(hosts))
	for i, f := range free {
		counts[i] = min(f, rounds)
		n -= counts[i]
	}
	for i, f := range free {
		if n > 0 && f > rounds {
			counts[i]++
			n--
		}
	}
	return counts, nil
}
