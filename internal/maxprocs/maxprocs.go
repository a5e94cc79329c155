// Package maxprocs keeps a process that passes on small messages to one thread
// of Go code, and gives it all CPUs back while it has real work.
//
// With several, each message wakes a second thread, which finds nothing to do.
// That is half of what a short job costs in a pool. With one, all that an event
// leads to is done before the next, so its messages can leave in one write.
//
// Nothing changes unless [Economize] has been called, so a program that embeds
// the library is left alone.
package maxprocs

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// busyFor is how long a sign of real work counts.
const busyFor = 2 * time.Second

var state struct {
	sync.Mutex
	all    int // GOMAXPROCS as it was; 0 unless economizing
	frozen bool
	busy   bool

	single  atomic.Bool
	marked  atomic.Bool // by Busy, since the last look
	watched atomic.Bool // another look is due
}

// Economize begins it, for good.
func Economize() {
	state.Lock()
	defer state.Unlock()
	if state.all == 0 {
		state.all = runtime.GOMAXPROCS(0)
		apply()
	}
}

// Single reports whether the process is kept to one thread now.
func Single() bool { return state.single.Load() }

// Busy says that the process has real work. It is cheap enough for each block of data.
func Busy() {
	state.marked.Store(true)
	if Single() && !state.watched.Swap(true) {
		look()
	}
}

func look() {
	state.Lock()
	defer state.Unlock()
	state.busy = state.marked.Swap(false)
	state.watched.Store(state.busy)
	if state.busy {
		time.AfterFunc(busyFor, look)
	}
	apply()
}

func apply() {
	if state.all == 0 || state.frozen {
		return
	}
	n := 1
	if state.busy {
		n = state.all
	}
	runtime.GOMAXPROCS(n)
	state.single.Store(!state.busy)
}

// Freeze makes GOMAXPROCS more than threads, and keeps it so until [Thaw]: a change
// stops the world, and would wait for a thread that is stuck in vfork. Calls must not nest.
func Freeze(threads int) {
	state.Lock()
	defer state.Unlock()
	state.frozen = true
	if Single() {
		runtime.GOMAXPROCS(threads + 1)
	} else if threads >= runtime.GOMAXPROCS(0) {
		runtime.GOMAXPROCS(threads + 2)
	}
}

// Thaw undoes Freeze.
func Thaw() {
	state.Lock()
	defer state.Unlock()
	state.frozen = false
	apply()
}
