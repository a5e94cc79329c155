package wire

import (
	"math"
	"testing"
	"time"
)

func TestBeatsAreFrequentAndAddUpToTheTimeout(t *testing.T) {
	for _, timeout := range []time.Duration{time.Second, 4 * time.Minute, 4*time.Minute + time.Second, time.Hour, math.MaxInt64} {
		beats, gap := beatsPer(timeout)
		if short := timeout - time.Duration(beats)*gap; beats < 8 || gap > maxBeatGap || short < 0 || short > timeout/1000 {
			t.Errorf("%v has %d beats of %v", timeout, beats, gap)
		}
	}
}
