package rankd

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/daemonconn"
	"github.com/golaunch/golaunch/internal/output"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/role"
	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/wire"
)

// patience is less than the 45 s after which the kernel breaks a lease.
const patience = 30 * time.Second

func TestMain(m *testing.M) {
	Main()
	os.Exit(m.Run())
}

// A host is a real keeper and daemon, with the test as their head.
type host struct {
	t       *testing.T
	setup   proto.Setup
	dir     string // where ranks run
	tmp     string // the daemon's TMPDIR
	session int
	grace   time.Duration
	greeted func() // if set, called when the daemon has started and knows nothing yet

	keeper *exec.Cmd
	stderr io.Writer     // the keeper's, which prints as its last lines
	exited chan struct{} // the keeper has
	conn   io.Closer
	link   *wire.Link

	mu     sync.Mutex
	events []event // not yet taken by next
	stdout bytes.Buffer
}

type event struct {
	session int
	m       proto.Message
}

// linkEnded is the last event.
type linkEnded struct{ err error }

// newHost starts a daemon, and opens session 1.
func newHost(t *testing.T, options ...func(*host)) *host {
	t.Helper()
	h := &host{t: t, dir: t.TempDir(), tmp: t.TempDir(), session: 1, exited: make(chan struct{})}
	h.setup = proto.Setup{Name: "here", Pool: rand.Text(), Timeout: time.Hour}
	for _, option := range options {
		option(h)
	}
	d := &daemonconn.Daemon{Setup: &h.setup, Log: slog.New(slog.DiscardHandler), Open: h.open}
	var err error
	h.link, err = d.Dial(t.Context())
	must(t, err)

	parent := daemonconn.Parent{Receive: h.record, AfterOutput: h.record}
	end := new(linkEnded)
	parent.Gone = func(err error, _ bool) { end.err = err }
	for i, w := range []io.Writer{h, io.Discard} {
		parent.Mergers[i] = output.NewMerger(w, func(b []byte, p output.Piece) []byte { return append(b, p.Data...) }, func(error) {})
	}
	served := make(chan struct{})
	go func() {
		defer close(served)
		d.Serve(t.Context(), h.link, parent)
		h.record(proto.Header{}, end) // only now, since marks can come after Gone
	}()
	t.Cleanup(func() {
		<-served
		for _, m := range parent.Mergers {
			must(t, m.Close())
		}
		h.keeper.Process.Signal(syscall.SIGTERM) // it may be waiting to reconnect
		h.awaitExit()
	})
	h.send(&proto.Open{Run: h.run(), Grace: h.grace})
	return h
}

// sameMachine makes a host share its folders with another.
func sameMachine(other *host) func(*host) {
	return func(h *host) { h.dir, h.tmp = other.dir, other.tmp }
}

// generation makes a host another daemon for the same host of the same pool.
func generation(other *host, n int) func(*host) {
	return func(h *host) {
		sameMachine(other)(h)
		h.setup.Pool, h.setup.Host, h.setup.Generation = other.setup.Pool, other.setup.Host, n
	}
}

func resumable(h *host) { h.setup.Reconnect, h.setup.Secret = time.Hour, "secret" }

func (h *host) run() string { return fmt.Sprint(h.setup.Pool[:10], h.session) }

func (h *host) open(_ context.Context, arg string, stderr io.Writer) (io.ReadWriteCloser, error) {
	if arg != role.Keeper {
		return nil, errors.New("the network is down")
	}
	theirIn, in, err1 := os.Pipe()
	out, theirOut, err2 := os.Pipe()
	if err := errors.Join(err1, err2); err != nil {
		return nil, err
	}
	defer theirIn.Close()
	defer theirOut.Close()
	h.keeper = exec.Command(os.Args[0], arg)
	h.keeper.Env = append(os.Environ(), "TMPDIR="+h.tmp, "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	h.keeper.Stdin, h.keeper.Stdout, h.keeper.Stderr = theirIn, theirOut, stderr
	h.stderr = stderr
	if err := h.keeper.Start(); err != nil {
		return nil, err
	}
	go func() {
		defer close(h.exited)
		_ = h.keeper.Wait() // tests look at ProcessState
	}()
	if h.greeted != nil {
		h.eventually("the daemon's greeting", func() bool { return readable(out) })
		h.greeted()
	}
	conn := newConnections().add(out, in)
	h.conn = conn
	return conn, nil
}

func readable(f *os.File) (is bool) {
	raw, _ := f.SyscallConn() // fails only for a nil file
	_ = raw.Control(func(fd uintptr) {
		n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		is = n == 1
	})
	return is
}

func (h *host) record(header proto.Header, m proto.Message) {
	if _, ok := m.(*proto.Identity); ok {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.events = append(h.events, event{header.Session, m})
}

func (h *host) Write(p []byte) (int, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.stdout.Write(p)
}

func (h *host) send(messages ...proto.Message) {
	h.t.Helper()
	for _, m := range messages {
		encoded, err := proto.Encode(proto.Header{Session: h.session}, m)
		must(h.t, err)
		h.link.Send(encoded)
	}
}

func (h *host) eventually(what string, done func() bool) {
	h.t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			h.t.Fatalf("waited in vain for %s; the daemon has sent:\n%s", what, h.unread())
		}
	}
}

func (h *host) unread() (text string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, e := range h.events {
		text += fmt.Sprintf("%T%+[1]v\n", e.m)
	}
	return text
}

// until takes the messages up to the first of type M, and checks their sessions.
func until[M any](h *host) (m *M, before []proto.Message) {
	h.t.Helper()
	var taken []event
	h.eventually(fmt.Sprintf("a %T", m), func() bool {
		h.mu.Lock()
		defer h.mu.Unlock()
		i := slices.IndexFunc(h.events, func(e event) bool { _, ok := e.m.(*M); return ok })
		taken, h.events = h.events[:i+1], h.events[i+1:]
		return i >= 0
	})
	for _, e := range taken {
		want := h.session
		switch e.m.(type) {
		case *proto.Log, *proto.DaemonError, *linkEnded:
			want = 0
		}
		if e.session != want {
			h.t.Errorf("a %T came for session %d, want %d", e.m, e.session, want)
		}
		before = append(before, e.m)
	}
	return before[len(before)-1].(*M), before[:len(before)-1]
}

// next takes the first message of type M, and leaves the others.
func next[M any](h *host) (m *M) {
	h.t.Helper()
	h.eventually(fmt.Sprintf("a %T", m), func() bool {
		h.mu.Lock()
		defer h.mu.Unlock()
		for i, e := range h.events {
			if found, ok := e.m.(*M); ok {
				m, h.events = found, slices.Delete(h.events, i, i+1)
				break
			}
		}
		return m != nil
	})
	return m
}

func count[M any](messages []proto.Message) (n int) {
	for _, m := range messages {
		if _, ok := m.(*M); ok {
			n++
		}
	}
	return n
}

// job describes ranks on this host that run a program.
func (h *host) job(number, ranks int, args ...string) *proto.Prepare {
	return &proto.Prepare{
		Job: number, Layout: proto.Layout{{First: h.setup.Host, Hosts: 1, Each: ranks}},
		Apps: []proto.App{{Ranks: ranks, Args: args, Dir: h.dir}}, Env: []string{"PATH=" + os.Getenv("PATH")},
		Families: []string{"own", "pmi", "pmix"}, Stdin: proto.StdinNone,
	}
}

func (h *host) prepare(p *proto.Prepare) {
	h.t.Helper()
	h.send(p)
	if m := next[proto.Prepared](h); m.Job != p.Job || m.Err.Code != 0 {
		h.t.Fatalf("the answer for job %d is %+v", p.Job, m)
	}
}

// start runs a shell script, in which ask makes a PMI request.
func (h *host) start(number, ranks int, script string) {
	h.t.Helper()
	const ask = `ask() { printf "$1\n" >&$PMI_FD; read -r reply <&$PMI_FD; }; `
	h.prepare(h.job(number, ranks, "sh", "-c", ask+script))
	h.send(&proto.Start{Job: number})
}

// line takes the next line of stdout.
func (h *host) line() (line string) {
	h.t.Helper()
	h.eventually("a line of output", func() bool {
		h.mu.Lock()
		defer h.mu.Unlock()
		if bytes.Contains(h.stdout.Bytes(), []byte("\n")) {
			line, _ = h.stdout.ReadString('\n')
		}
		return line != ""
	})
	return strings.TrimSuffix(line, "\n")
}

// A process is known by a descriptor, so its id cannot be reused unnoticed.
type process struct{ pid, fd int }

// process takes a process id from stdout. The process is killed with the test.
func (h *host) process() process {
	h.t.Helper()
	pid, err := strconv.Atoi(h.line())
	must(h.t, err)
	fd, err := unix.PidfdOpen(pid, 0)
	must(h.t, err)
	p := process{pid, fd}
	h.t.Cleanup(func() {
		p.signal(syscall.SIGKILL)
		closeAll(fd)
	})
	return p
}

func (p process) signal(sig syscall.Signal) { _ = unix.PidfdSendSignal(p.fd, sig, nil, 0) }

func (p process) alive() bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(p.fd), Events: unix.POLLIN}}, 0)
	return n != 1
}

// sync waits until the daemon has handled all that was sent, and returns what it said.
func (h *host) sync() []proto.Message {
	h.t.Helper()
	h.send(&proto.AskTime{})
	_, before := until[proto.Time](h)
	return before
}

// finish ends the daemon in order, and returns what it said.
func (h *host) finish() []proto.Message {
	h.t.Helper()
	h.send(&proto.Close{}, &proto.Finish{})
	end, before := until[linkEnded](h)
	must(h.t, end.err)
	h.awaitExit()
	if count[proto.DaemonError](before) > 0 || !h.keeper.ProcessState.Success() {
		h.t.Errorf("the daemon ended with %v after %+v", h.keeper.ProcessState, before)
	}
	return before
}

func (h *host) awaitExit() {
	h.t.Helper()
	select {
	case <-h.exited:
	case <-time.After(patience):
		h.t.Fatalf("the keeper has not exited, or its stderr is still open:\n%s%s", describeProcess(strconv.Itoa(h.keeper.Process.Pid)), h.stderr)
	}
}

// describeProcess says where each thread of a process and of its descendants waits.
func describeProcess(pid string) (text string) {
	threads, _ := filepath.Glob("/proc/" + pid + "/task/*")
	var below string
	for _, thread := range threads {
		read := func(name string) string {
			data, _ := os.ReadFile(filepath.Join(thread, name))
			return strings.TrimSpace(string(data))
		}
		text += fmt.Sprintf("%.40s, in %s: %.60s\n", read("stat"), read("wchan"), read("syscall"))
		for child := range strings.FieldsSeq(read("children")) {
			below += describeProcess(child)
		}
	}
	return text + below
}

// folders returns this daemon's private folders.
func (h *host) folders() []string {
	name := fmt.Sprintf("golaunch-%s*-%d-%d-*", h.setup.Pool[:10], h.setup.Host, h.setup.Generation)
	inMemory, _ := filepath.Glob("/dev/shm/" + name)
	onDisk, _ := filepath.Glob(h.tmp + "/" + name)
	return append(inMemory, onDisk...)
}

func (h *host) hasFolders(want int) {
	h.t.Helper()
	if got := h.folders(); len(got) != want {
		h.t.Errorf("the daemon's folders are %q, want %d", got, want)
	}
}

// lease makes all who open a file wait, as on a hung file system. It returns a
// function that waits until someone does.
func (h *host) lease(name string) (awaitOpen func()) {
	h.t.Helper()
	f, err := os.OpenFile(filepath.Join(h.dir, name), os.O_RDONLY, 0)
	must(h.t, err)
	h.t.Cleanup(func() { f.Close() })
	// A child that another test is starting may still have the file open.
	h.eventually("a lease", func() bool {
		_, err := unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_WRLCK)
		if err != nil && !errors.Is(err, unix.EAGAIN) {
			testenv.Missing(h.t, fmt.Sprintf("leases in %s: %v", h.dir, err))
		}
		return err == nil
	})
	return func() {
		h.t.Helper()
		h.eventually("the daemon to open "+name, func() bool {
			state, _ := unix.FcntlInt(f.Fd(), unix.F_GETLEASE, 0)
			return state != unix.F_WRLCK
		})
	}
}

func (h *host) write(name, text string) {
	h.t.Helper()
	must(h.t, os.WriteFile(filepath.Join(h.dir, name), []byte(text), 0o700))
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q lacks %q", text, part)
		}
	}
}
