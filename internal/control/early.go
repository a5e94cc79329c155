package control

import "github.com/golaunch/golaunch/internal/proto"

// This file starts a job whose one host has yet to check itself. No other host
// could refuse the job, so Start can travel with Prepare and save a round trip.
// The ranks count as running from then on, since they may be.

// mayStartEarly reports whether nothing but the host's own refusal could keep the
// first job from starting as it is placed.
func (r *Run) mayStartEarly() bool {
	a, h := r.attempt, r.hosts.all[0]
	if len(r.hosts.all) > 1 || h.Local || h.state != hostUp || a.state != attemptChecking || !a.check.pending[h] {
		return false
	}
	return !r.mayRestart() && r.ReplaceRanks == 0 && !r.DryRun && !r.Preview && !r.Plan.DependsOnHead()
}

// answeredEarlyStart takes the answer of a host that has been told to start already.
func (r *Run) answeredEarlyStart(w *world, h *host, m *proto.Prepared) {
	a := r.attempt
	switch {
	case a.ended > 0: // the ranks have been given up
	case m.Err.Code == 0:
		move(&a.state, attemptStarted, attemptTransitions)
		r.hostReady(w, h, m)
		w.names = hostNames(w, map[int]*proto.Prepared{h.index: m})
		r.startInput(w)
		r.watchStall(true)
	default:
		for i := range w.ranks {
			w.ranks[i].State = RankPlanned
		}
		w.live, a.live, *a.uses[h] = 0, 0, use{load: len(w.ranks)}
		move(&a.state, attemptChecking, attemptTransitions)
		clear(a.marks)
		r.fail(&Failure{Kind: HostsFailed, Hosts: []HostFailure{{h.Name, NewUnfitError(m.Err), h, unfit}}})
	}
}

// mayPrecedePrepared reports whether a host may send m before it has answered.
// If it is told to stop by then, it reports the ranks as ended instead.
func mayPrecedePrepared(m proto.Message) bool {
	switch m := m.(type) {
	case *proto.Prepared:
		return true
	case *proto.Exited:
		return m.Evidence.StopRequested
	}
	return false
}
