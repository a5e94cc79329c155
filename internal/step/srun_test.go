package step

import (
	"errors"
	"fmt"
	"log/slog"
	"testing"

	"github.com/golaunch/golaunch/internal/scheduler"
	"github.com/golaunch/golaunch/internal/tail"
)

// Real Slurm waits for the tasks of a failed launch only now and then.
func TestFailedLaunchIsGivenUpOnceAllItsBadNodesAreKnown(t *testing.T) {
	m := New(Config{Job: new(scheduler.SlurmJob), Log: slog.New(slog.DiscardHandler)})
	defer m.Close()
	var cause error
	s := &srun{
		m: m, tasks: map[string]*task{"ash": {}, "elm": {}, "oak": {}}, giveUp: func(err error) { cause = err },
		words: tail.New(1 << 10), refused: make(map[string]error),
	}
	for _, node := range []string{"elm", "oak"} {
		fmt.Fprintf(s, "srun: error: Task launch for StepId=42.17 failed on node %s: Communication connection failure\n", node)
	}
	if cause != nil || len(s.refused) != 2 || s.number != "17" {
		t.Fatalf("gave up with %v on step %q, which %v have refused", cause, s.number, s.refused)
	}
	fmt.Fprintln(s, "srun: error: Application launch failed: Communication connection failure")
	if !errors.Is(cause, errRefused) {
		t.Errorf("gave up with %v", cause)
	}
}
