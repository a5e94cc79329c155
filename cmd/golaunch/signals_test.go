package main

import (
	"os"
	"syscall"
	"testing"
)

func TestLastOfStopAndContinueDecides(t *testing.T) {
	const stop, resume = syscall.SIGTSTP, syscall.SIGCONT
	for _, c := range []struct {
		since     []os.Signal
		continued bool
	}{
		{nil, false},
		{[]os.Signal{stop}, false},
		{[]os.Signal{resume, stop}, false},
		{[]os.Signal{resume, stop, resume}, true},
	} {
		signals := caught{jobControl: make(chan os.Signal, len(c.since))}
		for _, sig := range c.since {
			signals.jobControl <- sig
		}
		if got := signals.continued(); got != c.continued || len(signals.jobControl) > 0 {
			t.Errorf("after %v, continued is %v, and %d signals are left", c.since, got, len(signals.jobControl))
		}
	}
}
