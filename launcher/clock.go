package launcher

import (
	"slices"
	"time"
)

// A clock holds the timers of a driver's loop. It can be made to stand still,
// so that Ctrl-Z does not use up a grace period.
type clock struct {
	alarms   []alarm // soonest first
	timer    *time.Timer
	pausedAt time.Time
}

type alarm struct {
	at time.Time
	f  func()
}

// after has the loop call f after d.
func (c *clock) after(d time.Duration, f func()) {
	now := c.pausedAt
	if now.IsZero() {
		now = time.Now()
	}
	a := alarm{now.Add(d), f}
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
	f := c.alarms[0].f
	c.alarms[0], c.alarms = alarm{}, c.alarms[1:]
	c.set()
	f()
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

func (c *clock) pause(paused bool) {
	switch wasPaused := !c.pausedAt.IsZero(); {
	case paused && !wasPaused:
		c.pausedAt = time.Now()
	case wasPaused && !paused:
		lost := time.Since(c.pausedAt)
		for i := range c.alarms {
			c.alarms[i].at = c.alarms[i].at.Add(lost)
		}
		c.pausedAt = time.Time{}
	}
	c.set()
}
