package control

import (
	"cmp"
	"log/slog"
	"slices"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/setting"
	"github.com/golaunch/golaunch/internal/words"
)

// This file lets a fault-tolerant job outlive some of its ranks.
//
// The job goes on after a death if the rank had asked to be told of others'
// deaths: its peers, which use the same library, then expect it. Whether the
// deaths have failed the job is decided at its end.

const (
	// deathWait lets deaths gather into one message, since an error that all
	// ranks share would otherwise cost every host a message for each.
	deathWait = 10 * time.Millisecond

	// maxDeathsShown bounds the warnings. The report has every death.
	maxDeathsShown = 8
)

// missable reports whether k's peers go on without it, and need to be told so.
func (k *Rank) missable() bool { return k.subscribed && k.stage != proto.Finalized }

// outlive reports whether the job goes on after f, which ends some ranks.
func (r *Run) outlive(f *Failure, ranks ...*Rank) bool {
	a := r.attempt
	if !r.FaultTolerant || !r.active() {
		return false
	}
	if i := slices.IndexFunc(ranks, func(k *Rank) bool { return !k.subscribed }); i >= 0 {
		if !r.KeepGoing && len(a.failures) == 0 {
			r.warn("the job cannot go on without " + words.JobRanks(ranks[i].Job, ranks[i].Rank) + ", which was not in a fault-tolerant MPI library yet; " +
				setting.FaultTolerant.String() + " needs Open MPI 5, and starts to work within MPI_Init")
		}
		return false
	}
	if f.Kind == RankFailed && f.Rank.Kind == kindExit && ranks[0].stage == proto.Finalized {
		a.failures = append(a.failures, f) // the program's own verdict, which the others may still finish after
		return true
	}
	if f.Kind == RankFailed && f.Rank.Kind == kindDesertion && !ranks[0].missable() && ranks[0].world.sequence.begun {
		return false // as in missBetweenPrograms
	}
	if len(a.deaths) == 0 {
		a.jobsBeforeDeath, a.endedBeforeDeath = len(a.worlds), a.ended
	}
	if f.Kind == RankFailed && ranks[0].place != 0 && !a.diedInFirstJob { // others may have ended while gdb ran
		a.endedBeforeDeath = min(a.endedBeforeDeath, ranks[0].endedAtCrash)
	}
	if slices.ContainsFunc(ranks, func(k *Rank) bool { return k.Job == 0 }) {
		a.diedInFirstJob, a.endedBeforeDeath = true, a.ended
	}
	a.deaths, a.crashed = append(a.deaths, f), a.crashed || f.Kind != RankFailed || f.Rank.Kind != kindDesertion
	if a.live > len(ranks) && a.deathsShown < maxDeathsShown {
		a.deathsShown++
		r.do(Log{Level: slog.LevelWarn, Text: "the job goes on", Failure: f})
	}
	return true
}

// missBetweenPrograms ends the job for a rank that it has outlived after MPI_Finalize.
// The next program of the others' script cannot begin without it.
func (r *Run) missBetweenPrograms(k *Rank) {
	a, f := r.attempt, cmp.Or(k.Failure, k.loss)
	if f == nil || !r.active() || r.KeepGoing {
		return
	}
	if i := slices.Index(a.deaths, f); i >= 0 {
		a.deaths, a.failures = slices.Delete(a.deaths, i, i+1), append(a.failures, f)
	}
	r.requestStop(syscall.SIGTERM)
}

// judgeEarlyExit is for a missable rank that has exited 0. Open MPI gives up on
// MPI_Finalize if a peer dies within it, so after a death that is no failure.
func (r *Run) judgeEarlyExit(k *Rank) {
	if !r.AllowEarlyExit && !r.attempt.crashed {
		r.deserted(k, "and so has left the job")
	}
}

// tellOfDeath has the survivors told soon that k has ended.
func (r *Run) tellOfDeath(k *Rank) {
	a := r.attempt
	if a.untold = append(a.untold, proto.Range{Job: k.Job, First: k.Rank, Count: 1}); len(a.untold) > 1 {
		return
	}
	r.afterInAttempt(deathWait, func() {
		if r.active() {
			r.send(&proto.Died{Ranks: proto.NewSet(a.untold)}, r.hosts.connected()...)
		}
		a.untold = nil
	})
}

// judgeDeaths makes the deaths failures if nobody has recovered from them.
func (r *Run) judgeDeaths() {
	a := r.attempt
	if len(a.deaths) > 0 && r.interruption == nil && (len(a.failures) == 0 && !a.recovered() || blame(a.failures).consequence()) {
		a.deaths, a.failures = nil, slices.Concat(a.deaths, a.failures)
	}
}

// recovered reports whether a rank has come to a good end: one of the first job,
// or of a job that may have been spawned to replace the dead, and has outlived the first job's dead.
// If only spawned ranks have died, it is any that has outlived one of them.
func (a *attempt) recovered() bool {
	for k := range a.ranks {
		ended := k.Exit != nil && k.Exit.Code == 0 && !k.Exit.Evidence.StopRequested
		counts := k.Job == 0 || k.Job >= a.jobsBeforeDeath && k.endOrder > a.endedBeforeDeath
		if !a.diedInFirstJob {
			counts = k.endOrder > a.endedBeforeDeath
		}
		if ended && counts && (k.stage == proto.Finalized || a.crashed && k.subscribed && k.Failure == nil) {
			return true
		}
	}
	return false
}

// warnOfDead names the ranks that a job has succeeded without.
func (r *Run) warnOfDead() {
	a := r.attempt
	if len(a.deaths) == 0 || len(a.failures) > 0 {
		return
	}
	var dead []*Rank
	for k := range a.ranks {
		if k.Failure != nil || k.subscribed && (k.Exit == nil || k.Exit.Evidence.StopRequested) {
			dead = append(dead, k)
		}
	}
	warning := Log{Level: slog.LevelWarn, Text: "the job has succeeded without " + rankNames(dead)}
	if a.deathsShown < len(a.deaths) {
		warning.Failure = a.deaths[len(a.deaths)-1]
	}
	if len(dead) > 0 {
		r.do(warning)
	}
}
