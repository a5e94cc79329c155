package control

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/golaunch/golaunch/internal/proto"
)

// This file checks each message against what its host was asked to do, and
// passes it on. The pool has checked that it comes from that host.

func (r *Run) receive(h *host, m proto.Message) {
	if done, ok := m.(*proto.OutputDone); ok { // it comes with the output, so even after a loss
		r.outputDone(h, done)
		return
	}
	if !h.connected() {
		return
	}
	if err := r.dispatch(h, m); err != nil {
		r.drop(h, proto.Invalid(m, err))
	}
}

func (r *Run) dispatch(h *host, m proto.Message) error {
	switch m := m.(type) {
	case *proto.Cleared:
		if h.clearing == 0 {
			return errUnasked
		}
		r.cleared(h, m)
	case *proto.Suspended:
		r.confirmSuspension(h)
	case *proto.Signalled:
		r.beginHostsGrace(h)
	case *proto.Inspected:
		r.inspected(h, m)
	case *proto.Traced:
		r.traced(h, m)
	case *proto.Notice:
		r.do(ShowNotice{m})
	default:
		if h.clearing == 0 && r.attempt.state != attemptReplaced {
			return r.dispatchForAttempt(h, m)
		}
	}
	return nil
}

var errUnasked = errors.New("it was not asked for")

func (r *Run) dispatchForAttempt(h *host, m proto.Message) error {
	if a := r.attempt; a.state == attemptEarly && a.live > 0 && !mayPrecedePrepared(m) { // an answer is ignored once the ranks are given up
		return errors.New("the host has not said that it is ready")
	}
	switch m := m.(type) {
	case *proto.Surveyed:
		return r.receiveSurveyed(h, m)
	case *proto.Prepared:
		return r.receivePrepared(h, m)
	case *proto.Progress:
		return r.withRank(h, m.Proc, func(k *Rank) error { return r.receiveProgress(k, m) })
	case *proto.RankFault:
		return r.withRank(h, m.Proc, func(k *Rank) error {
			if m.Kind < proto.FaultStart || m.Kind > proto.FaultGlobalExit {
				return fmt.Errorf("there is no fault of kind %d", m.Kind)
			}
			r.judgeFault(k, m)
			return nil
		})
	case *proto.Subscribed:
		return r.withRank(h, m.Proc, func(k *Rank) error {
			k.subscribed = r.FaultTolerant
			return nil
		})
	case *proto.Crashed:
		return r.withRank(h, m.Proc, func(k *Rank) error {
			if m.Survived {
				k.place = 0
				r.advanceCancel(k.world)
				return nil
			}
			r.debug("rank crashed; waiting for its stack", "rank", k.Rank, "host", k.host.Name)
			r.attempt.keepPlace(k)
			return nil
		})
	case *proto.Joined:
		return r.withRank(h, m.Proc, func(k *Rank) error {
			k.exchanged = true
			return nil
		})
	case *proto.Exited:
		return r.withRank(h, m.Proc, func(k *Rank) error {
			if m.Replaced && !r.allowsReplacement(k, m) {
				return fmt.Errorf("rank %d may not be replaced", k.Rank)
			}
			r.rankExited(k, m)
			return nil
		})
	case *proto.Spawn:
		return r.withRank(h, m.Parent, func(k *Rank) error {
			if len(m.Hosts) != len(m.Apps) {
				return fmt.Errorf("it has %d programs and %d host lists", len(m.Apps), len(m.Hosts))
			}
			r.spawn(k, m)
			return nil
		})
	case *proto.StdinClosed:
		r.inputClosed(h)
		return nil
	case *proto.Fence:
		if err := r.checkFence(m); err != nil {
			return err
		}
	}
	if !r.attempt.hub.Deliver(h.index, m) {
		return errUnasked
	}
	return nil
}

// withRank calls f with a rank that is running on h.
func (r *Run) withRank(h *host, p proto.Proc, f func(*Rank) error) error {
	switch k := r.attempt.rank(p); {
	case k == nil || k.host != h:
		return fmt.Errorf("the host has no rank %d of job %d", p.Rank, p.Job)
	case k.State == RankAbandoned:
		return nil // it has come unstuck
	case k.State != RankRunning:
		return fmt.Errorf("rank %d of job %d is not running", p.Rank, p.Job)
	default:
		return f(k)
	}
}

func (r *Run) receiveSurveyed(h *host, m *proto.Surveyed) error {
	a := r.attempt
	if _, refused := a.check.refused[h]; refused {
		return nil
	}
	switch {
	case a.state != attemptSurveying || !a.check.pending[h]:
		return errUnasked
	case slices.ContainsFunc(m.Units, func(n int) bool { return n < 0 || n > math.MaxInt32 }):
		return fmt.Errorf("no host has %d units", m.Units)
	case m.Err.Code != 0:
		r.refuse(a.check, HostFailure{h.Name, NewUnfitError(m.Err), h, unfit})
	default:
		a.units[h.index] = m.Units
		a.status.HostsReady++
		delete(a.check.pending, h)
	}
	return nil
}

func (r *Run) receivePrepared(h *host, m *proto.Prepared) error {
	a := r.attempt
	if m.Job < 0 || m.Job >= len(a.worlds) {
		return fmt.Errorf("there is no job %d", m.Job)
	}
	w := a.worlds[m.Job]
	if w == nil {
		return nil // that spawn has been given up
	}
	if move := a.asked[h]; move != nil && m.Job == 0 {
		return r.answeredMove(move, h, m)
	}
	if a.state != attemptEarly {
		if w.check == nil {
			return errUnasked
		}
		if _, refused := w.check.refused[h]; refused {
			return nil
		}
		if !w.check.pending[h] {
			return errUnasked
		}
	}
	for _, b := range m.Bindings {
		if k := a.rank(proto.Proc{Job: m.Job, Rank: b.Rank}); k == nil || k.host != h {
			return fmt.Errorf("the host has no rank %d", b.Rank)
		}
	}
	if a.state == attemptEarly {
		r.answeredEarlyStart(w, h, m)
	} else {
		r.prepared(w, h, m)
	}
	return nil
}

func (r *Run) receiveProgress(k *Rank, m *proto.Progress) error {
	switch {
	case m.Stage == proto.Started && m.Pid > 0 && k.Pid == 0:
		r.rankStarted(k, m.Pid)
	case m.Stage == proto.Initialized || m.Stage == proto.Finalized:
		r.rankReached(k, m.Stage)
	default:
		return fmt.Errorf("rank %d cannot reach stage %d with pid %d", k.Rank, m.Stage, m.Pid)
	}
	return nil
}

func (r *Run) checkFence(m *proto.Fence) error {
	a := r.attempt
	for _, index := range m.Hosts {
		if index < 0 || index >= len(r.hosts.all) {
			return fmt.Errorf("there is no host %d", index)
		}
	}
	for _, part := range m.Members {
		w := a.world(part.Job)
		switch {
		case part.Job < 0 || part.Job >= len(a.worlds):
			return fmt.Errorf("there is no job %d", part.Job)
		case part.First < 0 || part.Count < 1 || w != nil && part.Count > len(w.ranks)-part.First:
			return fmt.Errorf("job %d has no %d ranks from %d", part.Job, part.Count, part.First)
		}
	}
	if m.Entered < 1 || m.Entered > m.Members.Size() {
		return fmt.Errorf("%d ranks cannot have entered it", m.Entered)
	}
	return nil
}
