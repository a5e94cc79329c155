package launcher_test

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/nettest"

	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/launcher"
	"github.com/golaunch/golaunch/pmi/worker"
)

// serveAsWorker is the rank of these tests. The first line of a connection says what to do with it.
func serveAsWorker() {
	l, err := worker.Listen()
	for err == nil {
		var conn net.Conn
		if conn, err = l.Accept(); err == nil {
			go obey(conn.(*net.UnixConn))
		}
	}
	panic(err)
}

func obey(conn *net.UnixConn) {
	defer conn.Close()
	r := bufio.NewReader(conn)
	switch line, _ := r.ReadString('\n'); strings.TrimSpace(line) {
	case "who":
		fmt.Fprintf(conn, "rank %s, restart %s", os.Getenv("GOLAUNCH_RANK"), os.Getenv("GOLAUNCH_RESTART"))
	case "socket":
		fmt.Fprint(conn, os.Getenv("GOLAUNCH_SOCKET"))
	case "echo":
		_, _ = io.Copy(conn, r)
	case "relay":
		path, _ := r.ReadString('\n')
		other, _ := net.Dial("unix", strings.TrimSpace(path))
		defer other.Close()
		go func() { _, _ = io.Copy(other, r); _ = closeWrite(other) }()
		_, _ = io.Copy(conn, other)
	case "end first":
		_ = conn.CloseWrite()
		n, _ := io.Copy(io.Discard, r)
		fmt.Println("then got", n)
	case "flood":
		_, _ = io.Copy(conn, rand.Reader)
	case "flood, then count":
		_, _ = io.Copy(conn, rand.Reader)
		n, _ := io.Copy(io.Discard, r)
		fmt.Println("then got", n)
		syscall.Exit(0)
	case "stall":
		select {}
	case "panic":
		fmt.Fprint(conn, "last words")
		panic("out of plans")
	case "fork and die":
		file, _ := conn.File()
		child := exec.Command("sleep", "3600")
		child.Stdin = file
		_ = child.Start()
		syscall.Exit(3)
	case "finish":
		fmt.Fprint(conn, "done")
		syscall.Exit(0)
	case "say much and finish":
		_, _ = io.CopyN(conn, rand.Reader, much)
		syscall.Exit(0)
	case "print":
		_, _ = io.Copy(os.Stdout, rand.Reader)
	case "ignore":
		signal.Ignore(syscall.SIGTERM)
	case "join":
		_, _ = worker.Join()
	case "barrier":
		w, _ := worker.Join()
		fmt.Fprint(conn, "passed: ", w.Barrier())
	}
}

// much is more than a stream's window, and less than that with a socket's buffer.
const much = 4<<20 + 100_000

type workers struct {
	*launcher.Job
	t *testing.T
}

func startWorkers(t *testing.T, set func(*launcher.Job)) workers {
	t.Helper()
	job := launcher.Command(t.Context(), os.Args[0], workerArg)
	job.Ranks = 2
	set(job)
	if err := job.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = job.Stop(syscall.SIGKILL)
		_ = job.Wait()
	})
	return workers{job, t}
}

func asIs(*launcher.Job) {}

func replacing(n int) func(*launcher.Job) { return func(j *launcher.Job) { j.ReplaceRanks = n } }

func (w workers) dial(rank int, command string) net.Conn {
	w.t.Helper()
	conn, err := w.Dial(w.t.Context(), rank)
	if err == nil {
		w.t.Cleanup(func() { _ = conn.Close() })
		_, err = fmt.Fprintln(conn, command)
	}
	if err != nil {
		w.t.Fatal(err)
	}
	return conn
}

func (w workers) answers(rank int, command, want string) {
	w.t.Helper()
	if got, err := io.ReadAll(w.dial(rank, command)); string(got) != want || err != nil {
		w.t.Fatalf("rank %d answers %q with %q, %v; want %q", rank, command, got, err, want)
	}
}

// blames checks that err wraps a failure of rank, with text in its message.
func blames(t *testing.T, err error, rank int, text string) {
	t.Helper()
	if e, ok := errors.AsType[*launcher.RankError](err); !ok || e.Rank != rank || !strings.Contains(e.Error(), text) {
		t.Fatalf("got %v; want the failure of rank %d, with %q", err, rank, text)
	}
}

func closeWrite(conn net.Conn) error { return conn.(interface{ CloseWrite() error }).CloseWrite() }

func TestConnectionKeepsTheContractOfNetConn(t *testing.T) {
	w := startWorkers(t, asIs)
	l, err := nettest.NewLocalListener("unix")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	nettest.TestConn(t, func() (ours, theirs net.Conn, stop func(), err error) {
		ours = w.dial(0, "relay\n"+l.Addr().String())
		theirs, err = l.Accept()
		return ours, theirs, func() { _, _ = ours.Close(), theirs.Close() }, err
	})
}

func TestEachDirectionOfAConnectionEndsByItself(t *testing.T) {
	t.Parallel()
	var out bytes.Buffer
	lines, stdout := io.Pipe()
	w := startWorkers(t, func(j *launcher.Job) { j.Stdout = stdout })
	conn, sent := w.dial(1, "echo"), []byte(strings.Repeat(rand.Text(), 400_000))
	go func() {
		_, _ = conn.Write(sent)
		_ = closeWrite(conn)
	}()
	if _, err := io.Copy(&out, conn); err != nil || !bytes.Equal(out.Bytes(), sent) {
		t.Fatalf("%d of %d bytes came back: %v", out.Len(), len(sent), err)
	}

	conn = w.dial(0, "end first")
	if n, err := conn.Read(make([]byte, 1)); n != 0 || err != io.EOF { //nolint:errorlint // callers compare it so
		t.Fatalf("got %d bytes and %v, want EOF", n, err)
	}
	_, err := conn.Write(sent)
	if err := errors.Join(err, conn.Close()); err != nil {
		t.Fatal(err)
	}
	if line, _ := bufio.NewReader(lines).ReadString('\n'); line != fmt.Sprintln("then got", len(sent)) {
		t.Errorf("after %d bytes and Close, the rank says %q", len(sent), line)
	}
}

func TestStalledConnectionsTimeOutAndHoldUpNothing(t *testing.T) {
	t.Parallel()
	w := startWorkers(t, asIs)
	w.dial(0, "flood")
	conn := w.dial(0, "stall")
	_ = conn.SetDeadline(time.Now().Add(50 * time.Millisecond))
	_, readErr := conn.Read(make([]byte, 1))
	_ = conn.SetDeadline(time.Now().Add(200 * time.Millisecond))
	_, writeErr := io.Copy(conn, rand.Reader)
	for _, err := range []error{readErr, writeErr} {
		if e, ok := errors.AsType[net.Error](err); !ok || !e.Timeout() || !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("got %v, want a timeout", err)
		}
	}
	w.answers(0, "who", "rank 0, restart 0")

	_ = conn.SetDeadline(time.Time{})
	time.AfterFunc(10*time.Millisecond, func() { _ = conn.Close() })
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, net.ErrClosed) {
		t.Errorf("Close has ended a Read with %v", err)
	}
}

func TestBrokenConnectionHasItsReason(t *testing.T) {
	t.Parallel()
	w := startWorkers(t, func(j *launcher.Job) { j.Ranks, j.KeepGoing = 5, true })
	blocked := w.dial(0, "stall")
	got, err := io.ReadAll(w.dial(0, "panic"))
	if blames(t, err, 0, "out of plans"); string(got) != "last words" {
		t.Errorf("before the error came %q", got)
	}
	_, err = io.Copy(blocked, rand.Reader)
	blames(t, err, 0, "out of plans")
	_, err = w.Dial(t.Context(), 0)
	blames(t, err, 0, "out of plans")

	_, err = io.ReadAll(w.dial(1, "fork and die"))
	blames(t, err, 1, "exit code 3")

	w.answers(2, "finish", "done")
	conn := w.dial(3, "who")
	if _, err = io.Copy(conn, rand.Reader); !strings.Contains(err.Error(), "rank 3") || !strings.Contains(err.Error(), "has closed the connection") {
		t.Errorf("a write to a rank that has only closed the connection fails with: %v", err)
	}

	conn = w.dial(4, "stall")
	_ = w.Stop(syscall.SIGTERM)
	if _, err = io.ReadAll(conn); err == nil {
		t.Error("the connection to a stopped rank has ended as if it were complete")
	}
	_ = w.Wait()
	_, err = w.Dial(t.Context(), 1)
	blames(t, err, 1, "exit code 3")
}

func TestAllThatARankWroteCanBeReadAfterTheJob(t *testing.T) {
	t.Parallel()
	w := startWorkers(t, func(j *launcher.Job) { j.Ranks = 1 })
	conn := w.dial(0, "say much and finish")
	_, err := conn.Read(make([]byte, 1))
	if err := errors.Join(err, w.Wait()); err != nil {
		t.Fatal(err)
	}
	if n, err := io.Copy(io.Discard, conn); n != much-1 || err != nil {
		t.Errorf("got %d of %d bytes, and %v", n+1, much, err)
	}
}

func TestWriteThatIsBlockedBehindUnreadAnswersLearnsOfTheDeath(t *testing.T) {
	t.Parallel()
	w := startWorkers(t, replacing(1))
	conn := w.dial(0, "echo")
	for n := int64(1); n > 0; { // until nothing more fits
		_ = conn.SetDeadline(time.Now().Add(200 * time.Millisecond))
		n, _ = io.Copy(conn, rand.Reader)
	}
	_ = conn.SetDeadline(time.Time{})
	if err := w.SignalRank(0, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	_, err := io.Copy(conn, rand.Reader)
	blames(t, err, 0, "SIGKILL, which Job.SignalRank had sent")
}

func TestCloseFailsTheWriteOfARankThatHasYetToRead(t *testing.T) {
	t.Parallel()
	var out bytes.Buffer
	w := startWorkers(t, func(j *launcher.Job) { j.Ranks, j.Stdout = 1, &out })
	conn := w.dial(0, "flood, then count")
	_ = conn.SetWriteDeadline(time.Now().Add(time.Second))
	n, _ := io.Copy(conn, rand.Reader)
	if err := errors.Join(conn.Close(), w.Wait()); err != nil || out.String() != fmt.Sprintln("then got", n) {
		t.Errorf("after %d bytes the rank printed %q, and the job gave %v", n, &out, err)
	}
}

func TestWriteThatFollowsAFailedReadAndCloseHasTheReason(t *testing.T) {
	t.Parallel()
	conn := startWorkers(t, asIs).dial(1, "panic")
	_, _ = io.ReadAll(conn)
	_ = conn.Close()
	_, err := conn.Write([]byte("the rest of a request"))
	blames(t, err, 1, "out of plans")
	for _, err := range []error{err, closeWrite(conn)} {
		if !errors.Is(err, net.ErrClosed) {
			t.Errorf("after Close, got %v", err)
		}
	}
}

func TestEndOfAConnectionArrivesThoughTheFirstThreadHasExited(t *testing.T) {
	t.Parallel()
	python := testenv.Program(t, "python3")
	w := startWorkers(t, func(j *launcher.Job) {
		j.Ranks, j.Args = 1, []string{python, "-c", `
import ctypes, os, socket, threading
listener = socket.socket(socket.AF_UNIX)
listener.bind(os.environ["GOLAUNCH_SOCKET"])
listener.listen()
def serve():
    while True:
        with listener.accept()[0] as conn:
            conn.sendall(conn.recv(99))
threading.Thread(target=serve).start()
ctypes.CDLL(None).pthread_exit(None)`}
	})
	for range 3 {
		w.answers(0, "hello", "hello\n")
	}
}

func TestStalledReaderOfOutputHoldsUpNoReplacement(t *testing.T) {
	t.Parallel()
	unread, stdout := io.Pipe()
	w := startWorkers(t, func(j *launcher.Job) { j.ReplaceRanks, j.Stdout, j.Stderr = 3, stdout, stdout })
	defer unread.Close()
	for restart := range 3 {
		w.dial(0, "print")
		_, err := io.ReadAll(w.dial(0, "panic"))
		blames(t, err, 0, "out of plans")
		w.answers(0, "who", fmt.Sprint("rank 0, restart ", restart+1))
	}
}

func TestPythonsExceptionIsTheReasonThoughItClosesFirst(t *testing.T) {
	t.Parallel()
	python := testenv.Program(t, "python3")
	w := startWorkers(t, func(j *launcher.Job) {
		j.Args, j.KeepGoing = []string{python, "-c", `
import atexit, os, socket, time
atexit.register(time.sleep, 0.3)
listener = socket.socket(socket.AF_UNIX)
listener.bind(os.environ["GOLAUNCH_SOCKET"])
listener.listen()
with listener.accept()[0] as conn:
    request = conn.recv(99)
    conn.sendall(b"first token"[:99 * int(os.environ["RANK"])])
    raise KeyError(request)`}, true
	})
	for rank := range 2 { // of which the second is in mid-answer
		conn := w.dial(rank, "llama")
		go func() { // a caller that has more to say
			for err := error(nil); err == nil; time.Sleep(5 * time.Millisecond) {
				_, err = io.WriteString(conn, "more")
			}
		}()
		_, err := io.ReadAll(conn)
		blames(t, err, rank, "KeyError: b'llama")
	}
}

func TestCrashBehindASlowWrapperIsTheReasonThoughAHelperHasTheSocket(t *testing.T) {
	t.Parallel()
	python := testenv.Program(t, "python3")
	w := startWorkers(t, func(j *launcher.Job) {
		j.Ranks, j.Args = 1, []string{"sh", "-c", `"$0" -c "$1"; sleep 0.2; exit 9`, python, `
import os, signal, socket
listener = socket.socket(socket.AF_UNIX)
listener.bind(os.environ["GOLAUNCH_SOCKET"])
listener.listen()
if not os.fork(): signal.pause()
conn = listener.accept()[0]
conn.recv(99)
os._exit(1)`}
	})
	_, err := io.ReadAll(w.dial(0, "llama"))
	blames(t, err, 0, "exit code 9")
}

func TestDialWaitsOnlyForARankThatMayListen(t *testing.T) {
	t.Parallel()
	w := startWorkers(t, func(j *launcher.Job) { j.Args = []string{"sh", "-c", "[ $RANK = 1 ] || exec sleep 3600"} })
	for rank, want := range map[int]string{1: "it has ended", 2: "only ranks 0 to 1", -1: "only ranks 0 to 1"} {
		if _, err := w.Dial(t.Context(), rank); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("rank %d: got %v, want %q", rank, err, want)
		}
	}
	w.givesUp(0, "it is not accepting connections at its GOLAUNCH_SOCKET")
}

// givesUp dials with a short deadline, until the error has some words.
func (w workers) givesUp(rank int, words string) {
	w.t.Helper()
	var err error
	for range 300 {
		ctx, cancel := context.WithTimeout(w.t.Context(), 200*time.Millisecond)
		_, err = w.Dial(ctx, rank)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) || errors.As(err, new(*launcher.RankError)) {
			break
		} else if strings.Contains(err.Error(), words) {
			return
		}
	}
	w.t.Fatalf("got %v; want the context's error, with %q", err, words)
}

func TestDialThatGivesUpSaysWhatItWaitedFor(t *testing.T) {
	t.Parallel()
	startWorkers(t, func(j *launcher.Job) {
		j.Args, j.Ranks, j.ReplaceRanks = []string{"sh", "-c", "sleep 0.05; exit 7"}, 1, 1<<20
	}).givesUp(0, "before that, rank 0")

	w := startWorkers(t, func(j *launcher.Job) { j.Grace = time.Hour })
	w.answers(0, "ignore", "")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for range 100 {
		if _, err := w.Dial(ctx, 0); !errors.Is(err, context.Canceled) || strings.Contains(err.Error(), " not ") {
			t.Fatalf("got %v for a rank that listens", err)
		}
	}
	if err := w.RestartRank(0); err != nil {
		t.Fatal(err)
	}
	w.givesUp(0, "is being stopped")

	startWorkers(t, func(j *launcher.Job) {
		j.Args, j.MaxRestarts, j.RestartDelay = []string{"sh", "-c", "exit 7"}, 1, time.Hour
	}).givesUp(0, "the job is restarting (rank")
}

// answersBesideWaitingDials checks that rank 1 is reached while many calls wait for rank 0.
func (w workers) answersBesideWaitingDials() {
	w.t.Helper()
	const dials = 1100 // more than a link carries
	ctx, cancel := context.WithCancel(w.t.Context())
	results := make(chan error, dials)
	for range dials {
		go func() { _, err := w.Dial(ctx, 0); results <- err }()
	}
	for range 50 {
		w.answers(1, "who", "rank 1, restart 0")
	}
	cancel()
	for range dials {
		if err := <-results; !errors.Is(err, context.Canceled) {
			w.t.Fatalf("got %v from a rank that accepts nothing", err)
		}
	}
}

func TestDialsThatWaitForOneRankKeepNobodyFromAnother(t *testing.T) {
	t.Parallel()
	begin := filepath.Join(t.TempDir(), "begin")
	w := startWorkers(t, func(j *launcher.Job) {
		j.Args = append([]string{"sh", "-c", `until [ $RANK = 1 ] || [ -e "$0" ]; do sleep 0.05; done; exec "$@"`, begin}, j.Args...)
	})
	w.answers(1, "who", "rank 1, restart 0")
	w.answersBesideWaitingDials()
	if err := os.WriteFile(begin, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	w.answers(0, "who", "rank 0, restart 0")
}

func TestDialsToARankThatIsStuckKeepNobodyFromAnother(t *testing.T) {
	t.Parallel()
	const stuck = `import os, signal, socket
s = socket.socket(socket.AF_UNIX); s.bind(os.environ["GOLAUNCH_SOCKET"]); s.listen(0); signal.pause()`
	python := testenv.Program(t, "python3")
	w := startWorkers(t, func(j *launcher.Job) {
		j.Args = append([]string{"sh", "-c", `[ $RANK = 0 ] && exec "$0" -c "$1"; shift; exec "$@"`, python, stuck}, j.Args...)
	})
	w.dial(0, "fills the backlog")
	w.answersBesideWaitingDials()
}

func TestDeathOfOneProcessOfAPreForkedServerEndsOnlyItsConnection(t *testing.T) {
	t.Parallel()
	// As in gunicorn, each child calls listen again, and so is the peer that the kernel names.
	const server = `import os, socket
s = socket.socket(socket.AF_UNIX); s.bind(os.environ["GOLAUNCH_SOCKET"])
while os.fork():
    os.wait()
s.listen()
conn, _ = s.accept()
if conn.recv(99) == b"ping\n":
    conn.send(b"pong")
os._exit(1)`
	python := testenv.Program(t, "python3")
	w := startWorkers(t, func(j *launcher.Job) { j.Args = []string{python, "-c", server} })
	if said, err := io.ReadAll(w.dial(0, "die")); len(said) > 0 || err != nil {
		t.Fatalf("got %q and %v from a process that died while its rank lives", said, err)
	}
	w.answers(0, "ping", "pong")
}

func TestReplacementHasASocketOfItsOwn(t *testing.T) {
	t.Parallel()
	w := startWorkers(t, replacing(1))
	first, _ := io.ReadAll(w.dial(0, "socket"))
	_, _ = io.ReadAll(w.dial(0, "panic"))
	if second, _ := io.ReadAll(w.dial(0, "socket")); len(first) == 0 || len(second) == 0 || bytes.Equal(first, second) {
		t.Errorf("the processes listen at %q and %q", first, second)
	}
}

func TestRankIsReplacedAloneUntilItsReplacementsAreUsedUp(t *testing.T) {
	t.Parallel()
	var causes []error
	w := startWorkers(t, func(j *launcher.Job) {
		j.ReplaceRanks, j.Grace = 2, 50*time.Millisecond
		j.Notify = func(e launcher.Event) {
			if e.Kind == launcher.RankReplaced {
				causes = append(causes, e.Cause)
			}
		}
	})
	_, err := io.ReadAll(w.dial(1, "panic"))
	blames(t, err, 1, "out of plans")
	w.answers(1, "who", "rank 1, restart 1")

	w.answers(1, "ignore", "")
	if err := w.RestartRank(1); err != nil {
		t.Fatal(err)
	}
	w.answers(1, "who", "rank 1, restart 2")

	conn := w.dial(1, "stall")
	if err := w.SignalRank(1, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	_, err = io.ReadAll(conn)
	blames(t, err, 1, "SIGKILL")
	w.answers(1, "who", "rank 1, restart 3")
	w.answers(0, "who", "rank 0, restart 0")

	w.dial(1, "fork and die")
	report := w.Report()
	blames(t, report.Err, 1, "exit code 3")
	if len(causes) != 3 || len(report.Replaced) != 2 || report.Ranks[1].Replacements != 3 {
		t.Fatalf("the events had %v, and the report has %+v", causes, report)
	}
	blames(t, causes[0], 1, "out of plans")
	blames(t, report.Replaced[1], 1, "SIGKILL")
}

func TestOnlyARankThatHasExchangedNothingIsReplaced(t *testing.T) {
	t.Parallel()
	w := startWorkers(t, replacing(5))
	waiting := w.dial(0, "barrier")
	w.answers(1, "join", "")
	_, _ = io.ReadAll(w.dial(1, "panic"))
	w.answers(1, "barrier", "passed: <nil>")
	if got, _ := io.ReadAll(waiting); string(got) != "passed: <nil>" {
		t.Fatalf("the rank that waited for the replacement says %q", got)
	}
	w.dial(1, "panic")
	if report := w.Report(); report.Ranks[1].Replacements != 1 {
		t.Errorf("got %+v, want one replacement", report.Ranks[1])
	}
	blames(t, w.Wait(), 1, "out of plans")
}

func TestDialWaitsThroughARestart(t *testing.T) {
	t.Parallel()
	w := startWorkers(t, func(j *launcher.Job) { j.MaxRestarts = 1 })
	bystander := w.dial(0, "stall")
	w.dial(1, "panic")
	_, err := io.ReadAll(bystander)
	blames(t, err, 1, "out of plans")
	w.answers(0, "who", "rank 0, restart 1")
	w.answers(1, "who", "rank 1, restart 1")
}

func TestClosedConnectionsLeaveNoGoroutine(t *testing.T) {
	w := startWorkers(t, replacing(100))
	w.answers(0, "who", "rank 0, restart 0")
	before := runtime.NumGoroutine()
	for range 10 {
		for _, command := range []string{"who", "echo", "flood", "stall", "end first"} {
			_ = w.dial(0, command).Close()
		}
		conn := w.dial(0, "panic")
		_, _ = io.ReadAll(conn)
		_ = conn.Close()
	}
	for deadline := time.Now().Add(30 * time.Second); runtime.NumGoroutine() > before; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("there were %d goroutines, and are %d", before, runtime.NumGoroutine())
		}
	}
}
