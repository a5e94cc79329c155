package rankd

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/maxprocs"
	"github.com/golaunch/golaunch/internal/pipes"
	"github.com/golaunch/golaunch/internal/proc"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/relay"
	"github.com/golaunch/golaunch/internal/role"
	"github.com/golaunch/golaunch/internal/step"
	"github.com/golaunch/golaunch/internal/tail"
	"github.com/golaunch/golaunch/internal/topology"
	"github.com/golaunch/golaunch/internal/words"
	"github.com/golaunch/golaunch/wire"
)

const (
	// keepIdle is how long a lent daemon waits for another job.
	keepIdle = 5 * time.Second

	// cleanWait is how long one may take to clean up after its link has ended.
	// It covers a grace period that Slurm allows, and a keeper's own limits.
	cleanWait = time.Minute
)

// A lender gives each job of a pool a daemon of its own on this host. That makes
// jobs strangers: a daemon's descendants, signals, sockets and streams are all
// one job's. Starting two Go processes would cost more than a short job does, so
// a daemon whose job has ended in order is lent again.
type lender struct {
	d       *daemon
	begun   chan struct{} // closed when the daemon knows where it runs
	hasLent atomic.Bool

	mu     sync.Mutex          // held while a keeper starts, so not to be taken with daemon.mu
	all    map[int]*lentDaemon // by the id of the keeper, until that is reaped
	dead   []*lentDaemon       // from then until they are gone
	idle   []*lentDaemon
	closed bool
}

// A lentDaemon is a keeper and its daemon.
type lentDaemon struct {
	socket *net.UnixConn // closing it ends them, within proc.FrozenAfter
	pid    int
	stderr *tail.Buffer
	copied chan struct{} // closed at the end of their stderr

	isIdle chan struct{} // has a value when the daemon has said so
	gone   chan struct{} // closed when they and all their descendants are
	expiry *time.Timer   // while it is idle
}

func newLender(d *daemon) *lender {
	return &lender{d: d, begun: make(chan struct{}), all: make(map[int]*lentDaemon)}
}

func (l *lender) begin()     { close(l.begun) }
func (l *lender) used() bool { return l.hasLent.Load() }

func (l *lender) services() map[string]relay.Service {
	return map[string]relay.Service{
		proto.DaemonService: func(ctx context.Context, conn *wire.Conn) error { return l.lend(ctx, conn, conn, "") },
		proto.LimitsService: func(ctx context.Context, conn *wire.Conn) error {
			r := bufio.NewReader(conn)
			limits, err := r.ReadSlice('\n')
			if err != nil {
				return err
			}
			return l.lend(ctx, conn, r, string(limits))
		},
		proto.TopologyService: l.describe,
	}
}

func (l *lender) describe(_ context.Context, conn *wire.Conn) error {
	var m proto.TopologyRequest
	if err := json.NewDecoder(io.LimitReader(conn, 1<<20)).Decode(&m); err != nil {
		return err
	}
	<-l.begun
	err, ok := resultWithin(l.d.Timeout, func() (err error) {
		if m.CPUs == nil {
			if m.CPUs, err = topology.Allowed(); err != nil {
				return err
			}
		}
		var env []string
		if m.LoginEnv {
			login, _ := l.d.readLoginEnv() // the job's daemon will say why it fails
			env = slices.Concat(login, m.Env)
		} else {
			env, _ = l.d.localEnv(m.Env) // a pool itself asks for no login
		}
		host, err := readTopologyWithin(m.CPUs, m.GPUs, slices.Concat(env, m.AppEnv))
		if err != nil {
			return err
		}
		return json.NewEncoder(conn).Encode(host)
	})
	if !ok {
		return errors.New(hung("the host's CPUs and GPUs could not be counted", l.d.Timeout).Text)
	}
	return err
}

// lend joins a stream to a daemon, until the job has left nothing on the host.
func (l *lender) lend(ctx context.Context, w io.Writer, r io.Reader, limits string) error {
	if err := l.ready(); err != nil {
		return err
	}
	ours, theirs, err := pipes.SocketPair()
	if err != nil {
		return fmt.Errorf("cannot connect to a daemon for the job: %w", err)
	}
	defer ours.Close()
	lent, err := l.take(theirs, limits)
	_ = theirs.Close()
	if errors.Is(err, syscall.EMFILE) {
		return fmt.Errorf("cannot start a daemon for the job: %w; raise the host's ulimit -Hn, or give it fewer slots", err)
	} else if err != nil {
		return fmt.Errorf("cannot start a daemon for the job: %w", err)
	}
	defer context.AfterFunc(ctx, func() { _ = ours.Close() })()

	go func() { // ends with the stream
		_, _ = pipes.Copy(impatientWriter{ours, l.d.Timeout}, r)
		_ = ours.Close()
	}()
	_, _ = pipes.Copy(w, pipes.Direct(ours))
	_ = ours.Close()

	// Whichever end was done first, the daemon has only to clean up.
	frozen, stuck := time.After(proc.FrozenAfter), time.After(cleanWait)
	for {
		select {
		case <-lent.isIdle:
			l.put(lent, limits == "")
			return nil
		case <-lent.gone:
			if lines := lent.stderr.Lines(maxLastLines); len(lines) > 0 {
				return errors.New(proto.DaemonEnded + strings.Join(lines, "; "))
			}
			return nil
		case <-frozen:
			_ = lent.socket.Close() // its keeper then sees to it
		case <-stuck:
			l.kill(lent)
		}
	}
}

// maxLastLines is how much of a lent daemon's stderr explains its end.
const maxLastLines = 12

// An impatientWriter fails if a write takes long. A daemon reads its link whatever
// its ranks do, so one that does not is frozen, and hides the end of its stream.
type impatientWriter struct {
	file  *os.File
	limit time.Duration
}

func (w impatientWriter) Write(p []byte) (int, error) {
	_ = w.file.SetWriteDeadline(time.Now().Add(w.limit)) // the write fails too
	return pipes.Direct(w.file).Write(p)
}

// ready waits until what an earlier daemon of the host has left is gone.
func (l *lender) ready() error {
	<-l.begun
	d := l.d
	d.mu.Lock()
	clean, busy := d.clean, len(d.sessions) > 0
	l.hasLent.Store(!busy)
	d.mu.Unlock()
	if busy {
		return errors.New("its daemon runs a job itself, and cannot lend another")
	}
	maxprocs.Economize()
	<-clean
	return d.survivors
}

// take sends a link to an idle daemon, or else to a new one.
func (l *lender) take(link *os.File, limits string) (*lentDaemon, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return nil, errors.New("the pool's daemon is ending")
	}
	send := func(to *lentDaemon) error {
		_, _, err := to.socket.WriteMsgUnix([]byte{newLink}, syscall.UnixRights(int(link.Fd())), nil)
		return err
	}
	for len(l.idle) > 0 && limits == "" {
		lent := l.idle[len(l.idle)-1] // the last, so that those not needed expire
		l.idle = l.idle[:len(l.idle)-1]
		if lent.expiry.Stop() && send(lent) == nil {
			return lent, nil
		}
		_ = lent.socket.Close()
	}
	lent, err := l.start(limits)
	if err == nil {
		_ = send(lent) // if it has died, its stderr says why
	}
	return lent, err
}

// start is called with mu held.
func (l *lender) start(limits string) (*lentDaemon, error) {
	self, err := role.Self()
	if err != nil {
		return nil, err
	}
	ours, theirs, err := pipes.SocketPair()
	if err != nil {
		return nil, err
	}
	defer ours.Close()
	defer theirs.Close()
	conn, err := net.FileConn(ours)
	if err != nil {
		return nil, err
	}
	stderr, w, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	defer w.Close()

	args, env := []string{os.Args[0], role.Keeper, role.Lent}, os.Environ()
	if l.d.step != nil {
		args[2], env = role.LentInStep, append(env, proc.LimitsVar+"="+limits)
	}
	attr := &syscall.ProcAttr{Env: env, Files: []uintptr{theirs.Fd(), theirs.Fd(), w.Fd()}, Sys: &syscall.SysProcAttr{Setsid: true}}
	lent := &lentDaemon{
		socket: conn.(*net.UnixConn), stderr: tail.New(32 << 10),
		copied: make(chan struct{}), isIdle: make(chan struct{}, 1), gone: make(chan struct{}),
	}
	proc.WithStarters(1, func() {
		proc.WithSlack(proc.PoolSlack, func() { lent.pid, err = syscall.ForkExec(self, args, attr) })
	})
	if err != nil {
		return nil, errors.Join(err, conn.Close(), stderr.Close())
	}
	l.all[lent.pid] = lent
	l.d.keeper.tell(noteLends, "")
	go func() {
		defer close(lent.copied)
		defer stderr.Close()
		_, _ = io.CopyBuffer(lent.stderr, struct{ io.Reader }{stderr}, make([]byte, 1<<10))
	}()
	go lent.listen()
	return lent, nil
}

// listen returns when the socket is closed.
func (lent *lentDaemon) listen() {
	for b := make([]byte, 1); ; {
		if _, err := lent.socket.Read(b); err != nil {
			return
		}
		select {
		case lent.isIdle <- struct{}{}:
		default:
		}
	}
}

// put keeps an idle daemon for the next job, or ends it.
func (l *lender) put(lent *lentDaemon, keep bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !keep || l.closed {
		_ = lent.socket.Close()
		return
	}
	lent.stderr.Reset()
	l.idle = append(l.idle, lent)
	lent.expiry = time.AfterFunc(keepIdle, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.idle = slices.DeleteFunc(l.idle, func(other *lentDaemon) bool { return other == lent })
		_ = lent.socket.Close()
	})
}

// kill is for a keeper that has been stopped.
func (l *lender) kill(lent *lentDaemon) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.all[lent.pid] == lent {
		syscall.Kill(lent.pid, syscall.SIGKILL)
	}
}

// reaped takes the status of any child. It is called with daemon.mu held.
func (l *lender) reaped(pid int, status syscall.WaitStatus) {
	if l.used() {
		go l.cleanAfter(pid, status)
	}
}

func (l *lender) cleanAfter(pid int, status syscall.WaitStatus) {
	l.mu.Lock()
	lent := l.all[pid]
	if lent == nil {
		l.mu.Unlock()
		return
	}
	delete(l.all, pid)
	l.dead = append(l.dead, lent)
	l.mu.Unlock()
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.dead = slices.DeleteFunc(l.dead, func(other *lentDaemon) bool { return other == lent })
		close(lent.gone)
	}()
	_ = lent.socket.Close()
	if status.Signaled() { // all that it has left is ours now
		err := proc.KillChildren(&l.mu, func(pid int) bool { return l.all[pid] != nil })
		if err != nil {
			l.d.log.Warn("could not clean up", "error", err)
		}
		within(fileWait, reclaimFolders)
		fmt.Fprintln(lent.stderr, "the daemon's keeper died of", words.Signal(status.Signal()))
	}
	within(fileWait, func() { <-lent.copied })
}

// each calls f with every lent daemon.
func (l *lender) each(f func(*lentDaemon)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, lent := range l.all {
		f(lent)
	}
}

// signal passes on a signal that tells this host's daemons to end.
func (l *lender) signal(sig syscall.Signal) {
	l.each(func(lent *lentDaemon) { syscall.Kill(lent.pid, sig) })
}

// tell passes on news of a Slurm step's signal.
func (l *lender) tell(sig step.Signal) {
	l.each(func(lent *lentDaemon) { _, _ = lent.socket.Write([]byte{sig.Byte()}) }) // fails if it is ending
}

// close ends the lent daemons, and waits for them.
func (l *lender) close() {
	l.mu.Lock()
	l.closed = true
	left := slices.AppendSeq(slices.Clone(l.dead), maps.Values(l.all))
	l.mu.Unlock()
	for _, lent := range left {
		_ = lent.socket.Close()
		defer time.AfterFunc(cleanWait, func() { l.kill(lent) }).Stop()
	}
	for _, lent := range left {
		for waiting := true; waiting; {
			select {
			case <-lent.gone:
				waiting = false
			case <-l.d.childSignals:
				l.d.locked(func() { l.d.reap() })
			}
		}
	}
}
