package control

import (
	"log/slog"
	"slices"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/setting"
	"github.com/golaunch/golaunch/internal/words"
)

// This file lets a fault-tolerant job outlive some of its ranks.
//
// A death is survivable if the rank had asked to be told of others' deaths and
// had not finalized: its peers, which use the same library, then expect it.
// It counts as a failure until a rank has finalized and exited.

// survivable reports whether the job would go on if k died now.
func (k *Rank) survivable() bool { return k.subscribed && k.stage != proto.Finalized }

// outlive reports whether the job goes on after f, which has ended some ranks.
func (r *Run) outlive(f *Failure, ranks ...*Rank) bool {
	if !r.FaultTolerant || !r.active() {
		return false
	}
	i := slices.IndexFunc(ranks, func(k *Rank) bool { return !k.survivable() })
	if i < 0 {
		f.survivable = true
		r.attempt.failures = append(r.attempt.failures, f)
		r.do(Log{Level: slog.LevelWarn, Text: "the job goes on", Failure: f})
	} else if k := ranks[i]; !k.subscribed && !r.KeepGoing && len(r.attempt.fatal()) == 0 {
		r.warn("the job cannot go on without " + words.JobRanks(k.Job, k.Rank) + ", which was not in a fault-tolerant MPI library yet; " +
			setting.FaultTolerant.String() + " needs Open MPI 5, and starts to work within MPI_Init")
	}
	return i < 0
}

// fatal returns the failures that no rank is expected to recover from.
func (a *attempt) fatal() []*Failure {
	return slices.DeleteFunc(slices.Clone(a.failures), func(f *Failure) bool { return f.survivable })
}

// forgive takes the survivable failures so far out of those that count.
func (a *attempt) forgive() {
	a.failures = slices.DeleteFunc(a.failures, func(f *Failure) bool {
		if f.survivable {
			a.survived = append(a.survived, f)
		}
		return f.survivable
	})
}

// tellSurvivors sends the deaths of one step together, such as those of a host.
func (r *Run) tellSurvivors() {
	a := r.attempt
	if len(a.untold) > 0 && a.live > 0 && r.active() {
		r.send(&proto.Died{Ranks: proto.NewSet(a.untold)}, r.hosts.connected()...)
	}
	a.untold = nil
}

// warnOfDead names the ranks that a job has succeeded without.
func (r *Run) warnOfDead() {
	a := r.attempt
	if len(a.survived) == 0 || len(a.failures) > 0 {
		return
	}
	var dead []*Rank
	for k := range a.ranks {
		if k.survivable() {
			dead = append(dead, k)
		}
	}
	if len(dead) > 0 {
		r.warn("the job has succeeded without " + rankNames(dead))
	}
}
