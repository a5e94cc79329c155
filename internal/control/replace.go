package control

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"syscall"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/setting"
	"github.com/golaunch/golaunch/internal/words"
)

// This file is about single ranks of the first job: signalling one,
// and giving it another process. Within ReplaceRanks a daemon does that unasked.

// maxReplaced bounds the failures that a long job keeps for its report.
const maxReplaced = 1000

// hasJoined reports whether k may have a part in an MPI world.
func (r *Run) hasJoined(k *Rank) bool {
	return k.exchanged || r.ReplaceRanks == 0 && k.stage >= proto.Initialized
}

const whyJoined = "it has joined an MPI world, which a new process cannot rejoin"

// whyNotReplaced returns why a failure of k must be its last, or "".
func (r *Run) whyNotReplaced(k *Rank) string {
	switch {
	case k.Job != 0:
		return "it was spawned"
	case r.hasJoined(k):
		return fmt.Sprintf("%s; %v starts all ranks again", whyJoined, setting.MaxRestarts)
	case k.failures >= r.ReplaceRanks:
		return fmt.Sprintf("the %d replacement(s) that %v allows it are used up", r.ReplaceRanks, setting.ReplaceRanks)
	}
	return ""
}

// explainNoReplacement is called for ranks whose failure stands.
func (r *Run) explainNoReplacement(ranks ...*Rank) {
	if r.ReplaceRanks == 0 || !r.active() || r.attempt.refusalsShown == maxDeathsShown {
		return
	}
	for _, k := range ranks {
		why := r.whyNotReplaced(k)
		if why == "" && k.Failure != nil {
			why = k.Failure.Rank.Reason
		}
		if why != "" {
			r.attempt.refusalsShown++
			r.warn("not replacing " + words.JobRanks(k.Job, k.Rank) + ": " + why)
			return
		}
	}
}

func (r *Run) allowsReplacement(k *Rank, m *proto.Exited) bool {
	if m.Evidence.StopRequested {
		return k.restarting
	}
	return m.Code != 0 && k.Pid != 0 && k.Job == 0 && k.failures < r.ReplaceRanks
}

// replaced takes the end of a process whose daemon is starting the next.
func (r *Run) replaced(k *Rank, m *proto.Exited) {
	past := k.past(RankExited)
	cause := byRequest
	switch {
	case !m.Evidence.StopRequested:
		k.failures++
		cause = past.exitFailure(m)
		past.Failure = cause
		r.keepReplaced(cause)
		r.do(Log{Level: slog.LevelWarn, Text: fmt.Sprintf("replacing rank %d, %d of %d times", k.Rank, k.failures, r.ReplaceRanks), Failure: cause})
	case m.Outlasted && r.Grace > 0:
		r.warnOfGrace(syscall.SIGTERM, k)
	case diedAnyway(m) || m.Signal != "" && !m.KilledByUs:
		r.do(Log{Level: slog.LevelWarn, Text: fmt.Sprintf("rank %d starts again as asked, but did not end well", k.Rank), Failure: past.exitFailure(m)})
	}
	r.endProcess(past)
	r.attempt.renew(k)
	r.notify(RankReplaced{*k, cause})
}

func (k *Rank) exitFailure(m *proto.Exited) *Failure {
	f := &RankFailure{Rank: k, Code: max(m.Code&0xff, 1), Evidence: m.Evidence}
	f.Kind, f.Reason, f.ExitSummary = k.describeExit(m)
	return &Failure{Kind: RankFailed, Rank: f}
}

// past returns a record of the rank's present process, which is ending.
func (k *Rank) past(state RankState) *Rank {
	past := *k
	past.State, past.Past, past.move = state, true, nil
	if k.Failure != nil {
		k.Failure.Rank.Rank = &past
	}
	return &past
}

func (a *attempt) renew(k *Rank) {
	a.renewals++
	k.Pid, k.Exit, k.Failure, k.stage, k.restarting, k.loss, k.place = 0, nil, nil, 0, false, nil, 0
	k.signalled, k.inits, k.unfinalized, k.marksSeen = "", 0, 0, 0
	k.Replacements++
}

func (r *Run) keepReplaced(f *Failure) {
	if slices.Contains(r.replacedAfter, f) { // a relay's loss moves the ranks of several hosts
		return
	}
	if len(r.replacedAfter) == maxReplaced {
		r.replacedAfter = slices.Delete(r.replacedAfter, 0, 1)
	}
	r.replacedAfter = append(r.replacedAfter, f)
}

// whyEnded returns the cause of a process's end, or nil if it has succeeded.
func (r *Run) whyEnded(k *Rank) *Failure {
	switch stopped := k.Exit == nil || k.Exit.Evidence.StopRequested; {
	case k.Failure != nil:
		return k.Failure
	case !stopped && k.Exit.Code == 0:
		return nil
	case k.loss != nil:
		return k.loss
	case (k.restarting || r.attempt.requested) && r.interruption == nil:
		return byRequest
	}
	return blame(r.attempt.failures)
}

var (
	errNotRunning = errors.New("it is not running; wait for it to start")
	errHasEnded   = errors.New("it has ended")
)

// CannotSignalRank returns why a [SignalRank] would reach no process now, or nil.
func (r *Run) CannotSignalRank(rank int) error {
	a := r.attempt
	switch k := a.rank(proto.Proc{Rank: rank}); {
	case a.state == attemptSurveying || a.state == attemptReplaced:
		return errNotRunning
	case k == nil:
		return fmt.Errorf("the job has only ranks 0 to %d", len(a.worlds[0].ranks)-1)
	case k.endOrder > 0:
		return errHasEnded
	case k.State != RankRunning || k.Pid == 0:
		return errNotRunning
	}
	return nil
}

// CannotRestartRank returns why a [RestartRank] would not be obeyed now, or nil.
func (r *Run) CannotRestartRank(rank int) error {
	if err := r.CannotSignalRank(rank); err != nil {
		return err
	}
	switch k := r.attempt.rank(proto.Proc{Rank: rank}); {
	case !r.CanRestart() || k.host.state != hostUp:
		return errors.New("it is being stopped")
	case k.place != 0:
		return errors.New("it has crashed, and its host is taking the stack; try again if it runs after that")
	case r.hasJoined(k):
		return errors.New(whyJoined + "; restart the whole job")
	}
	return nil
}

func (r *Run) signalAll(sig syscall.Signal) {
	hosts := r.hosts.connected()
	if state := r.attempt.state; state != attemptEarly && state != attemptStarted && sig != syscall.SIGCONT {
		r.warn(words.LostSignal(sig))
	}
	r.send(&proto.Signal{Name: words.Signal(sig)}, hosts...)
	if sig == syscall.SIGUSR1 || sig == syscall.SIGUSR2 || sig == syscall.SIGCONT {
		return // a death by the first two is blamed on nobody, and timeout(1) sends the last after any other
	}
	for _, h := range hosts {
		for _, k := range r.attempt.liveRanks(h) {
			k.signalled, k.signalledAlone = words.Signal(sig), false
		}
	}
}

func (r *Run) signalRank(e SignalRank) {
	if r.CannotSignalRank(e.Rank) == nil {
		k := r.attempt.rank(proto.Proc{Rank: e.Rank})
		k.signalled, k.signalledAlone = words.Signal(e.Signal), true
		r.send(&proto.SignalRank{Rank: k.Rank, Replacements: k.Replacements, Name: k.signalled}, k.host)
	}
}

func (r *Run) restartRank(rank int) {
	if r.CannotRestartRank(rank) == nil {
		k := r.attempt.rank(proto.Proc{Rank: rank})
		k.restarting = true
		r.warn(fmt.Sprintf("restarting rank %d, as asked", rank))
		r.send(&proto.SignalRank{Rank: rank, Replacements: k.Replacements, Name: words.Signal(syscall.SIGTERM), Restart: true}, k.host)
	}
}
