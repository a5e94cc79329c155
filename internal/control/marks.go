package control

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/golaunch/golaunch/internal/proto"
)

// This file tells by the marks that follow an attempt's output whether all of it has arrived.

// owedMarks are the OutputDone that are still to come for a share.
type owedMarks struct {
	count  int
	daemon int // of the host, that is to send them
}

const marksPerOutput = 2 // in stdout and in stderr

// oweMarks is called as ranks of a share are told to start.
func (a *attempt) oweMarks(s share) {
	if a.marks[s].count == 0 {
		a.use(s.host).unflushed++
	}
	a.marks[s] = owedMarks{marksPerOutput, s.host.daemons}
}

// countMark reports whether a mark was the last that was owed.
func countMark[K comparable](marks map[K]owedMarks, key K) (last bool) {
	owed := marks[key]
	owed.count--
	if owed.count > 0 {
		marks[key] = owed
	} else {
		delete(marks, key)
	}
	return owed.count == 0
}

// outputDone counts a mark that has come behind the output of a job, or of a rank.
func (r *Run) outputDone(h *host, m *proto.OutputDone) {
	a, s := r.attempt, share{h, m.Job}
	k := a.rank(proto.Proc{Rank: m.Rank})
	switch present := m.Restart == a.restart; {
	case m.Alone:
		if present && k != nil && k.host == h && k.Replacements == m.Replacements {
			k.marksSeen++
		}
	case !present:
		countMark(r.earlier.owed, earlierShare{m.Restart, s})
	case countMark(a.marks, s):
		a.uses[h].unflushed--
	}
}

var errCutShort = errors.New("lost before all its output was delivered: it stopped answering as the job ended; check the host and its network")

// judgeOutput fails the hosts that were lost after their ranks had ended, if
// some of their output has not arrived. By now all that could has.
func (r *Run) judgeOutput() {
	a := r.attempt
	if a.state == attemptReplaced {
		return
	}
	succeeded := len(a.failures) == 0
	if r.interruption == nil {
		r.warnOfEarlierOutput()
	}
	for _, h := range r.hosts.all {
		switch u := a.uses[h]; {
		case u == nil || u.unflushed == 0 || u.lostRanks || slices.Contains(a.failures, u.cutShort):
		case u.cutShort != nil:
			a.failures = append(a.failures, u.cutShort)
		case succeeded:
			a.failures = append(a.failures, &Failure{Kind: HostsFailed, Hosts: []HostFailure{{h.Name, errCutShort, h, lost}}})
		}
	}
	for _, loss := range a.outlived {
		if f := loss.judge(); f != nil {
			a.failures = append(a.failures, f)
		}
	}
	if succeeded && len(a.failures) > 0 {
		r.explainNoRestart("the ranks had ended, and only output was lost")
	}
}

// forgetJudgedLoss lets the output of a host that is in use again be judged anew.
func (a *attempt) forgetJudgedLoss(h *host) {
	u := a.uses[h]
	if u.lostRanks {
		maps.DeleteFunc(a.marks, func(s share, _ owedMarks) bool { return s.host == h })
		u.unflushed, u.lostRanks, u.cutShort = 0, false, nil
	}
}

// An outlivedLoss is that of a host whose running ranks were replaced. It still
// fails the job if the output of those that had succeeded there never arrives.
type outlivedLoss struct {
	cause     HostFailure
	succeeded []*Rank
}

func (a *attempt) noteOutlived(m *hostMove) {
	w, loss := a.worlds[0], outlivedLoss{cause: m.cause.Hosts[0]}
	for _, n := range w.spec.Layout.RanksOn(m.from.index) {
		k := &w.ranks[n]
		noted := func(earlier outlivedLoss) bool { return slices.Contains(earlier.succeeded, k) }
		if k.State == RankExited && k.Exit.Code == 0 && k.lacksOutput() && !slices.ContainsFunc(a.outlived, noted) {
			loss.succeeded = append(loss.succeeded, k)
		}
	}
	if len(loss.succeeded) > 0 {
		a.outlived = append(a.outlived, loss)
	}
}

func (k *Rank) lacksOutput() bool { return k.marksSeen < marksPerOutput }

// judge returns nil if all that output has arrived.
func (l outlivedLoss) judge() *Failure {
	ranks := filter(l.succeeded, (*Rank).lacksOutput)
	if len(ranks) == 0 {
		return nil
	}
	return mayLackOutput(l.cause, rankNames(ranks)+", which had succeeded,")
}

func mayLackOutput(loss HostFailure, whose string) *Failure {
	loss.Err = fmt.Errorf("output of %s may be missing: %w", whose, loss.Err)
	return &Failure{Kind: HostsFailed, Hosts: []HostFailure{loss}}
}

// owedSpawns returns the spawned jobs whose output from h has not all arrived.
func (a *attempt) owedSpawns(h *host) (jobs []int) {
	for job := 1; job < len(a.worlds); job++ {
		if a.marks[share{h, job}].count > 0 {
			jobs = append(jobs, job)
		}
	}
	return jobs
}
