package control

import (
	"fmt"
	"slices"
	"time"

	"github.com/golaunch/golaunch/internal/proto"
)

// This file finds the rank behind an abort of which no daemon is told. On any communicator but
// the world, MPICH tells the members itself. They exit with the code and no word, often before that rank.

// abortLag is how much longer than the other members the rank that aborts may run.
const abortLag = time.Second

// blameAborter makes k the cause, and reports true, if the rank that was blamed has only obeyed its abort.
func (r *Run) blameAborter(k *Rank, m *proto.Exited) bool {
	a := r.attempt
	if m.AbortCode == 0 || m.Evidence.Consequence || m.Evidence.Exception == (proto.Exception{}) {
		return false
	}
	cause := blame(a.failures)
	if !cause.isSilentExitOf(k.world) || cause.Rank.Code != m.AbortCode {
		return false
	}
	if !m.Evidence.StopRequested && m.Runtime > cause.Rank.Rank.Exit.Runtime+abortLag {
		return false // it had kept going, and has a failure of its own
	}
	code := cause.Rank.Code // our signal may have ended k before it could exit
	r.failRank(RankFailure{
		Rank: k, Kind: kindExit, Code: code, Evidence: m.Evidence,
		Reason: fmt.Sprintf("exit code %d", code), ExitSummary: fmt.Sprintf("aborted with code %d", code),
	})
	if last := len(a.failures) - 1; a.failures[last] == k.Failure {
		k.Failure.place = cause.place
		a.failures = slices.Insert(a.failures[:last], slices.Index(a.failures, cause), k.Failure)
	}
	return true
}

// isSilentExitOf reports whether a rank of w has exited from within MPI, with no exception.
func (f *Failure) isSilentExitOf(w *world) bool {
	return f != nil && f.Kind == RankFailed && f.Rank.Kind == kindExit && f.Rank.Exception == proto.Exception{} &&
		f.Rank.Rank.world == w && f.Rank.Rank.Exit != nil && f.Rank.Rank.stage >= proto.Initialized
}
