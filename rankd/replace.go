package rankd

import (
	"context"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/proc"
	"github.com/golaunch/golaunch/internal/proto"
)

// This file starts a rank again alone. The head says in Prepare how often that may
// be, and is not asked each time: a barrier on this host would give the rank up meanwhile.

const (
	// childWait is how long the children of a process that is replaced, such as tee,
	// may go on writing, and killedWait how long they may then take to end.
	childWait  = 50 * time.Millisecond
	killedWait = 30 * time.Second

	// maxUndelivered is how many ended processes of a rank may have output that waits for a slow reader.
	maxUndelivered = 16
)

// A restartState is how far the ending of a process has come, if the head wants another.
type restartState int

const (
	restartNone restartState = iota
	restartTerminating
	restartKilling
)

func (r *rank) stopSignal() syscall.Signal {
	if a := r.job.attempt; a.state != attemptRunning || r.restarting == restartNone {
		return a.stopSignal
	}
	return syscall.SIGTERM
}

// getsInput is false for a later process, which would begin in mid-stream.
func (r *rank) getsInput() bool {
	return (r.job.Stdin == proto.StdinAll || r.job.Stdin == r.Rank) && r.replacements == 0
}

func (a *attempt) signalRank(m *proto.SignalRank) {
	a.catchUp() // whoever is dead already did not die of this
	r, sig := a.rank(proto.Proc{Rank: m.Rank}), unix.SignalNum(m.Name)
	switch {
	case r == nil || r.replacements != m.Replacements || r.state == rankExited: // that process has ended
	case !m.Restart:
		r.signal(sig)
	case r.member.Joined():
		a.d.log.Warn("not restarting a rank that has just joined an MPI world", "rank", r.Rank)
	case r.restarting == restartNone:
		r.restarting = restartTerminating
		r.endCommands()
		r.signal(sig)
		r.signal(syscall.SIGCONT) // a stopped rank must wake to die
		r.beginGrace()
	}
}

// beginGrace gives the rank the whole period again if it is suspended in it.
func (r *rank) beginGrace() {
	s := r.job.attempt.session
	resumed := s.resumed
	time.AfterFunc(s.grace, func() {
		s.d.locked(func() {
			if s.grace > 0 && (s.state == sessionSuspended || s.resumed != resumed) {
				r.beginGrace()
			} else {
				r.endGrace()
			}
		})
	})
}

func (r *rank) endGrace() {
	if a := r.job.attempt; a.state != attemptEnded {
		r.restarting, r.outlasted = restartKilling, true
		r.signal(syscall.SIGKILL)
		a.releaseDrained()
	}
}

// mayReplace reports whether another process is to follow r, which has ended as m says.
func (r *rank) mayReplace(m *proto.Exited) bool {
	j := r.job
	if r.Job != 0 || r.pid == 0 || j.stopRequested() || j.attempt.d.wasTold || r.aborted || r.member.Joined() {
		return false
	}
	return r.restarting != restartNone || m.Code != 0 && r.failures < j.ReplaceRanks
}

// replace starts the next process, once the children and files of r are out of its way.
func (r *rank) replace() {
	j, a := r.job, r.job.attempt
	next := &rank{
		Proc: r.Proc, self: r.self, member: r.member, job: j, cpus: r.cpus, gpus: r.gpus,
		replacements: r.replacements + 1, failures: r.failures, replaces: true,
	}
	if r.restarting == restartNone {
		next.failures++
	}
	r.member.Replace()
	j.ranks[r.self.Local] = next
	r.closeStdin() // or a child that has left its group would keep its locks
	r.endCommands()
	delivered := make(chan struct{})
	a.d.output.after(r.pipes(), func() { close(delivered) })
	next.undelivered = append(slices.DeleteFunc(slices.Clone(r.undelivered), isClosed), delivered)
	go func() {
		r.endChildren()
		if len(next.undelivered) > maxUndelivered {
			select {
			case <-next.undelivered[0]:
			case <-j.starts.Done():
			}
		}
		_ = a.scratch.write(func() error { return removePaths([]string{r.errorFile(), r.socketPath()}) }) // the next process meets the same fault
		a.d.locked(func() {
			switch {
			case a.state == attemptEnded:
			case j.stopRequested():
				next.started(0, context.Canceled)
			default:
				a.queued = append(a.queued, next)
				a.startQueued()
			}
		})
	}()
}

// markOutput has an OutputDone of its own follow what r has written.
func (r *rank) markOutput() {
	a, m := r.job.attempt, &proto.OutputDone{Restart: r.job.Restart, Alone: true, Rank: r.Rank, Replacements: r.replacements}
	a.d.output.after(r.pipes(), func() { a.d.relay.SendAfterOutput(a.session.number, m) })
}

// endChildren returns when the process group of r is gone, with its ports, locks and
// GPU memory. The caller does not hold daemon.mu.
func (r *rank) endChildren() {
	var sig syscall.Signal
	for began := time.Now(); syscall.Kill(-r.pid, sig) == nil; time.Sleep(time.Millisecond + time.Since(began)/16) {
		if sig != 0 && (r.job.starts.Err() != nil || !proc.GroupLives(r.pid)) {
			return
		} else if time.Since(began) > killedWait {
			r.job.attempt.d.log.Warn("a rank starts again though children of its last process have outlived SIGKILL; look for a hung device or file system", "rank", r.Rank)
			return
		} else if time.Since(began) > childWait {
			sig = syscall.SIGKILL
		}
	}
}

// takeOver returns those of the job's ranks that are to replace some on a lost host.
func (j *job) takeOver(only []proto.Replacement) (ranks []*rank) {
	for _, r := range j.ranks {
		i, ok := slices.BinarySearchFunc(only, r.Rank, func(p proto.Replacement, rank int) int { return p.Rank - rank })
		if ok {
			r.replacements, r.failures, ranks = only[i].Replacements, only[i].Failures, append(ranks, r)
		} else {
			r.state = rankExited
			r.member.Exit()
		}
	}
	return ranks
}
