package maxprocs

import (
	"runtime"
	"testing"
)

// The steps share one process, and so one test.
func TestOneThreadUntilThereIsWork(t *testing.T) {
	runtime.GOMAXPROCS(4)
	t.Cleanup(func() { // for another run with -count
		state.Lock()
		defer state.Unlock()
		state.all = 0
		state.single.Store(false)
	})
	want := func(when string, n int) {
		t.Helper()
		if got := runtime.GOMAXPROCS(0); got != n {
			t.Fatalf("%s: GOMAXPROCS is %d, and should be %d", when, got, n)
		}
	}
	Busy()
	Freeze(1)
	Thaw()
	want("without Economize", 4)

	Economize()
	want("when idle", 1)
	Freeze(1)
	want("while a child starts", 2)
	Busy()
	want("when work comes meanwhile", 2)
	Thaw()
	want("with work", 4)

	Busy()
	look()
	want("when the work has gone on", 4)
	look()
	want("when it has ended", 1)
}
