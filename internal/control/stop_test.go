package control

import (
	"testing"
	"time"
)

func TestTimeLimitWaitsOnlyForResultsThatKeepArriving(t *testing.T) {
	for _, c := range []struct {
		state     State
		collected []int64 // each time the limit is looked at; it expires at the last
	}{
		{Finishing, []int64{0}},
		{Finishing, []int64{5, 9, 9}},
		{Running, []int64{5}},
	} {
		r, expired := newSite(1).run, false
		r.state = c.state
		r.afterResults(time.Second, func() { expired = true })
		for i, n := range c.collected {
			r.output.Collected = n
			if r.timers[r.lastID](); expired != (i == len(c.collected)-1) {
				t.Errorf("%v with %d: after look %d, expired is %v", c.state, c.collected, i, expired)
			}
		}
	}
}
