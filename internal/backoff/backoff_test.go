package backoff

import (
	"context"
	"testing"
	"time"

	"github.com/golaunch/golaunch/internal/testenv"
)

func TestPausesDoubleUpToTheLimit(t *testing.T) {
	testenv.WithFakeClock(t, func(t *testing.T) {
		b := New(time.Second, 5*time.Second)
		for _, seconds := range []int{1, 2, 4, 5, 5} {
			start, mean := time.Now(), time.Duration(seconds)*time.Second
			if !b.Wait(t.Context()) {
				t.Fatal("a pause was cut short")
			}
			if got := time.Since(start); got < mean/2 || got > mean*3/2 {
				t.Errorf("paused for %v, want about %v", got, mean)
			}
		}
	})
}

func TestTheContextEndsAPause(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	go cancel()
	if New(time.Hour, time.Hour).Wait(ctx) {
		t.Error("Wait reported a whole pause")
	}
}
