package control

import (
	"io/fs"
	"os/exec"
	"strings"

	"github.com/golaunch/golaunch/internal/exception"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/tail"
)

// A Kind tells what has failed.
type Kind int

// The kinds of failure.
const (
	RankFailed Kind = iota + 1
	HostsFailed
	HeadFailed // as when a request cannot be met
	WriterFailed
	TimedOut
	Stalled
	Interrupted
	Requested // no failure, but the cause of a restart
)

// A Failure is something that has gone wrong. Package launcher makes it an error.
type Failure struct {
	Kind Kind

	Rank   *RankFailure  // for RankFailed
	Hosts  []HostFailure // for HostsFailed
	Hang   *Hang         // for TimedOut and Stalled, if ranks were running
	Silent []string      // for TimedOut in a launch: the hosts that had yet to answer
	Err    error         // for HeadFailed, WriterFailed, Interrupted and Requested

	// Spawner, if set, names the rank whose spawn failed in this way, and
	// whose MPI library cannot be told.
	Spawner string

	place int // of the first crash that does not come before it; 0 if none has followed
}

// A RankFailure is the first failure of a rank.
type RankFailure struct {
	Rank *Rank
	Kind string // as in launcher.FailureKind
	Code int    // the exit status that stands for it; never 0
	proto.Evidence

	Reason      string // what went wrong, for when there is no exception to say so
	ExitSummary string // what the process did
}

// The kinds of a rank's failure.
const (
	kindExit      = "exit"
	kindSignal    = "signal"
	kindOOM       = "oom"
	kindAbort     = "abort"
	kindDesertion = "desertion"
	kindProtocol  = "protocol"
	kindStart     = "start"
)

// A HostFailure is what is wrong with one host.
type HostFailure struct {
	Name string
	Err  error

	host *host
	how  hostFault
}

type hostFault int

const (
	lost        hostFault = iota // it was up
	lostBehind                   // with the relay through which it was reached
	unreachable                  // the login failed, or its daemon did not start
	unfit                        // it lacks something that the job needs
	unanswered                   // the launch was given up first
)

// A Hang is what ranks were doing when their time ran out.
type Hang struct {
	Ranks []RankActivity // nil if they ended while they were being inspected
}

// An UnfitError is a daemon's reason for refusing a job.
type UnfitError proto.PrepareError

// NewUnfitError returns the error that a daemon has sent. Its code becomes an
// exit status, so it must be one of the three that a daemon can give.
func NewUnfitError(e proto.PrepareError) UnfitError {
	if e.Code != proto.CodeNotFound && e.Code != proto.CodeNotExecutable {
		e.Code = proto.CodeLauncher
	}
	return UnfitError(e)
}

func (e UnfitError) Error() string { return e.Text }

// Is matches the errors of package exec.
func (e UnfitError) Is(target error) bool {
	return e.Code == proto.CodeNotFound && target == exec.ErrNotFound ||
		e.Code == proto.CodeNotExecutable && target == fs.ErrPermission
}

// consequence reports whether f is only a rank's loss of a connection.
func (f *Failure) consequence() bool { return f != nil && f.Kind == RankFailed && f.Rank.Consequence }

// isExitAfterFinalize reports whether f is a rank's exit with a code, after MPI_Finalize.
func (f *Failure) isExitAfterFinalize() bool {
	return f.Kind == RankFailed && f.Rank.Kind == kindExit && f.Rank.Rank.Exit != nil && f.Rank.Rank.stage == proto.Finalized
}

// firstToExplain returns the first of the failures, unless ranks have agreed on an error,
// and left MPI together with one code. Often only one of them says why.
func firstToExplain(failures []*Failure) *Failure {
	first := failures[0]
	if !first.isExitAfterFinalize() || first.Rank.Exception != (proto.Exception{}) {
		return first
	}
	for _, f := range failures[1:] {
		agrees := f.isExitAfterFinalize() && !f.consequence() && f.Rank.Rank.Job == first.Rank.Rank.Job && f.Rank.Code == first.Rank.Code &&
			f.Rank.Rank.Exit.Runtime <= first.Rank.Rank.Exit.Runtime+culpritWait
		if agrees && f.Rank.saysMoreThan(first.Rank) && !first.Rank.saysMoreThan(f.Rank) {
			return f
		}
	}
	return first
}

// saysMoreThan reports whether the rank's last lines have one that the other's stderr lacks, but for numbers.
func (f *RankFailure) saysMoreThan(other *RankFailure) bool {
	if f.Stderr == other.Stderr {
		return false
	}
	theirs := exception.Key(other.Stderr)
	const few = 5 // the start of a tail says nothing, since the other may have been cut there
	for _, line := range tail.Lines(f.Stderr, few) {
		if !strings.Contains(theirs, exception.Key(line)) {
			return true
		}
	}
	return false
}

// blame returns the cause among failures, which are in the order in which the
// head heard of them: the clocks of hosts cannot be trusted.
//
// The first failure is the cause, unless it is a consequence and a later one,
// of a rank or a host, is not. What the teardown provokes never is, so the
// search ends where the caller ended the run. If there are only consequences, a lost
// peer yields to a lost connection that may have been to something else.
func blame(failures []*Failure) *Failure {
	if len(failures) == 0 {
		return nil
	}
	cause := failures[0]
	for i, f := range failures {
		if f.Kind != RankFailed && f.Kind != HostsFailed {
			break
		}
		if !f.consequence() {
			return firstToExplain(failures[i:])
		}
		if exception.IsOfPeer(cause.Rank.Exception) && f.Rank.Exception != (proto.Exception{}) && !exception.IsOfPeer(f.Rank.Exception) {
			cause = f
		}
	}
	return cause
}
