package proc

import (
	"runtime/debug"
	"testing"
)

func TestLowestLimitOnTheCollectorHoldsUntilItIsUndone(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(100))
	for usual, limited := range map[int]int{400: 25, 50: 25, 10: 10, gcOff: gcOff} {
		expect := func(when string, want int) {
			got := debug.SetGCPercent(want)
			if got != want {
				t.Errorf("with GOGC=%d, %s: the percentage is %d, want %d", usual, when, got, want)
			}
		}
		debug.SetGCPercent(usual)
		undo := LimitGC(25)
		expect("under a limit", limited)
		WithStarters(1, func() {
			expect("while children start", gcOff)
			undo()
			expect("when the limit has ended meanwhile", gcOff)
			undo = LimitGC(25)
			expect("when it has begun meanwhile", gcOff)
		})
		expect("once they have started", limited)
		undo()
		expect("in the end", usual)
	}
}
