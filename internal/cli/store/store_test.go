package store

import (
	"bytes"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// create returns a job whose head is the test.
func create(t *testing.T) (Store, *Writer) {
	t.Helper()
	s := Store(filepath.Join(t.TempDir(), "jobs"))
	w, err := s.Create("./train.py", "./train.py", "")
	check(t, err)
	t.Cleanup(func() { w.Close() })
	return s, w
}

// kill makes the job one whose head is gone.
func kill(t *testing.T, w *Writer) {
	t.Helper()
	check(t, syscall.Flock(int(w.lost.Fd()), syscall.LOCK_UN))
	w.Birth = "another"
	check(t, w.replace(jobFile, encode(w.Info)))
}

func TestFollowerGetsEveryByteOfEachStream(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		s, w := create(t)
		j, err := s.Job(w.Name)
		check(t, err)
		var want, got [2]bytes.Buffer
		go func() {
			for range 200 {
				i := random.IntN(2)
				_, _ = io.CopyN(io.MultiWriter(w.Stream(i), &want[i]), rand.NewChaCha8([32]byte{byte(random.Uint32())}), random.Int64N(5000))
			}
			if err := w.End(Outcome{State: "failed", ExitCode: 3}, nil); err != nil {
				panic(err)
			}
		}()
		state, outcome, err := j.Follow([2]io.Writer{&got[0], &got[1]}, func(loss string) { t.Error(loss) })
		check(t, err)
		if state != Ended || outcome.ExitCode != 3 || !bytes.Equal(got[0].Bytes(), want[0].Bytes()) || !bytes.Equal(got[1].Bytes(), want[1].Bytes()) {
			t.Fatalf("seed %d: %s with %+v after %d and %d bytes, want %d and %d", seed, state, outcome, got[0].Len(), got[1].Len(), want[0].Len(), want[1].Len())
		}
	}
}

func TestFollowerHoldsHalfALineBackButNotForEver(t *testing.T) {
	_, w := create(t)
	var got strings.Builder
	file, err := os.Open(w.Path("stdout"))
	check(t, err)
	defer file.Close()
	f := follower{file: file, to: &got}
	step := func(written, want string, held time.Duration) {
		t.Helper()
		got.Reset()
		f.held = time.Now().Add(-held)
		_, _ = io.WriteString(w.Stream(0), written)
		_, err := f.copyNew(true)
		if check(t, err); got.String() != want {
			t.Fatalf("after %.20q, got %.20q, want %.20q", written, &got, want)
		}
	}
	long := strings.Repeat("x", 10_000)
	step("one\n"+long, "one\n", lineWait)
	step(long, "", -time.Hour)
	step("\nprompt", long+long+"\n", -time.Hour)
	step(": ", "prompt: ", lineWait)
	step(strings.Repeat(long, 200), strings.Repeat(long, 200), -time.Hour)

	check(t, os.Truncate(w.Path("stdout"), 0)) // to make room
	step("later\n", "later\n", lineWait)
}

func TestHostsAreRecordedWhereOnlyTheirRoomToGrowDoesNotFit(t *testing.T) {
	_, w := create(t)
	var limit syscall.Rlimit
	check(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit))
	check(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: hostsRoom / 2, Max: limit.Max}))
	err := w.SaveHosts("node1")
	check(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit))
	check(t, err)
	var got string
	if found, err := w.ReadHosts(&got); !found || got != "node1" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestRemovedJobIsNotTakenForAKilledOne(t *testing.T) {
	_, w := create(t)
	kill(t, w)
	check(t, w.Remove())
	if state, _, err := w.Look(); err == nil || !strings.Contains(err.Error(), "no longer kept") {
		t.Errorf("got %q and %v", state, err)
	}
}

func TestHeadKilledWhileWritingItsOutcomeLeavesAKilledJob(t *testing.T) {
	s, w := create(t)
	_, _ = io.WriteString(w.Stream(0), "half a li")
	kill(t, w)
	check(t, os.WriteFile(w.Path(reserveFile), []byte(`{"state": "succ`), 0o600))
	check(t, os.WriteFile(w.Path(reportFile+".123"), []byte(`{"vers`), 0o600))
	for _, want := range []State{Killed, Ended} {
		j, err := s.Job(w.Name)
		check(t, err)
		var out bytes.Buffer
		state, outcome, err := j.Follow([2]io.Writer{&out, &out}, nil)
		check(t, err)
		if state != want || outcome.State != "killed" || outcome.ExitCode != 125 || out.String() != "half a li" {
			t.Errorf("got %s, %+v and %q", state, outcome, &out)
		}
		check(t, j.MarkKilled())
	}
}

func TestJobWhoseStdoutWasRemovedStillHasItsStderrAndOutcome(t *testing.T) {
	_, w := create(t)
	_, _ = io.WriteString(w.Stream(1), "diverged\n")
	check(t, w.End(Outcome{State: "failed", ExitCode: 3}, nil))
	check(t, os.Remove(w.Path("stdout")))
	var out bytes.Buffer
	var losses string
	_, outcome, err := w.Follow([2]io.Writer{&out, &out}, func(loss string) { losses += loss })
	check(t, err)
	if outcome.ExitCode != 3 || out.String() != "diverged\n" || !strings.Contains(losses, w.Path("stdout")+" has been removed") {
		t.Errorf("got %+v, %q and the warning %q", outcome, &out, losses)
	}
}

func TestKilledJobIsKeptForTheWholeTimeAfterItIsFound(t *testing.T) {
	s, w := create(t)
	kill(t, w)
	old := time.Now().AddDate(0, 0, -RetentionDays-1)
	for _, want := range []int{1, 0} {
		check(t, os.Chtimes(w.dir, old, old))
		s.Prune()
		s.Prune()
		if jobs, _ := s.Jobs(); len(jobs) != want {
			t.Errorf("%d jobs are left, want %d", len(jobs), want)
		}
	}
}

func FuzzEveryProgramGivesAName(f *testing.F) {
	for _, program := range []string{"", "/", ".", "./a.out", "-x", "4711", "a@b", "İstanbul", "\xff", strings.Repeat("long", 99)} {
		f.Add(program)
	}
	f.Fuzz(func(t *testing.T, program string) {
		if name := newName(program); !IsName(name) {
			t.Errorf("%q gives %q", program, name)
		}
	})
}

func FuzzAnyFilesGiveAJobOrAnError(f *testing.F) {
	jobs, _ := filepath.Glob("testdata/*/*-*")
	for _, dir := range jobs {
		read := func(name string) []byte {
			data, _ := os.ReadFile(filepath.Join(dir, name)) // not every job has each
			return data
		}
		f.Add(read(jobFile), read(outcomeFile), read(lostFile))
		f.Add(read(jobFile), []byte("{}"), []byte("null"))
	}
	f.Fuzz(func(t *testing.T, info, outcome, lost []byte) {
		s, w := create(t)
		for name, data := range map[string][]byte{jobFile: info, outcomeFile: outcome, lostFile: lost} {
			check(t, os.WriteFile(w.Path(name), data, 0o600))
		}
		jobs, problems := s.Jobs()
		if len(jobs)+len(problems) != 1 {
			t.Fatalf("got %d jobs, and the problems %v", len(jobs), problems)
		}
		for _, j := range jobs {
			j.Losses().Describe()
			if state, outcome, err := j.Look(); err == nil && (state != Ended || outcome.State == "") {
				t.Errorf("a job with an outcome is %s", state)
			}
		}
	})
}
