package launcher_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/launcher"
)

// startUntilOutput returns once the job has written something.
func startUntilOutput(t *testing.T, job *launcher.Job) {
	t.Helper()
	written := make(chan struct{}, 1)
	job.Output = func(launcher.Source, []byte) error {
		select {
		case written <- struct{}{}:
		default:
		}
		return nil
	}
	if err := job.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = job.Stop(syscall.SIGKILL); _ = job.Wait() })
	<-written
}

const idleRank = "echo up; while :; do sleep 0.05; done"

func TestSlowListenerGetsEveryEventOfAStoppedJob(t *testing.T) {
	testenv.Long(t, "a slow listener")
	t.Parallel()
	job := launcher.Command(t.Context(), "sh", "-c", idleRank)
	exits := 0
	job.Ranks, job.Notify = 2, func(e launcher.Event) {
		if e.Kind == launcher.RankExited {
			time.Sleep(1200 * time.Millisecond)
			exits++
		}
	}
	startUntilOutput(t, job)
	_ = job.Stop(syscall.SIGKILL)
	if err := job.Wait(); exits != 2 {
		t.Errorf("the listener has heard of %d exits, and the job says %v", exits, err)
	}
}

func TestLongestGraceIsNotTheShortest(t *testing.T) {
	t.Parallel()
	job := launcher.Command(t.Context(), "sh", "-c", "trap 'sleep 0.3; echo saved; exit' TERM; "+idleRank)
	var out bytes.Buffer
	job.Stdout, job.Grace, job.HostTimeout, job.Timeout = &out, math.MaxInt64, math.MaxInt64, math.MaxInt64
	startUntilOutput(t, job)
	_ = job.Stop(syscall.SIGTERM)
	if err := job.Wait(); out.String() != "up\nsaved\n" {
		t.Errorf("the rank has written %q, and the job says %v", &out, err)
	}
}

func TestDeathByTheCallersSignalIsNotBlamedOnAnOutsider(t *testing.T) {
	t.Parallel()
	job := launcher.Command(t.Context(), "sh", "-c", idleRank)
	startUntilOutput(t, job)
	_ = job.Signal(syscall.SIGKILL)
	if err := job.Wait(); err == nil || !strings.Contains(err.Error(), "Job.Signal had sent") {
		t.Errorf("the job says %v", err)
	}
}

// The race detector is the judge too.
func TestLabelNeedsNoLock(t *testing.T) {
	t.Parallel()
	job := launcher.Command(t.Context(), "sh", "-c", "seq 5000 >&2 & seq 5000; wait")
	calls := 0
	job.Stdout, job.Stderr = new(bytes.Buffer), new(bytes.Buffer)
	job.Label = func(launcher.Source) string { calls++; return "" }
	if err := job.Run(); err != nil || calls < 2 {
		t.Errorf("after %d calls, the job says %v", calls, err)
	}
}

type uncountingWriter struct{ got []byte }

func (w *uncountingWriter) Write(p []byte) (int, error) {
	w.got = append(w.got, p...)
	return 0, nil
}

func TestWriterThatReturnsNoCountKeepsWorking(t *testing.T) {
	t.Parallel()
	job, w := launcher.Command(t.Context(), "echo", "text"), new(uncountingWriter)
	job.Stdout = w
	if err := job.Run(); err != nil || string(w.got) != "text\n" {
		t.Errorf("the writer has got %q, and the job says %v", w.got, err)
	}
}

func TestChangeToAPlanLeavesTheJobAlone(t *testing.T) {
	job := launcher.Command(t.Context(), "echo", "secret")
	plan, err := job.Plan()
	if err != nil {
		t.Fatal(err)
	}
	if plan[0].Args[1] = "hidden"; job.Args[1] != "secret" {
		t.Errorf("the job would run %q", job.Args)
	}
}

func TestJobThatWasCancelledForAnUnstartedOneHasAReport(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancelCause(t.Context())
	job := launcher.Command(ctx, "sh", "-c", idleRank)
	startUntilOutput(t, job)
	cancel(launcher.Command(t.Context(), "true").Wait())
	if report := job.Report(); report == nil || !errors.Is(report.Err, context.Canceled) {
		t.Errorf("the report is %v", report)
	}
}

func TestPoolClosesThoughItsLoggerIsBlocked(t *testing.T) {
	testenv.Long(t, "a blocked logger")
	t.Parallel()
	r, w := io.Pipe()
	defer r.Close()
	pool := &launcher.Pool{
		Hosts: []launcher.Host{{Name: "ash"}}, Transport: launcher.RemoteShell("false"),
		Logger: slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: slog.LevelDebug})),
	}
	job := launcher.Command(t.Context(), "true")
	job.Pool = pool
	if err := job.Run(); err == nil {
		t.Error("the job has run without a login")
	}
	_ = pool.Close()
	if _, err := r.Read(make([]byte, 1)); err != nil { // so it was blocked
		t.Error(err)
	}
}

func TestListenerMayRunTheNextJobOfAFullPool(t *testing.T) {
	t.Parallel()
	pool := new(launcher.Pool)
	defer pool.Close()
	first, next := launcher.Command(t.Context(), "true"), launcher.Command(t.Context(), "true")
	first.Pool, next.Pool = pool, pool
	first.Notify = func(e launcher.Event) {
		if e.Kind == launcher.RankExited {
			_ = next.Run() // its state tells
		}
	}
	if err := first.Run(); err != nil || next.Status().State != launcher.Succeeded {
		t.Errorf("got %v, and the next job is %v", err, next.Status().State)
	}
}

func TestTimeoutEndsTheWaitForAPoolsLogin(t *testing.T) {
	t.Parallel()
	pool := &launcher.Pool{Hosts: []launcher.Host{{Name: "ash"}}, Transport: launcher.RemoteShell("sh", "-c", "exec sleep 3600")}
	defer pool.Close()
	job := launcher.Command(t.Context(), "true")
	job.Pool, job.Timeout = pool, 50*time.Millisecond
	if err := job.Run(); !errors.Is(err, launcher.ErrTimeout) || job.Status().State != launcher.Stopped {
		t.Errorf("got %v, and the job is %v", err, job.Status().State)
	}
}

func TestErrorOfAPoolsLoginNamesThePoolsField(t *testing.T) {
	t.Parallel()
	pool := &launcher.Pool{Hosts: []launcher.Host{{Name: "ash"}}, Transport: launcher.RemoteShell("sh", "-c", "echo golaunch; exit 1"), Daemons: []string{"absent"}}
	defer pool.Close()
	job := launcher.Command(t.Context(), "true")
	job.Pool = pool
	if err := job.Run(); err == nil || !strings.Contains(err.Error(), "Pool.Daemons") {
		t.Errorf("got %v", err)
	}
}

func TestPlanAndCheckRefuseAHostThatThePoolLacks(t *testing.T) {
	job := launcher.Command(t.Context(), "true")
	job.Pool, job.Pins = new(launcher.Pool), []launcher.Pin{{Host: launcher.Host{Name: "localhost", User: "other"}}}
	_, planErr := job.Plan()
	_, checkErr := job.Check()
	for _, err := range []error{planErr, checkErr} {
		if err == nil || !strings.Contains(err.Error(), "the pool lacks") {
			t.Errorf("got %v", err)
		}
	}
}

func TestResultsGoWhereTheCallerWasAtStart(t *testing.T) {
	before, after := t.TempDir(), t.TempDir()
	t.Chdir(before)
	job := launcher.Command(t.Context(), "touch", "out")
	job.Dir, job.Collect, job.CollectTo = t.TempDir(), []string{"out"}, "results"
	if err := errors.Join(job.Start(), os.Chdir(after), job.Wait()); err != nil {
		t.Fatal(err)
	}
	if found, _ := filepath.Glob(before + "/results/*/out"); len(found) != 1 {
		t.Errorf("the first directory has %q", found)
	}
}
