package launcher

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/words"
)

// This file decides what counts as a failure, and what to do about one.
// Which failure is the cause is for blame to say.

const (
	// culpritWait is how long a rank that has lost a peer waits for that peer
	// to fail too. A process that raises an exception often closes its sockets
	// long before it exits, and so dies after its victims.
	culpritWait = 2 * time.Second

	// desertionWait is how long other ranks may stay in MPI after one has left.
	desertionWait = 3 * time.Second

	// stragglerWait is how long the first bad host waits for others to be
	// listed with it. A dead neighbour takes ARP three seconds to give up on.
	stragglerWait = 4 * time.Second
)

// blame returns the cause among failures, which are in the order in which the
// head heard of them: the clocks of hosts cannot be trusted.
//
// The first failure is the cause, unless it is a consequence and a later one,
// of a rank or a host, is not. What the teardown provokes never is, so the
// search ends where the caller ended the run.
func blame(failures []error) error {
	if len(failures) == 0 {
		return nil
	}
	if first, ok := errors.AsType[*RankError](failures[0]); !ok || !first.Consequence {
		return failures[0]
	}
	for _, err := range failures {
		if e, ok := errors.AsType[*RankError](err); ok {
			if !e.Consequence {
				return err
			}
		} else if _, ok := errors.AsType[*HostError](err); ok {
			return err
		} else {
			break
		}
	}
	return failures[0]
}

// fail records a failure that ends the run in any case.
func (r *run) fail(err error) {
	r.failures = append(r.failures, err)
	r.stop(syscall.SIGTERM)
}

// failPart records a failure that other ranks could outlive.
func (r *run) failPart(err error, consequence bool) {
	r.failures = append(r.failures, err)
	switch {
	case r.job.KeepGoing:
	case !consequence:
		r.stop(syscall.SIGTERM)
	case len(r.failures) == 1:
		r.clock.after(culpritWait, func() { r.stop(syscall.SIGTERM) })
	}
}

// failRank records a rank's first failure. The exitSummary says what the process did,
// and the reason what went wrong, for when there is no exception to say so.
func (r *run) failRank(k *rank, kind FailureKind, code int, evidence proto.Evidence, reason, exitSummary string) {
	if k.err != nil || k.world.cancelled {
		return
	}
	if code &= 0xff; code == 0 {
		code = 1
	}
	k.err = &RankError{
		Job: k.Job, Rank: k.Rank, Host: k.host.Name, Kind: kind, ExitCode: code,
		Program: k.app.Args[0], Pid: k.pid,
		Exception: Exception(evidence.Exception), Stderr: evidence.Stderr, Consequence: evidence.Consequence,
		GPUErrors: evidence.GPUErrors, reason: reason, exitSummary: exitSummary,
	}
	if k.exit != nil {
		k.err.Signal, k.err.Runtime = k.exit.Signal, k.exit.Runtime
	}
	r.failPart(k.err, k.err.Consequence)
	if k.err.Consequence {
		k.world.bereft = true
		r.convictSuspect(k.world)
	}
	if k.world.spawn != nil && r.job.KeepGoing {
		r.tellParent(k.world.spawn, k.err)
		r.failSpawn(k.world, k.err)
	}
}

func (r *run) faulted(k *rank, m *proto.RankFault) {
	switch {
	case m.Kind == proto.FaultStart && k.world.spawn != nil && !k.world.answered:
		r.failSpawn(k.world, fmt.Errorf("rank %d on %s could not be started: %s", k.Rank, k.host.Name, m.Text))
	case m.Evidence.StopRequested:
	case m.Kind == proto.FaultStart:
		r.failRank(k, KindStart, m.Code, m.Evidence, "it could not be started: "+m.Text, "")
	case m.Kind == proto.FaultProtocol:
		r.failRank(k, KindProtocol, m.Code, m.Evidence, m.Text, "")
	case m.Kind == proto.FaultAbort:
		exitSummary := fmt.Sprintf("called MPI_Abort with code %d", m.Code)
		reason := "it " + exitSummary
		// Libraries fill the message with what we have just said, or with nothing.
		if text := strings.TrimSpace(m.Text); text != "" && text != "N/A" && !strings.Contains(text, "MPI_Abort") {
			reason += ": " + text
		}
		r.failRank(k, KindAbort, m.Code, m.Evidence, reason, exitSummary)
		if r.job.KeepGoing { // but this rank has asked for the end of its job
			if k.world.spawn == nil {
				r.stop(syscall.SIGTERM)
			} else {
				r.cancelWorld(k.world)
			}
		}
	}
}

func (r *run) judgeExit(k *rank) {
	m, w := k.exit, k.world
	switch {
	case k.err != nil:
		k.err.Runtime = m.Runtime
	case m.Evidence.StopRequested && (!diedAnyway(m) || r.causeIsOpen()):
	case m.Code != 0:
		kind, reason, exitSummary := describeExit(m)
		m.Evidence.Consequence = m.Evidence.Consequence && !m.OOM || m.Signal == "SIGPIPE"
		r.failRank(k, kind, m.Code, m.Evidence, reason, exitSummary)
	case k.stage < proto.Initialized && w.spawn != nil:
		r.failSpawn(w, fmt.Errorf("rank %d on %s exited with code 0 without calling MPI_Init", k.Rank, k.host.Name))
	case k.stage != proto.Finalized && w.suspect == nil && !r.job.AllowEarlyExit:
		w.suspect = k
		r.convictSuspect(w)
		r.watchSuspect(w)
	}
}

// diedAnyway reports whether a rank that we had begun to stop had a failure of
// its own under way: it has an exception, and no signal of ours killed it.
func diedAnyway(m *proto.Exited) bool {
	return m.Code != 0 && !m.KilledByUs && m.Evidence.Exception != proto.Exception{}
}

// causeIsOpen reports whether a further failure would take the blame. That of
// a rank that we are stopping must not: a handler of our signal may have raised it.
func (r *run) causeIsOpen() bool {
	e, ok := errors.AsType[*RankError](blame(r.failures))
	return ok && e.Consequence
}

func describeExit(m *proto.Exited) (kind FailureKind, reason, exitSummary string) {
	kind, reason, exitSummary = KindExit, fmt.Sprintf("exit code %d", m.Code), fmt.Sprintf("exited with code %d", m.Code)
	if m.Signal != "" {
		kind, reason, exitSummary = KindSignal, words.Meaning(m.Signal), "died of "+m.Signal
	}
	if m.Core {
		exitSummary += " and dumped core"
	}
	if m.OOM {
		kind, reason = KindOOM, "the out-of-memory killer ended it; ask for more memory, or run fewer ranks on the host"
	}
	return kind, reason, exitSummary
}

// convictSuspect blames a rank that left MPI without finalizing for the
// connections that others have lost, in whichever order we heard of the two.
func (r *run) convictSuspect(w *world) {
	if w.bereft && w.suspect != nil && w.suspect.stage == proto.Initialized {
		r.deserted(w.suspect, "while other ranks still needed it")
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
			r.deserted(w.suspect, fmt.Sprintf("and %v later other ranks were still in MPI; if that is intended, use --allow-early-exit", desertionWait))
		}
	})
}

// missed is called when a barrier needs a rank that has ended. If the waiting
// ranks are about to be stopped, an error reply would only make them crash.
func (r *run) missed(p proto.Proc) (tell bool) {
	if k := r.rank(p); k.exit != nil {
		r.deserted(k, "while other ranks wait for it in a barrier")
	}
	return r.job.KeepGoing
}

func (r *run) deserted(k *rank, how string) {
	if r.stopping {
		return
	}
	reason := "it exited with code 0"
	if k.stage < proto.Initialized {
		reason += " without calling MPI_Init"
	} else if k.stage == proto.Initialized {
		reason += " without calling MPI_Finalize"
	}
	r.failRank(k, KindDesertion, 1, proto.Evidence{}, reason+", "+how, "exited with code 0")
}

// giveUp ends a job whose hosts are not all ready.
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

// lost deals with a host whose daemon could not be started, or is gone too
// soon, and with the hosts that were reached through it.
func (r *run) lost(h *host, behind []*host) {
	var running []*rank
	var names []string
	used := false
	for _, g := range append([]*host{h}, behind...) {
		for _, w := range r.worlds {
			if !w.started && w.spec.Layout.Has(g.index) && !w.unfit[g] {
				r.refuse(w, g, g.loss)
			}
		}
		names, used = append(names, g.Name), used || len(g.ranks) > 0
		for _, k := range g.ranks {
			if !k.ended {
				running = append(running, k)
			}
		}
	}
	if !used {
		return
	}
	what := "lost before all its output was delivered"
	if len(running) > 0 {
		what = "lost with " + rankNames(running)
	}
	if len(behind) > 0 {
		what += " and " + words.Hosts(names[1:]) + " behind it"
	}
	err := &HostError{h.Name, fmt.Errorf("%s: %w", what, h.loss)}
	r.failPart(err, false)
	for _, k := range running {
		if k.world.spawn != nil {
			r.failSpawn(k.world, err)
		}
		r.ended(k)
	}
}
