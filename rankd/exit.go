package rankd

import (
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/exception"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/words"
)

// shutdownWait is how long the news of a rank that someone else has told to end
// is held back. A host that shuts down tells the daemon too, and the head must
// hear that first, or it would blame the rank.
const shutdownWait = 50 * time.Millisecond

// earlyExits holds the status of unknown children that were reaped while others
// were being started, whose ids were not yet known.
type earlyExits map[int]syscall.WaitStatus

// take returns the status of a child that has just been started, if that has ended already.
func (e earlyExits) take(pid int) (status syscall.WaitStatus, ended bool) {
	status, ended = e[pid]
	delete(e, pid)
	// If the id is in use, the status was that of an orphan that had it before.
	return status, ended && syscall.Kill(pid, 0) != nil
}

// reaped takes the status of any child.
func (a *attempt) reaped(pid int, status syscall.WaitStatus) {
	r := a.running[pid]
	if r == nil {
		if a.batch != nil {
			a.early[pid] = status
		}
		return
	}
	delete(a.running, pid)
	m := &proto.Exited{Proc: r.Proc, Code: status.ExitStatus(), Runtime: time.Since(r.began)}
	if status.Signaled() {
		m.Code, m.Signal, m.Core = 128+int(status.Signal()), words.Signal(status.Signal()), status.CoreDump()
	}
	m.Evidence.StopRequested = r.job.stopRequested() || r.restarting != restartNone
	if m.Code != 0 && m.Evidence.StopRequested {
		stop := r.stopSignal()
		m.KilledByUs = diedOf(m, syscall.SIGKILL) || diedOf(m, stop) || stop == syscall.SIGINT || stop == syscall.SIGQUIT
	}
	r.suspect.passOn(m)
	switch {
	case r.diedOfStop(m):
		r.state, r.exit, a.draining[pid] = rankDraining, m, r
	case r.stopSignal() != 0 && syscall.Kill(-pid, 0) == nil:
		r.state, r.exit, a.draining[pid] = rankDraining, m, r
		r.ownStderr = r.stderr.readTail()
		a.drainWhileCaught()
	default:
		r.exited(m)
	}
}

// diedOf goes by the exit code, as which a shell passes on the death of its child.
func diedOf(m *proto.Exited, sig syscall.Signal) bool { return m.Code == 128+int(sig) }

// exited completes m and sends it. Nothing about r follows.
func (r *rank) exited(m *proto.Exited) {
	a := r.job.attempt
	r.state, r.exit, m.Outlasted = rankExited, nil, r.outlasted
	for _, s := range r.sockets {
		if s.drain(); m.Code == 0 && !m.Evidence.StopRequested && !r.member.Joined() {
			s.rank, s.protocol = nil, lateProgram{s, r.Proc} // if a child still has it
		} else {
			s.close()
		}
	}
	r.sockets = nil
	r.leaveTerminal()
	r.wakeWaiters()
	switch { // an idle child of it would hold up the other readers
	case r.job.Stdin != proto.StdinAll:
	case r.job.stopRequested():
		r.cutStdin()
	default:
		r.closeStdin()
	}
	pid, crashed := r.pid, a.crashes.release(r, m)
	if m.Code == 0 && r.member.InMPI() && !m.Evidence.StopRequested { // it may be blamed, as after Fortran's stop 'why'
		m.Evidence.Stderr = endToSend(exception.WithoutSummary(r.stderr.readTail()))
	}
	var gather func()
	if m.Code != 0 {
		now := time.Now()
		r.failed, r.job.failed = true, true
		r.stdout.noteFailure()
		r.stderr.noteFailure()
		told, atStop := r.aborted, r.abortCodeAtStop
		gather = func() {
			m.Evidence = r.evidence(m.Code, unix.SignalNum(m.Signal), m.Evidence.StopRequested)
			if !told && m.Evidence.StopRequested {
				m.AbortCode = atStop
			} else if !told {
				m.AbortCode = exception.AbortCode(m.Evidence.Stderr)
			}
			m.Evidence.Crash = r.describeCrash(m, pid, crashed)
			m.OOM = diedOf(m, syscall.SIGKILL) && !m.KilledByUs && a.d.oom.Claim()
			if !m.Evidence.StopRequested && (diedOf(m, syscall.SIGTERM) || diedOf(m, syscall.SIGINT) || diedOf(m, syscall.SIGQUIT)) {
				time.Sleep(shutdownWait - time.Since(now))
			}
			a.d.step.awaitAnnouncement()
		}
	} else if crashed != nil {
		gather = func() { m.Evidence.Crash = r.describeCrash(m, pid, crashed) }
	} else if a.d.step.isEnding() {
		gather = a.d.step.awaitAnnouncement
	}
	report := func() {
		m.Replaced = r.mayReplace(m)
		a.send(m)
		if r.stderr != nil {
			r.stderr.dropTail()
			r.ownStderr = ""
		}
		if m.Replaced {
			r.replace()
			return
		}
		if m.Code == 0 && r.Job == 0 && r.job.ReplaceRanks > 0 {
			r.markOutput()
		}
		r.member.Exit()
		r.job.rankExited()
	}
	if crashed != nil {
		a.inOrder(gather, func() { a.crashes.whenTraced(crashed, m, report) })
	} else {
		a.inOrder(gather, report)
	}
}
