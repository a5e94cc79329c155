package worker_test

import (
	"bytes"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/golaunch/golaunch/launcher"
	"github.com/golaunch/golaunch/pmi/worker"
)

// roleVar makes a copy of the test binary a rank that plays one of the roles.
const roleVar = "WORKER_TEST_ROLE"

var roles = map[string]func(*worker.Worker) error{
	"exchange": exchange,
	"desert": func(w *worker.Worker) error {
		if w.Rank() == 1 {
			os.Exit(0)
		}
		return w.Barrier()
	},
	"panic": lastRank(func(*worker.Worker) error { return loadShard(nil) }),
	"error": lastRank(func(*worker.Worker) error { return errors.New("shard 7 is empty") }),
	"abort": lastRank(func(w *worker.Worker) error {
		w.Abort(7, "no licence\nfor a=b")
		return nil
	}),
	"close": (*worker.Worker).Close,
}

func TestMain(m *testing.M) {
	launcher.Init()
	role := roles[os.Getenv(roleVar)]
	if role == nil {
		// Otherwise each daemon and rank sleeps for a second as it exits.
		_ = os.Setenv("GORACE", os.Getenv("GORACE")+" atexit_sleep_ms=0")
		m.Run()
		return
	}
	w, err := worker.Join()
	if err != nil {
		log.Fatal(err)
	}
	defer w.Finish(&err)
	err = role(w)
	if err == nil {
		fmt.Printf("%d of %d\n", w.Rank(), w.Size())
	}
}

// exchange uses every way to share values, and checks what comes back.
func exchange(w *worker.Worker) error {
	key := func(rank, size int) string { return fmt.Sprintf("%d = %d\n\xff%200s", rank, size, "") }
	value := func(rank, size int) []byte { return bytes.Repeat([]byte{byte(rank), ' ', '\n', 0xff}, size)[:size] }
	sizes := []int{0, 1, 12286, 12287, 100_000} // golaunch carries up to 12286 bytes in one part

	errs := make([]error, len(sizes))
	var puts sync.WaitGroup
	for i, size := range sizes {
		puts.Go(func() { errs[i] = w.Put(key(w.Rank(), size), value(w.Rank(), size)) })
	}
	puts.Wait()
	if err := errors.Join(append(errs, w.Barrier())...); err != nil {
		return err
	}
	if _, err := w.Get("absent"); !errors.Is(err, worker.ErrNotFound) {
		return fmt.Errorf("a key that nobody put gave the error %v", err)
	}
	for _, size := range sizes {
		all, err := w.Allgather(value(w.Rank(), size))
		if err != nil || len(all) != w.Size() {
			return fmt.Errorf("gathered %d values, %v", len(all), err)
		}
		for rank, gathered := range all {
			got, err := w.Get(key(rank, size))
			if want := value(rank, size); err != nil || !bytes.Equal(got, want) || !bytes.Equal(gathered, want) {
				return fmt.Errorf("rank %d's %d bytes came as %d by Get and %d by Allgather, %v", rank, size, len(got), len(gathered), err)
			}
		}
	}
	return nil
}

// newJob returns a job of three ranks, and where its output will be.
func newJob(t *testing.T, role string) (*launcher.Job, *strings.Builder) {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	job, out := launcher.Command(t.Context(), self), new(strings.Builder)
	job.Ranks, job.ForceEnv = 3, []string{roleVar + "=" + role}
	job.Stdout, job.Stderr = out, out
	return job, out
}

func TestRanksExchangeAnyBytes(t *testing.T) {
	job, out := newJob(t, "exchange")
	if err := job.Run(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	for rank := range job.Ranks {
		if want := fmt.Sprintf("%d of 3\n", rank); !strings.Contains(out.String(), want) {
			t.Errorf("%q is missing from %q", want, out)
		}
	}
}

func TestARankThatLeavesOthersInABarrierFailsTheJob(t *testing.T) {
	job, out := newJob(t, "desert")
	err := job.Run()
	if e, ok := errors.AsType[*launcher.RankError](err); !ok || e.Rank != 1 || e.Kind != launcher.KindDesertion {
		t.Errorf("the error is %v\n%s", err, out)
	}
}

func TestARankWithoutPMIDoesNotPassForTheWholeJob(t *testing.T) {
	for _, family := range []string{"own", "torch"} {
		job, out := newJob(t, "exchange")
		job.RankEnv = []string{family}
		if err := job.Run(); err == nil || !strings.Contains(out.String(), "--rank-env") {
			t.Errorf("with only %s the error is %v, after %q", family, err, out)
		}
	}
}

func TestWithNoLauncherAProgramIsTheOnlyRank(t *testing.T) {
	for _, name := range []string{"PMI_FD", "PMI_SIZE", "GOLAUNCH_SIZE", "OMPI_COMM_WORLD_SIZE", "WORLD_SIZE"} {
		t.Setenv(name, "")
	}
	w, err := worker.Join()
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(exchange(w), w.Close()); err != nil || w.Rank() != 0 || w.Size() != 1 {
		t.Errorf("rank %d of %d: %v", w.Rank(), w.Size(), err)
	}
}

func TestJoinLeavesAloneAFileThatAStalePMIFDNames(t *testing.T) {
	file, err := os.Create(t.TempDir() + "/results")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	t.Setenv("PMI_RANK", "0")
	t.Setenv("PMI_SIZE", "2")
	for _, fd := range []string{strconv.Itoa(int(file.Fd())), "three"} {
		t.Setenv("PMI_FD", fd)
		if _, err := worker.Join(); err == nil || !strings.Contains(err.Error(), "PMI_FD") {
			t.Errorf("with PMI_FD=%s the error is %v", fd, err)
		}
	}
	if info, err := file.Stat(); err != nil || info.Size() > 0 {
		t.Errorf("the file was written to or closed: %v", err)
	}
}
