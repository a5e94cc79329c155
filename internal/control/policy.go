package control

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/exception"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/setting"
	"github.com/golaunch/golaunch/internal/words"
)

// This file decides what counts as a rank's failure, and whether a failure
// stops the other ranks.

const (
	// culpritWait is how long a rank that has lost a peer waits for that peer
	// to fail too. A process that raises an exception often closes its sockets
	// long before it exits, and so dies after its victims. A rank that fails after
	// MPI_Finalize waits as long for the others, one of which may be saying why.
	culpritWait = 2 * time.Second

	// desertionWait is how long other ranks may stay in MPI after one has left.
	desertionWait = 3 * time.Second

	// globalExitWait is the grace period after shmem_global_exit(0), as under oshrun.
	globalExitWait = time.Second
)

// fail records a failure that ends the attempt in any case.
func (r *Run) fail(f *Failure) {
	r.attempt.failures = append(r.attempt.failures, f)
	r.requestStop(syscall.SIGTERM)
}

// failHead is like fail, for a failure that can come when the ranks have succeeded.
func (r *Run) failHead(f *Failure) {
	if r.state == Finishing && len(r.attempt.failures) == 0 {
		r.explainNoRestart(r.obstacle(f))
	}
	r.fail(f)
}

// failPart records a failure that other ranks could outlive.
func (r *Run) failPart(f *Failure) {
	a := r.attempt
	a.failures = append(a.failures, f)
	switch {
	case r.KeepGoing:
	case !f.consequence() && !f.isExitAfterFinalize():
		r.requestStop(syscall.SIGTERM)
	case !a.awaitsCulprit:
		a.awaitsCulprit = true
		r.afterInAttempt(culpritWait, func() { r.requestStop(syscall.SIGTERM) })
	}
}

// failRank records a rank's failure, if it is its first.
func (r *Run) failRank(f RankFailure) {
	k, w := f.Rank, f.Rank.world
	if k.Failure != nil || w.state == worldCancelled || w.state == worldDiscarded {
		return
	}
	f.Code &= 0xff
	if f.Code == 0 {
		f.Code = 1
	}
	if w.earlyExit != nil && exception.IsUnreachablePeer(f.Exception) {
		f.Consequence = true
	}
	k.Failure = &Failure{Kind: RankFailed, Rank: &f}
	r.explainNoReplacement(k)
	if k.Exit != nil && r.outlive(k.Failure, k) {
		r.childFailed(w, k.Failure)
		return
	}
	r.failPart(k.Failure)
	if f.Consequence {
		w.peerLost = true
		r.blameEarlyExit(w)
	}
	if r.KeepGoing {
		r.childFailed(w, k.Failure)
	}
}

func (r *Run) judgeFault(k *Rank, m *proto.RankFault) {
	f := RankFailure{Rank: k, Code: m.Code, Evidence: m.Evidence}
	switch {
	case m.Kind == proto.FaultStart && k.world.state == worldJoining:
		r.childFailed(k.world, &Failure{Kind: HeadFailed, Err: fmt.Errorf("rank %d on %s could not be started: %s", k.Rank, k.host.Name, m.Text)})
	case m.Evidence.StopRequested:
	case m.Kind == proto.FaultStart:
		f.Kind, f.Reason = kindStart, "it could not be started: "+m.Text
		r.failRank(f)
	case m.Kind == proto.FaultProtocol:
		f.Kind, f.Reason = kindProtocol, m.Text
		r.failRank(f)
	case m.Kind == proto.FaultStop:
		r.requestStop(syscall.SIGTERM)
	case m.Kind == proto.FaultGlobalExit:
		r.globalExit()
	case m.Kind == proto.FaultAbort:
		f.Kind, f.ExitSummary = kindAbort, fmt.Sprintf("called MPI_Abort with code %d", m.Code)
		f.Reason = "it " + f.ExitSummary
		// Libraries fill the message with what we have just said, or with nothing.
		if text := strings.TrimSpace(m.Text); text != "" && text != "N/A" && !strings.Contains(text, "MPI_Abort") {
			f.Reason += ": " + text
		}
		r.failRank(f)
		switch { // even if others may go on, this rank has asked for the end of its job
		case !r.KeepGoing:
		case k.Job == 0:
			r.requestStop(syscall.SIGTERM)
		default:
			r.requestCancel(k.world, k.Failure)
		}
	}
}

// globalExit stops the ranks of OpenSHMEM, which catch SIGTERM and spin on.
func (r *Run) globalExit() {
	if a := r.attempt; r.active() && len(a.failures) == 0 {
		r.afterInAttempt(globalExitWait, func() { r.requestStop(syscall.SIGKILL) })
	}
	r.requestStop(syscall.SIGTERM)
}

func (r *Run) judgeExit(k *Rank, m *proto.Exited) {
	w := k.world
	// The program may have handled that crash, so by itself it fails no rank.
	if c := m.Evidence.Crash; m.Code == 0 && c.Process != "" {
		place, _, _ := strings.Cut(cmp.Or(c.Stack, "a place that is not known"), "\n")
		if a := r.attempt; !slices.Contains(a.hiddenCrashes, place) && len(a.hiddenCrashes) < maxDeathsShown {
			a.hiddenCrashes = append(a.hiddenCrashes, place)
			r.warn(fmt.Sprintf("%s on %s exited with 0, but had run %s in %s; other ranks that crash there are not named",
				words.JobRanks(k.Job, k.Rank), k.host.Name, words.Printable(c.Process), words.Printable(place)))
		}
	}
	switch {
	case k.Failure != nil:
	case r.blameAborter(k, m):
	// If the cause is still open, a rank that we are stopping must not take the
	// blame: a handler of our signal may have raised its exception.
	case m.Evidence.StopRequested && (!diedAnyway(m) || blame(r.attempt.failures).consequence()):
	case m.Code != 0:
		f := RankFailure{Rank: k, Code: m.Code, Evidence: m.Evidence}
		f.Kind, f.Reason, f.ExitSummary = k.describeExit(m)
		f.Consequence = f.Consequence && !m.OOM || m.Signal == "SIGPIPE"
		r.failRank(f)
	case k.stage < proto.Initialized && w.job != 0:
		if w.state == worldJoining {
			r.childFailed(w, &Failure{Kind: HeadFailed, Err: fmt.Errorf("its child %s, rank %d on %s, exited with code 0 without calling MPI_Init", k.Program(), k.Rank, k.host.Name)})
		}
	case k.missable():
		r.judgeEarlyExit(k)
	case k.stage != proto.Finalized && w.earlyExit == nil && !r.AllowEarlyExit:
		w.earlyExit = k
		r.blameEarlyExit(w)
		r.watchEarlyExit(w)
	}
}

// diedAnyway reports whether a rank that we had begun to stop had a failure of
// its own under way: it has an exception, and no signal of ours killed it or its workers.
func diedAnyway(m *proto.Exited) bool {
	return m.Code != 0 && !m.KilledByUs && m.Evidence.Exception != proto.Exception{} && !exception.IsOfStop(m.Evidence.Exception)
}

func (k *Rank) describeExit(m *proto.Exited) (kind, reason, summary string) {
	kind, reason, summary = kindExit, fmt.Sprintf("exit code %d", m.Code), fmt.Sprintf("exited with code %d", m.Code)
	if m.Signal != "" {
		kind, reason, summary = kindSignal, words.Meaning(m.Signal), "died of "+m.Signal
	}
	switch {
	case m.Signal == "" || m.Signal != k.signalled:
	case k.signalledAlone:
		reason = m.Signal + ", which Job.SignalRank had sent"
	case setting.UsesFlags():
		reason = m.Signal + ", which was sent to golaunch and passed on; to go on after it, handle it in the program, and trap it in any script around that"
	default:
		reason = m.Signal + ", which Job.Signal had sent"
	}
	if m.Core {
		summary += " and dumped core"
	}
	if m.OOM {
		kind, reason = kindOOM, "the out-of-memory killer ended it; ask for more memory, or run fewer ranks on the host"
	}
	return kind, reason, summary
}

// blameEarlyExit blames a rank that left MPI without finalizing for the
// connections that others have lost, in whichever order we heard of the two.
func (r *Run) blameEarlyExit(w *world) {
	if w.peerLost && w.earlyExit != nil && w.earlyExit.stage == proto.Initialized {
		r.deserted(w.earlyExit, "while other ranks still needed it")
	}
}

// watchEarlyExit fails a job whose ranks go on using MPI without one that has
// left. They would wait for it inside the library, where we cannot see.
func (r *Run) watchEarlyExit(w *world) {
	if w.earlyExit == nil || w.watching {
		return
	}
	w.watching = true
	r.afterInAttempt(desertionWait, func() {
		w.watching = false
		if slices.ContainsFunc(r.attempt.open, func(open *world) bool { return open.inMPI > 0 }) { // a parent or child may wait too
			r.deserted(w.earlyExit, fmt.Sprintf("and %v later other ranks were still in MPI; if that is intended, use %v; if a script or profiler may have hidden a crash, %v shows it",
				desertionWait, setting.AllowEarlyExit, setting.Stacks))
		}
	})
}

// missed is called when a barrier needs a rank that has ended. If the waiting
// ranks are about to be stopped, an error reply would only make them crash.
func (r *Run) missed(p proto.Proc) (tell bool) {
	k := r.attempt.rank(p)
	if k.world.state == worldJoining && k.world.failing() {
		return false
	}
	if k.subscribed && !k.missable() && k.world.sequence.begun {
		r.missBetweenPrograms(k)
	}
	if k.Exit != nil && !k.Exit.Evidence.StopRequested {
		r.deserted(k, "while other ranks wait for it in a barrier")
	}
	return r.KeepGoing || k.world.state == worldCancelled || k.world.state == worldDiscarded
}

func (r *Run) deserted(k *Rank, how string) {
	if !r.active() {
		return
	}
	reason := "it exited with code 0"
	if k.stage < proto.Initialized {
		reason += " without calling MPI_Init"
	} else if k.stage == proto.Initialized {
		reason += " without calling MPI_Finalize"
	}
	f := RankFailure{Rank: k, Kind: kindDesertion, Code: 1, ExitSummary: "exited with code 0"}
	if k.Exit != nil {
		f.Stderr, f.Crash = k.Exit.Evidence.Stderr, k.Exit.Evidence.Crash
	}
	if f.Crash.Process != "" {
		how = "after one of its processes had crashed; if it is a script, have it pass on that status, as with bash -e -o pipefail"
	}
	f.Reason = reason + ", " + how
	r.failRank(f)
}
