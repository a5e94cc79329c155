package worker_test

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/launcher"
	"github.com/golaunch/golaunch/pmi/worker"
)

// lastRank returns a role in which the last rank does something, once all have
// joined, and the others wait to be stopped.
func lastRank(action func(*worker.Worker) error) func(*worker.Worker) error {
	return func(w *worker.Worker) error {
		if err := w.Barrier(); err != nil {
			return err
		}
		if w.Rank() < w.Size()-1 {
			time.Sleep(time.Hour)
		}
		return action(w)
	}
}

func loadShard(shards []error) error { return shards[7] }

func TestTheHeadLearnsHowARankEnded(t *testing.T) {
	for role, want := range map[string]struct {
		kind           launcher.FailureKind
		code           int
		text, topFrame string
	}{
		"panic": {launcher.KindExit, 2, "panic: runtime error: index out of range [7]", "loadShard"},
		"error": {launcher.KindExit, 1, "error: shard 7 is empty", "TestMain"},
		"abort": {launcher.KindAbort, 7, "no licence for a=b", ""},
	} {
		t.Run(role, func(t *testing.T) {
			job, out := newJob(t, role)
			// With stderr gone, only the error file or PMI can tell.
			job.Args = []string{"sh", "-c", `exec "$0" 2>/dev/null`, job.Args[0]}
			err := job.Run()
			e, ok := errors.AsType[*launcher.RankError](err)
			if !ok || e.Rank != 2 || e.Kind != want.kind || e.ExitCode != want.code || !strings.Contains(e.Error(), want.text) {
				t.Fatalf("the error is %#v\n%s", err, out)
			}
			_, frames, _ := strings.Cut(e.Exception.Stack, "\n")
			if top, _, _ := strings.Cut(frames, "\n"); !strings.Contains(top, want.topFrame) {
				t.Errorf("the stack does not start with %s:\n%s", want.topFrame, e.Exception.Stack)
			}
		})
	}
}

func TestRanksEndTheSameWayAloneAndUnderHydra(t *testing.T) {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	for role, want := range map[string]struct {
		code int
		text string
	}{
		"exchange": {0, "0 of "},
		"close":    {0, "0 of "},
		"panic":    {2, "loadShard"},
		"error":    {1, "shard 7 is empty"},
		"abort":    {7, "no licence"},
	} {
		run := func(t *testing.T, args ...string) int {
			cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
			cmd.Env = []string{roleVar + "=" + role, "PATH=" + os.Getenv("PATH"), "GORACE=" + os.Getenv("GORACE")}
			// Hydra drops what it has not yet forwarded when a rank aborts.
			cmd.Dir = t.TempDir()
			out, _ := cmd.CombinedOutput()
			stderr, _ := os.ReadFile(cmd.Dir + "/stderr")
			out = append(out, stderr...)
			if !strings.Contains(string(out), want.text) {
				t.Errorf("%q is missing from %q", want.text, out)
			}
			return cmd.ProcessState.ExitCode()
		}
		t.Run(role+" alone", func(t *testing.T) {
			if code := run(t, self); code != want.code {
				t.Errorf("the status is %d, want %d", code, want.code)
			}
		})
		t.Run(role+" under Hydra", func(t *testing.T) {
			code := run(t, testenv.Program(t, "mpiexec.hydra"), "-n", "2", "sh", "-c", `exec "$0" 2>>stderr`, self)
			// Hydra mixes in the statuses of the ranks that it kills.
			if (code == 0) != (want.code == 0) {
				t.Errorf("the status is %d, after a rank's %d", code, want.code)
			}
		})
	}
}
