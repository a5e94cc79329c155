package control

import (
	"cmp"
	"errors"
	"slices"
	"time"
)

// stragglerWait is how long the first bad host waits for others to be listed
// with it. A dead neighbour takes ARP three seconds to give up on.
const stragglerWait = 4 * time.Second

// A hostCheck waits for some hosts to answer a survey, or to say that they can
// run a job.
type hostCheck struct {
	hosts   []*host
	order   map[*host]int
	pending map[*host]bool
	refused map[*host]HostFailure
	retried int  // how many had refused when it was last found that a retry can follow
	overdue bool // the pending ones have had their stragglerWait
}

func newHostCheck(hosts []*host) *hostCheck {
	c := &hostCheck{hosts: hosts, order: make(map[*host]int), pending: make(map[*host]bool), refused: make(map[*host]HostFailure)}
	for i, h := range hosts {
		c.order[h], c.pending[h] = i, true
	}
	return c
}

func (c *hostCheck) passed() bool { return len(c.pending)+len(c.refused) == 0 }

// onlyUnfit reports whether all hosts that have refused did so by their answer.
func (c *hostCheck) onlyUnfit() bool {
	for _, f := range c.refused {
		if f.how != unfit {
			return false
		}
	}
	return true
}

func (c *hostCheck) has(h *host) bool {
	_, ok := c.order[h]
	return ok
}

var errReleased = errors.New("its daemon is ending; try it again in a moment")

// beginCheck dials the hosts that are down, whatever became of them before.
func (r *Run) beginCheck(c *hostCheck) {
	r.connect(c.hosts...)
	for _, h := range c.hosts {
		if h.state == hostLeaving || h.state == hostReleased && !h.ending || h.aboutToEnd() {
			r.refuse(c, HostFailure{h.Name, cmp.Or(h.loss, errReleased), h, lost})
		}
	}
}

// refuse records the first reason why a host cannot take part, even if it has
// said that it can.
func (r *Run) refuse(c *hostCheck, f HostFailure) {
	if _, known := c.refused[f.host]; known || !c.has(f.host) {
		return
	}
	c.refused[f.host] = f
	delete(c.pending, f.host)
	if len(c.refused) == 1 {
		r.afterInAttempt(stragglerWait, func() { c.overdue = true })
	}
}

// refuseEverywhere takes a host out of all that has yet to start.
func (r *Run) refuseEverywhere(f HostFailure) {
	if r.state == Preparing {
		r.refuse(r.attempt.check, f)
	}
	for _, w := range r.attempt.spawns {
		r.refuse(w.check, f)
	}
}

var errUnanswered = errors.New("it had not answered yet when the launch was given up; it may be down, or only slow")

// failure lists the hosts that have refused, and then those that are silent.
func (c *hostCheck) failure() *Failure {
	var refused, silent []HostFailure
	for _, h := range c.hosts {
		if f, ok := c.refused[h]; ok {
			refused = append(refused, f)
		} else if c.pending[h] {
			silent = append(silent, HostFailure{h.Name, errUnanswered, h, unanswered})
		}
	}
	return &Failure{Kind: HostsFailed, Hosts: slices.Concat(refused, silent)}
}
