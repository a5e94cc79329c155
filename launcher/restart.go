package launcher

import (
	"errors"
	"fmt"
	"slices"

	"github.com/golaunch/golaunch/internal/proto"
)

// A restart is the state that lasts from one attempt at a job to the next.
type restart struct {
	causes    []error        // of the attempts so far
	spares    []Host         // not yet used
	uncleared map[*host]bool // yet to clear away the last attempt
	orphans   int            // daemons that are being dismissed
	ran       bool           // an attempt has started its ranks
}

func (s *restart) clearing() bool { return s.uncleared != nil }

// attemptOver is called when no rank is left to wait for.
func (r *run) attemptOver() {
	if r.restart.clearing() {
		return
	}
	cause := blame(r.failures)
	if !r.worthRetrying(cause) {
		r.finish()
		return
	}
	r.restart.causes = append(r.restart.causes, cause)
	r.log.Warn(fmt.Sprintf("restart %d of %d", len(r.restart.causes), r.job.MaxRestarts), "error", cause)
	r.updateStatus(func(s *Status) { s.State, s.Restarts = Starting, len(r.restart.causes) })
	r.restart.ran = r.restart.ran || r.worlds[0].started
	r.stdio.stopInput()
	r.clock.forgetAttempt()
	r.restart.uncleared = make(map[*host]bool)
	for _, h := range r.hosts {
		if h.connected {
			r.restart.uncleared[h] = true
		}
	}
	r.send(&proto.Clear{}, r.hosts...)
	// Not at once, since our caller may be in the midst of the old attempt.
	r.clock.after(0, func() { r.cleared() })
}

// abandonRestart ends the run between two attempts. The last one's failure had
// been forgiven, so the caller's interruption is the cause.
func (r *run) abandonRestart() {
	r.log.Debug("the restart is abandoned")
	r.failures = []error{r.interruption}
	r.finish()
}

// worthRetrying reports whether another attempt is allowed and could end differently.
func (r *run) worthRetrying(cause error) bool {
	if cause == nil || r.finishing || r.interruption != nil || len(r.restart.causes) >= r.job.MaxRestarts {
		return false
	}
	if slices.ContainsFunc(r.failures, isOutputError) || r.worlds[0].spec.Survey {
		return false
	}
	if e, ok := errors.AsType[*RankError](cause); ok {
		return e.Kind != KindStart
	}
	if _, ok := errors.AsType[prepareError](cause); ok {
		return false
	}
	// A host that could not even be reached is worth replacing, not retrying.
	_, isHost := errors.AsType[*HostError](cause)
	return isHost && (r.worlds[0].started || len(r.restart.spares) > 0) || errors.Is(cause, ErrStalled)
}

func isOutputError(err error) bool {
	_, ok := errors.AsType[*OutputError](err)
	return ok
}

// cleared notes hosts that hold nothing of the last attempt, and begins the
// next when all do.
func (r *run) cleared(hosts ...*host) {
	if !r.restart.clearing() {
		return
	}
	for _, h := range hosts {
		delete(r.restart.uncleared, h)
	}
	if len(r.restart.uncleared) > 0 || r.restart.orphans > 0 || r.finishing {
		return
	}
	r.clock.forgetAttempt() // a host may have been lost since it was over
	old, failures := r.worlds, r.failures
	r.replaceLost(old[0])
	for _, h := range r.hosts {
		h.ranks, h.load = nil, 0
	}
	r.restart.uncleared, r.worlds, r.failures, r.stopping = nil, nil, nil, false
	r.hub = r.newHub()
	if err := r.addFirstJob(); err != nil {
		r.worlds, r.failures = old, append(failures, err)
		r.finish()
		return
	}
	r.watchStall()
	r.launch(r.worlds[0])
}

// replaceLost gives each lost host's ranks to a spare. With none left, the
// host is tried again, since it may be only its daemon that died.
func (r *run) replaceLost(w *world) {
	for _, old := range slices.Clone(r.hosts) {
		// One that was never dialed has only been waiting for its parent.
		if old.replaced || !old.gone && (!old.dialed || !w.unready[old]) {
			continue
		}
		_, innocent := errors.AsType[behindError](old.loss)
		next := &host{Host: old.Host, index: len(r.hosts), local: old.local}
		if !innocent && len(r.restart.spares) > 0 && slices.Contains(w.hosts, old) {
			next.Host, r.restart.spares = r.restart.spares[0], r.restart.spares[1:]
			next.Slots, next.MaxSlots = old.Slots, old.MaxSlots
			next.local = next.User == "" && next.Port == 0 && newSelf().is(next.Name)
			r.log.Warn(fmt.Sprintf("%s takes the place of %s", next.Name, old.Name))
		} else if !old.gone {
			continue
		}
		old.replaced, next.listed, old.listed = true, old.listed, false
		r.hosts = append(r.hosts, next)
		r.layout.replace(old, next)
	}
}

func (l *layout) replace(old, next *host) {
	for _, p := range l.pools {
		if i := slices.Index(p.hosts, old); i >= 0 {
			p.hosts[i] = next
		}
	}
	for rank, index := range l.pinned {
		if index == old.index {
			l.pinned[rank] = next.index
		}
	}
}
