package launcher

import (
	"slices"
	"time"
)

// A clock holds the alarms of a run. It stands still while the run is
// suspended, so that Ctrl-Z does not use up a grace period.
type clock struct {
	alarms   []alarm // soonest first
	timer    *time.Timer
	pausedAt time.Time
}

type alarm struct {
	at    time.Time
	f     func()
	lasts bool // beyond the present attempt
}

// after has the run's loop call f after d, unless a restart comes first.
func (c *clock) after(d time.Duration, f func()) { c.add(d, f, false) }

// lasting is like after, whatever restarts there are.
func (c *clock) lasting(d time.Duration, f func()) { c.add(d, f, true) }

func (c *clock) forgetAttempt() {
	c.alarms = slices.DeleteFunc(c.alarms, func(a alarm) bool { return !a.lasts })
	c.set()
}

func (c *clock) add(d time.Duration, f func(), lasts bool) {
	now := c.pausedAt
	if now.IsZero() {
		now = time.Now()
	}
	a := alarm{now.Add(d), f, lasts}
	i, _ := slices.BinarySearchFunc(c.alarms, a, func(a, b alarm) int { return a.at.Compare(b.at) })
	c.alarms = slices.Insert(c.alarms, i, a)
	c.set()
}

// ring returns a channel on which a value means that fire should be called.
func (c *clock) ring() <-chan time.Time {
	if c.timer == nil {
		return nil
	}
	return c.timer.C
}

func (c *clock) fire() {
	a := c.alarms[0]
	c.alarms = c.alarms[1:]
	c.set()
	a.f()
}

func (c *clock) set() {
	c.stop()
	if len(c.alarms) > 0 && c.pausedAt.IsZero() {
		c.timer = time.NewTimer(time.Until(c.alarms[0].at))
	}
}

func (c *clock) stop() {
	if c.timer != nil {
		c.timer.Stop()
		c.timer = nil
	}
}

func (c *clock) pause() {
	c.pausedAt = time.Now()
	c.set()
}

func (c *clock) resume() {
	paused := time.Since(c.pausedAt)
	for i := range c.alarms {
		c.alarms[i].at = c.alarms[i].at.Add(paused)
	}
	c.pausedAt = time.Time{}
	c.set()
}
