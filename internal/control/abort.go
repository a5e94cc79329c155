package control

import (
	"fmt"
	"slices"

	"github.com/golaunch/golaunch/internal/exception"
	"github.com/golaunch/golaunch/internal/proto"
)

// This file finds the rank behind an abort of which no daemon is told. On any communicator but
// the world, MPICH tells the members itself. They exit with the code and no word, often before that rank.

// blameAborter makes k the cause, and reports true, if the rank that was blamed has only obeyed its abort.
func (r *Run) blameAborter(k *Rank, m *proto.Exited) bool {
	a := r.attempt
	if k.aborted || m.Evidence.Consequence || m.Evidence.Exception == (proto.Exception{}) {
		return false
	}
	cause := blame(a.failures)
	if !cause.isSilentExitOf(k.world) || cause.Rank.Code != exception.AbortCode(m.Evidence.Stderr) {
		return false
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
		f.Rank.Rank.world == w && f.Rank.Rank.stage >= proto.Initialized
}
