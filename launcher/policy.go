package launcher

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/proto"
)

// This file decides what counts as a failure. The first cause wins: whatever
// the teardown provokes never replaces it.

const (
	// desertionWait is how long other ranks may stay in MPI after one has left.
	desertionWait = 3 * time.Second

	// stragglerWait is how long the first bad host waits for others to be
	// listed with it. A dead neighbour takes ARP three seconds to give up on.
	stragglerWait = 4 * time.Second
)

// fail ends the run, for this cause unless there is an earlier one.
func (r *run) fail(cause error) {
	if r.cause == nil {
		r.cause = cause
	}
	r.stop(syscall.SIGTERM)
}

// A rankFailure stands for a RankError until the rank has ended, and all is known.
type rankFailure struct {
	*RankError
	rank *rank
}

func (r *run) failRank(k *rank, kind Kind, code int, format string, args ...any) {
	if k.world.cancelled {
		return
	}
	if code &= 0xff; code == 0 {
		code = 1
	}
	r.fail(rankFailure{&RankError{Kind: kind, ExitCode: code, reason: fmt.Sprintf(format, args...)}, k})
}

// verdict returns the error of a run that is over.
func (r *run) verdict() error {
	f, ok := errors.AsType[rankFailure](r.cause)
	if !ok {
		return r.cause
	}
	e, k := f.RankError, f.rank
	e.Job, e.Rank, e.Host, e.Program, e.Pid = k.Job, k.Rank, k.host.Name, k.app.Args[0], k.pid
	if k.exit != nil {
		e.Runtime = k.exit.Runtime
		if e.Kind == KindSignal {
			e.Signal = k.exit.Signal
		}
	}
	return e
}

func (r *run) faulted(k *rank, m *proto.Fault) {
	switch m.Kind {
	case proto.FaultStart:
		if k.world.spawn != nil {
			r.failSpawn(k.world, fmt.Errorf("rank %d on %s could not be started: %s", k.Rank, k.host.Name, m.Text))
		}
		r.failRank(k, KindStart, m.Code, "it could not be started: %s", m.Text)
	case proto.FaultAbort:
		r.failRank(k, KindAbort, m.Code, "it called MPI_Abort with code %d", m.Code)
	case proto.FaultProtocol:
		r.failRank(k, KindProtocol, m.Code, "%s", m.Text)
	}
}

func (r *run) judgeExit(k *rank) {
	switch w := k.world; {
	case k.exit.Signal != "":
		r.failRank(k, KindSignal, k.exit.Code, "it died of %s", k.exit.Signal)
	case k.exit.Code != 0:
		r.failRank(k, KindExit, k.exit.Code, "exit code %d", k.exit.Code)
	case k.stage < proto.Initialized && w.spawn != nil:
		r.failSpawn(w, fmt.Errorf("rank %d on %s exited with code 0 without calling MPI_Init", k.Rank, k.host.Name))
	case k.stage != proto.Finalized && w.suspect == nil && !r.job.AllowEarlyExit:
		w.suspect = k
		r.watchSuspect(w)
	}
}

// watchSuspect fails a job whose ranks go on using MPI without one that has
// left. They would wait for it inside the library, where we cannot see.
func (r *run) watchSuspect(w *world) {
	if w.suspect == nil || w.watching {
		return
	}
	w.watching = true
	r.clock.after(desertionWait, func() {
		if w.watching = false; w.active > 0 {
			r.failRank(w.suspect, KindDesertion, 1,
				"it exited with code 0 without calling %s, and %v later other ranks were still in MPI; if that is intended, use --allow-early-exit",
				skipped(w.suspect), desertionWait)
		}
	})
}

func skipped(k *rank) string {
	if k.stage == proto.Initialized {
		return "MPI_Finalize"
	}
	return "MPI_Init"
}

// missed is called when a barrier needs a rank that has ended. The waiting
// ranks are about to be stopped, and an error reply would only make them crash.
func (r *run) missed(p proto.Proc) (tell bool) {
	if k := r.rank(p); k.stage == proto.Finalized {
		r.failRank(k, KindDesertion, 1, "it exited with code 0 while other ranks wait for it in a barrier")
	} else {
		r.failRank(k, KindDesertion, 1, "it exited with code 0 without calling %s, while other ranks wait for it in a barrier", skipped(k))
	}
	return false
}

// giveUp ends a run whose hosts are not all ready.
func (r *run) giveUp(w *world) {
	if r.stopping || w.cancelled {
		return
	}
	order := make(map[string]int)
	for i, h := range w.hosts {
		order[h.Name] = i
	}
	errs := slices.SortedStableFunc(slices.Values(w.refused), func(a, b *HostError) int { return order[a.Host] - order[b.Host] })
	for _, h := range w.hosts {
		if w.unready[h] {
			errs = append(errs, &HostError{h.Name, errors.New("it had not answered yet when the launch was given up; it may be down, or only slow")})
		}
	}
	var err error = hostErrors(errs)
	if len(errs) == 1 {
		err = errs[0]
	}
	if w.spawn != nil {
		r.failSpawn(w, err)
	} else {
		r.fail(err)
	}
}

func (r *run) troubled(h *host, text string) { r.fail(&HostError{h.Name, errors.New(text)}) }

// lost deals with a host whose daemon could not be started, or is gone too soon.
func (r *run) lost(h *host, err error) {
	for _, w := range r.worlds {
		if !w.started && slices.Contains(w.hosts, h) && !slices.ContainsFunc(w.refused, func(e *HostError) bool { return e.Host == h.Name }) {
			r.refuse(w, h, err)
		}
	}
	if len(h.ranks) == 0 {
		return
	}
	if running := slices.DeleteFunc(slices.Clone(h.ranks), func(k *rank) bool { return k.ended }); len(running) > 0 {
		err = fmt.Errorf("lost with %s: %w", rankNames(running), err)
	} else {
		err = fmt.Errorf("lost before all its output was delivered: %w", err)
	}
	r.fail(&HostError{h.Name, err})
	for _, k := range h.ranks {
		if !k.ended {
			r.ended(k)
		}
	}
}
