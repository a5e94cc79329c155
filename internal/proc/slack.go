package proc

import (
	"runtime"
	"time"
)

// The timer slack of a thread is how late its sleeps may end. While a Go process
// works, its monitor thread wakes every 20 microseconds, unless a wide slack keeps it
// asleep. That is an eighth of the cost of starting many ranks, and a third of a short job in a pool.
//
// Ours are odd, so that they can be told from a user's choice.
const (
	usualSlack = 50 * time.Microsecond

	DaemonSlack = 500*time.Microsecond + 1 // more would slow the process's own start
	PoolSlack   = 2*time.Millisecond + 1   // for a process that serves many jobs
)

func isWide(slack time.Duration) bool { return slack == DaemonSlack || slack == PoolSlack }

// WithSlack calls start, which starts a copy of this program with one of the slacks
// above. The children that the copy makes with [Start] get the usual one.
func WithSlack(slack time.Duration, start func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if own := timerSlack(); own == usualSlack || isWide(own) {
		setTimerSlack(max(slack, own))
		defer setTimerSlack(own)
	}
	start()
}
