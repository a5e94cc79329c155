package proc

import (
	"runtime/debug"
	"slices"
	"sync"
)

// gcOff is the percentage that turns the garbage collector off, and the lowest.
const gcOff = -1

// collector owns the process's GC percentage, which is the lowest that anyone wants.
var collector struct {
	sync.Mutex
	usual   int // from GOGC, while there are limits
	limits  []int
	current int
}

// LimitGC keeps the garbage collector's percentage at or below percent, until undo is called.
func LimitGC(percent int) (undo func()) {
	c := &collector
	c.Lock()
	defer c.Unlock()
	if len(c.limits) == 0 {
		c.usual, c.current = debug.SetGCPercent(gcOff), gcOff // it cannot be read without being set
	}
	c.limits = append(c.limits, percent)
	applyGCLimits()
	return func() {
		c.Lock()
		defer c.Unlock()
		i := slices.Index(c.limits, percent)
		c.limits = slices.Delete(c.limits, i, i+1)
		applyGCLimits()
	}
}

// applyGCLimits makes no needless call, since each stops the world, and would
// wait for a child that is stuck before its exec.
func applyGCLimits() {
	c := &collector
	if lowest := slices.Min(append([]int{c.usual}, c.limits...)); lowest != c.current {
		c.current = lowest
		debug.SetGCPercent(lowest)
	}
}
