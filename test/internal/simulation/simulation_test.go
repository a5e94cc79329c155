//go:build linux

package simulation

import (
	"os"
	"testing"
	"time"
)

func TestMain(m *testing.M) {
	Init()
	os.Exit(m.Run())
}

func TestSimulatedJobCompletes(t *testing.T) {
	for name, test := range map[string]struct {
		Config
		depth, sampled int
	}{
		"one host":          {Config{Hosts: 1}, 1, 1},
		"flat":              {Config{Hosts: 16}, 1, 16},
		"deep":              {Config{Hosts: 3 + 9 + 27 + 81, FanOut: 3, Sample: 10, Login: time.Millisecond}, 4, 10},
		"deep, all checked": {Config{Hosts: 3 + 9 + 27 + 81, FanOut: 3, Ranks: 1, Sample: 120}, 4, 120},
		"data of many MiB":  {Config{Hosts: 2 + 4 + 8, FanOut: 2, Ranks: 16, ValueSize: 16 << 10}, 3, 14},
		"default fan-out+1": {Config{Hosts: 129, Ranks: 1, Sample: 3}, 2, 3},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := Run(t.Context(), test.Config)
			if err != nil {
				t.Fatal(err)
			}
			if got.Depth != test.depth || got.Sampled != test.sampled || got.HeadRSS == 0 {
				t.Errorf("got %+v; want a depth of %d, a sample of %d and the head's memory", got, test.depth, test.sampled)
			}
		})
	}
}
