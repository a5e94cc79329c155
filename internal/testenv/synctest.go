package testenv

import (
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
)

var fakeClocks struct {
	sync.Mutex
	count    int
	maxProcs int // to restore
}

// WithFakeClock is [synctest.Test], with Go code kept to one thread. The race detector
// of Go 1.26 can crash when two threads run timers of one fake clock at once.
func WithFakeClock(t *testing.T, f func(*testing.T)) {
	t.Helper()
	countFakeClocks(1)
	defer countFakeClocks(-1)
	synctest.Test(t, f)
}

func countFakeClocks(change int) {
	c := &fakeClocks
	c.Lock()
	defer c.Unlock()
	if c.count == 0 {
		c.maxProcs = runtime.GOMAXPROCS(1)
	}
	if c.count += change; c.count == 0 {
		runtime.GOMAXPROCS(c.maxProcs)
	}
}
