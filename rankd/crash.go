package rankd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/crash"
	"github.com/golaunch/golaunch/internal/proc"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/rankenv"
	"github.com/golaunch/golaunch/internal/setting"
	"github.com/golaunch/golaunch/internal/words"
)

const (
	// crashEcho is how soon after a process of a rank has crashed the rank must
	// fail, for that to be the likely reason whatever its exit code.
	crashEcho = 5 * time.Second

	// lastStackWait is how long debuggers may still start after the ranks have been told to
	// stop, and go on after SIGKILL. The head waits a little longer for killed ranks.
	lastStackWait = 3 * time.Second
)

var (
	errStackTime = fmt.Errorf("gdb did not have it within %v; ask for a core with ulimit -c unlimited", proto.StackTime)
	errStackStop = errors.New("the job ended before gdb had it")
	errUnhandled = errors.New("it died without golaunch's signal handler, as it does if it is static, runs under valgrind, " +
		"has lost LD_PRELOAD, has no descriptor left, overflows the stack of a second thread, blocks the signal, " +
		"or has another handler that returns or faults; turn off Open MPI's with OMPI_MCA_opal_signal=, or ask for a core with ulimit -c unlimited")
)

// A crashWatch takes the stacks of an attempt's processes that crash.
type crashWatch struct {
	attempt *attempt
	ctx     context.Context // of its socket and debuggers
	end     context.CancelCauseFunc

	turns    chan struct{}   // one element for each debugger
	queue    context.Context // of the crashes that wait for a turn
	endQueue context.CancelCauseFunc

	opening          sync.Once // sets the next three, before any rank starts
	library, address string
	err              error

	// These are under daemon.mu.
	suspects map[int]*suspect // by ticket
	tickets  int
	stopped  time.Time // when the ranks were suspended; zero while they run
}

// A suspect is one start of a rank, with all its descendants.
type suspect struct {
	rank   *rank
	ticket int
	last   *crashed // nil if none of them has

	// These are for descendants whose death waits for gdb; see stay.go.
	staying          int
	announced        bool // the head has had a Crashed that still holds
	stoppedMeanwhile bool // the rank was told to stop during such a wait
}

// A crashed is a process that has sent a notice.
type crashed struct {
	*crash.Notice
	began  time.Time
	at     time.Time // when it was let die; under daemon.mu
	cancel context.CancelFunc

	announced bool // to the head, before its rank ended
	passedOn  bool // by us, as the status of a rank that we have stopped

	done  chan struct{} // closed when the next two are set
	stack string
	err   error
}

func newCrashWatch(a *attempt) *crashWatch {
	w := &crashWatch{attempt: a, suspects: make(map[int]*suspect), turns: make(chan struct{}, proc.MaxTracers)}
	w.ctx, w.end = context.WithCancelCause(context.Background())
	w.queue, w.endQueue = context.WithCancelCause(w.ctx)
	return w
}

// open may block. If it fails, ranks run as usual, and a crash is reported with why.
func (w *crashWatch) open(dirs ...string) {
	w.opening.Do(func() {
		w.library, w.err = bounded(w.attempt.scratch, func() (path string, err error) {
			err = w.attempt.scratch.change(func() error {
				path, err = crash.Install(dirs...)
				return err
			})
			return path, err
		})
		if w.err == nil {
			w.err = w.listen()
		}
		if w.err != nil && w.ctx.Err() == nil {
			w.attempt.d.log.Warn("ranks that crash here will have no stack", "error", w.err)
		}
	})
}

func (w *crashWatch) listen() error {
	l, err := crash.Listen(w.take)
	if err != nil {
		return err
	}
	w.address = l.Addr().String()
	context.AfterFunc(w.ctx, func() { _ = l.Close() })
	return nil
}

// watch returns the environment for a start of r. The caller does not hold daemon.mu.
func (w *crashWatch) watch(r *rank, env []string) []string {
	if !r.job.Stacks || w.err != nil {
		return env
	}
	s := &suspect{rank: r}
	w.attempt.d.locked(func() {
		w.tickets++
		s.ticket, w.suspects[w.tickets], r.suspect = w.tickets, s, s
	})
	return rankenv.WithCrashHandler(env, w.library, w.address, s.ticket)
}

// take runs gdb at once, since the copy holds all the memory of the process.
func (w *crashWatch) take(n *crash.Notice) {
	ctx, cancel := context.WithTimeoutCause(w.ctx, proto.StackTime, errStackTime)
	defer cancel()
	c := &crashed{Notice: n, began: time.Now(), at: time.Now(), cancel: cancel, done: make(chan struct{}), err: n.Err}
	defer close(c.done)
	// Nothing follows a rank's own process before c is done. A script would go on at once.
	stay := n.Parent != os.Getpid()
	var s *suspect
	w.attempt.d.locked(func() {
		if s = w.record(c); s != nil && stay {
			s.beginStay()
		}
	})
	n.Answer(stay)
	if s != nil && c.err == nil {
		c.stack, c.err = w.trace(ctx, s.rank, n.Copy)
	}
	if s != nil && stay {
		w.attempt.d.locked(func() { s.endStay(c) })
	}
	n.Close()
}

func (w *crashWatch) trace(ctx context.Context, r *rank, pid int) (string, error) {
	select {
	case w.turns <- struct{}{}:
		defer func() { <-w.turns }()
	case <-w.queue.Done():
		return "", context.Cause(w.queue)
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
	type result struct {
		stack string
		err   error
	}
	found := make(chan result, 1)
	go func() { // a hung folder on the PATH must not hold up the rank's end
		stack, err := proc.CrashStack(ctx, r.findTool("gdb"), pid)
		found <- result{stack, err}
	}()
	select {
	case res := <-found:
		return res.stack, res.err
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
}

// record returns the suspect that c belongs to, or nil if its stack is not wanted.
func (w *crashWatch) record(c *crashed) *suspect {
	s := w.suspects[c.Ticket]
	if s == nil || s.rank.job.stopRequested() {
		return nil
	}
	if last := s.last; last != nil {
		if last.Parent == c.Pid && last.Signal == c.Signal && !c.Fault && time.Since(last.at) < crashEcho {
			return nil // a wrapper such as timeout(1) passes its child's signal on
		}
		last.cancel()
	}
	s.last = c
	return s
}

// release stops watching a rank that has ended, and returns the crash that explains m, or nil.
func (w *crashWatch) release(r *rank, m *proto.Exited) *crashed {
	s := r.suspect
	if s == nil {
		return nil
	}
	delete(w.suspects, s.ticket)
	r.suspect = nil
	c := s.last
	if c == nil {
		return nil
	}
	failed := m.Code != 0 || r.member.InMPI() // a pipe hides the status of its first program
	explains := diedOf(m, c.Signal) || failed && m.Signal == "" && time.Since(c.at) < crashEcho
	if explains && !m.Evidence.StopRequested {
		c.announced = s.announced
		return c
	}
	c.cancel()
	return nil
}

// suspend keeps the time for which the ranks are stopped from counting towards crashEcho.
func (w *crashWatch) suspend() { w.stopped = cmp.Or(w.stopped, time.Now()) }

func (w *crashWatch) resume() {
	for _, s := range w.suspects {
		if c := s.last; c != nil && !w.stopped.IsZero() && w.stopped.Sub(c.at) < crashEcho {
			c.at = time.Now()
		}
	}
	w.stopped = time.Time{}
}

// hurry limits the time that is left for stacks, when the ranks are sent sig to stop
// them. A mistake that all ranks share would otherwise cost a debugger for each.
func (w *crashWatch) hurry(sig syscall.Signal) {
	end := w.endQueue
	if sig == syscall.SIGKILL {
		end = w.end
	}
	if w.tickets > 0 {
		time.AfterFunc(lastStackWait, func() { end(errStackStop) })
	}
}

// whenTraced calls report, with daemon.mu, once m has the stack of c. Until then
// the head keeps the rank's place among the failures.
func (w *crashWatch) whenTraced(c *crashed, m *proto.Exited, report func()) {
	a := w.attempt
	if !c.announced {
		a.send(&proto.Crashed{Proc: m.Proc})
	}
	go func() {
		<-c.done
		a.d.locked(func() {
			m.Evidence.Crash.Stack = c.stack
			if c.err != nil {
				m.Evidence.Crash.NoStack = c.err.Error()
			}
			a.inOrder(nil, func() {
				if a.state != attemptEnded {
					report()
				}
			})
		})
	}()
}

// describeCrash returns all but the stack of c, which may be nil, for a rank
// whose process has failed. The caller does not hold daemon.mu.
func (r *rank) describeCrash(m *proto.Exited, pid int, c *crashed) (out proto.Crash) {
	a, sig := r.job.attempt, unix.SignalNum(m.Signal)
	dump := crash.Dump{Pid: pid, Signal: sig, Program: filepath.Base(r.app().Args[0]), Dir: r.app().Dir, After: time.Now().Add(-m.Runtime)}
	own := dump
	switch {
	case c != nil:
		dump = crash.Dump{Pid: c.Pid, Signal: c.Signal, Program: c.Program, Dir: cmp.Or(c.Dir, dump.Dir), After: c.began}
		if c.Pid != pid {
			out.Process = fmt.Sprintf("%s (pid %d), which died of %s", cmp.Or(c.Program, "a process"), c.Pid, words.Signal(c.Signal))
		}
		if c.passedOn {
			out.Process += " (golaunch stopped the script while gdb ran, and has given it this status)"
		}
	case r.job.Stacks && crash.Handles(syscall.Signal(m.Code-128)) && !m.Evidence.StopRequested:
		out.NoStack = cmp.Or(a.crashes.err, errUnhandled).Error()
		if m.Signal == "" && a.crashes.err == nil {
			out.NoStack = "if the code is that of a program that crashed, " + out.NoStack
		}
	}
	// Only its parent has seen whether a descendant dumped core.
	if !m.Core && (out.Process == "" || c.NoCore) {
		return out
	}
	pattern := crash.ReadPattern()
	out.CoreFile, _ = bounded(a.scratch, func() (string, error) {
		core := pattern.Find(dump)
		if core == "" && m.Core && dump.Pid != pid { // it may have replaced its child's
			core = pattern.Find(own)
		}
		return core, nil
	})
	if out.CoreFile == "" {
		if m.Core || !pattern.IsFile() {
			out.CoreAdvice = pattern.Advice(dump, a.d.Name)
		}
	} else if name, ok := a.d.transfer.host.Collects(out.CoreFile); ok {
		out.CoreAdvice = fmt.Sprintf("%v brings it to the head, as %s among that host's results", setting.Collect, name)
	} else if name, ok := a.d.transfer.host.Holds(out.CoreFile); ok {
		out.CoreAdvice = fmt.Sprintf("it may be removed with the shipped files, unless %v names %s", setting.Collect, name)
	}
	return out
}
