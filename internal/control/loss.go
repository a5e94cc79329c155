package control

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"syscall"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/words"
)

// This file decides what it means that a host has come, or gone.

// ErrRelayLost is in the error of a [HostLost] whose host has not failed itself,
// but was reached through one that the run does not know as its relay: a pool's.
var ErrRelayLost = errors.New("the relay of the host was lost")

// ErrRevoked is in the error of a [HostLost] whose host a scheduler has taken back, with all others.
var ErrRevoked = errors.New("it may no longer be used")

func (r *Run) hostUp(h *host) {
	if h.state != hostDialing {
		return // it has been released meanwhile
	}
	r.hosts.move(h, hostUp)
	h.daemons++
	h.loss, h.endsWhenIdle, h.keepsFiles = nil, false, false
	r.send(&proto.Open{Run: r.ID, Grace: r.Grace, MayEnd: r.daemonsMayEnd()}, h)
	if h.reached {
		r.clearHosts(h) // the answer tells whether it could end what the last daemon left
	}
	h.reached = true
	if r.suspension != nil {
		r.send(r.suspendMessage(), h)
	}
	if !r.active() {
		return
	}
	a := r.attempt
	if a.state == attemptSurveying && a.check.pending[h] {
		r.send(r.Survey(), h)
	}
	for _, w := range a.open {
		r.describe(w, h)
	}
}

// hostLost deals with a host whose daemon could not be started or is gone too
// soon, and with the hosts that were reached through it.
func (r *Run) hostLost(h *host, e HostLost) {
	a, how := r.attempt, lost
	if h.state == hostDialing {
		how = unreachable
	}
	var behind []*host
	for _, index := range e.Behind {
		behind = append(behind, r.hosts.all[index])
	}
	all := append([]*host{h}, behind...)
	var running []*Rank
	for _, g := range all {
		running = append(running, a.liveRanks(g)...)
	}
	announced := h.state == hostLeaving && len(running) == a.liveOn(h)
	moving, rest := r.movable(running)
	strays := r.findStrays(h, behind, e.Ended, len(moving) > 0 && !announced)
	if len(running) == 0 && h.loss == nil {
		a.noteIdleLoss(HostFailure{h.Name, e.Err, h, how})
	}

	var failed *host
	if !errors.Is(e.Err, ErrRelayLost) {
		failed, a.failed[h] = h, true
	}
	losses := []HostFailure{{h.Name, e.Err, h, how}}
	for _, b := range behind {
		losses = append(losses, HostFailure{b.Name, fmt.Errorf("it was reached through %s, which was lost", h.Name), b, lostBehind})
	}
	for _, f := range losses {
		if !e.Ended && f.host.state != hostLeaving && f.host.state != hostDropped {
			a.cutOff[f.host] = true
		}
		r.noteLoss(f)
		r.hostDown(f.host, f)
	}

	what := "lost before all its output was delivered"
	if a.state == attemptEarly {
		what = "lost while it was to start " + rankNames(running)
	} else if len(running) > 0 {
		what = "lost with " + rankNames(running)
	}
	if crashed := filter(running, (*Rank).awaitsStack); len(crashed) > 0 {
		what += " (while gdb read the crash of " + rankNames(crashed) + ")"
	}
	if len(behind) > 0 {
		what += " and " + words.Hosts(names(behind)) + " behind it"
	}
	f := &Failure{Kind: HostsFailed, Hosts: []HostFailure{{h.Name, fmt.Errorf("%s: %w", what, e.Err), h, lost}}}
	switch {
	case announced:
	case len(running) > 0:
		r.debug("host lost", "host", h.Name, "error", e.Err)
		r.loseRanks(f, moving, rest, failed)
	default:
		// Ranks that have ended are needed no more, and the rest may go on.
		if r.state == Clearing && how == lost && len(r.restart.causes) > 0 {
			r.warn("the restart goes on, though host "+h.Name+" has failed in it", "error", e.Err)
		} else {
			r.do(Log{Level: slog.LevelInfo, Text: "a host with no running ranks is down", Args: []any{"host", h.Name, "error", e.Err}})
		}
		for _, g := range all {
			if u := a.uses[g]; u != nil && u.unflushed > 0 && how == lost {
				u.cutShort = cmp.Or(u.cutShort, f)
			}
		}
	}
	for _, k := range running {
		a.uses[k.host].lostRanks = true
		k.loss = cmp.Or(k.loss, f)
		if k.move != nil {
			r.vacate(k)
		} else {
			r.endRank(k, RankLost)
		}
	}
	r.cleanStrays(h, strays)
}

// noteIdleLoss keeps the reason for which a restart will pass over a host.
func (a *attempt) noteIdleLoss(f HostFailure) {
	known := func(other *Failure) bool { return other.Hosts[0].host == f.host }
	if u := a.uses[f.host]; u != nil && u.started && f.how == lost && len(a.idleLosses) < maxDeathsShown && !slices.ContainsFunc(a.idleLosses, known) {
		f.Err = fmt.Errorf("lost after its ranks had ended: %w", f.Err)
		a.idleLosses = append(a.idleLosses, &Failure{Kind: HostsFailed, Hosts: []HostFailure{f}})
	}
}

// noteLoss tells the caller of a host that was in use, once.
func (r *Run) noteLoss(f HostFailure) {
	if u := r.attempt.uses[f.host]; u != nil && u.ready {
		u.ready = false
		r.attempt.status.HostsReady--
	}
	if h := f.host; h.state != hostDialing && h.loss == nil {
		r.notify(HostFailed{f})
	}
}

func (r *Run) linkChanged(h *host, e LinkChanged) {
	if h.broken && !e.Broken {
		r.notify(LinkRepaired{h.Name, e.Err})
	}
	r.hosts.setBroken(h, e.Broken)
	if e.Broken && r.ending.urgent {
		r.after(0, r.explainWait)
	} else if e.Broken {
		r.explainBreak()
	}
}

// failRanksOfHost records a host's failure, and tells those who spawned its ranks.
func (r *Run) failRanksOfHost(f *Failure, ranks []*Rank) {
	for _, k := range ranks {
		k.loss = cmp.Or(k.loss, f)
	}
	r.explainNoReplacement(ranks...)
	if !r.outlive(f, ranks...) {
		r.failPart(f)
	}
	var told []*world
	for _, k := range ranks {
		if w := k.world; !slices.Contains(told, w) && w.state != worldCancelled {
			told = append(told, w)
			r.childFailed(w, f)
		}
	}
}

// hostDown records that a host has no daemon, and so cannot do its part.
func (r *Run) hostDown(h *host, f HostFailure) {
	h.loss = f.Err
	r.refuseEverywhere(f)
	for _, w := range r.attempt.open {
		if w.check != nil && w.check.has(h) {
			w.gone[h] = true
		}
	}
	r.forgetDaemon(h)
}

func (r *Run) forgetDaemon(h *host) {
	a := r.attempt
	wasUp := h.state != hostDialing
	r.hosts.move(h, hostDown)
	r.confirmSuspension(h)
	r.strayUnreachable(h)
	r.skipInspections(h)
	r.inputClosed(h)
	r.endHostsGrace(h)
	delete(a.uncleared, h)
	delete(a.asked, h)
	for _, w := range a.open {
		if w.check == nil && wasUp && w.spec.Layout.Has(h.index) {
			w.gone[h] = true
		}
	}
	for _, w := range a.kept {
		w.gone[h] = true
	}
	a.hub.Lose(h.index)
}

var errEnded = errors.New("its daemon was ended with the one through which it was reached")

func (r *Run) hostEnded(h *host) {
	if h.ending {
		r.hostEndedUnasked(h)
		return
	}
	running := r.attempt.liveRanks(h)
	if h.state == hostReleased && h.loss != nil {
		r.debug("host lost", "host", h.Name, "error", h.loss)
	}
	if h.state == hostReleased {
		r.hostDown(h, HostFailure{h.Name, cmp.Or(h.loss, errReleased), h, lost})
	} else {
		r.hostDown(h, HostFailure{h.Name, errEnded, h, lostBehind})
		h.loss = nil
	}
	for _, k := range running {
		r.abandon(k)
	}
	if h.keepsFiles && h.loss == nil && h.listed && r.state == Clearing {
		r.connect(h) // at once, since only a daemon removes the directory if no attempt follows
	}
}

// hostLeaving treats a host that is shutting down as lost. Its daemon still
// works, so its ranks get the signal and the grace period that any would.
func (r *Run) hostLeaving(h *host, err error) {
	if h.state != hostUp {
		return
	}
	a := r.attempt
	f := HostFailure{h.Name, err, h, lost}
	r.noteLoss(f)
	r.hosts.move(h, hostLeaving)
	h.loss, a.failed[h], a.leavers = err, true, append(a.leavers, h)
	r.refuseEverywhere(f)
	running := a.liveRanks(h)
	if len(running) == 0 {
		r.do(Log{Level: slog.LevelInfo, Text: "a host with no running ranks is leaving", Args: []any{"host", h.Name, "error", err}})
		a.noteIdleLoss(f)
		return
	}
	moving, rest := r.movable(running)
	r.loseRanks(&Failure{Kind: HostsFailed, Hosts: []HostFailure{f}}, moving, rest, h)
	if r.active() { // or else they are stopped with all the others
		r.stopHost(h)
	}
}

// stopHost ends the ranks of a host that is leaving, while others keep going.
func (r *Run) stopHost(h *host) {
	daemon := h.daemons
	ifStillThere := func(f func()) func() {
		return func() {
			if h.state == hostLeaving && h.daemons == daemon && r.active() {
				f()
			}
		}
	}
	r.send(stopMessage(syscall.SIGTERM), h)
	r.afterInAttempt(r.Grace, ifStillThere(func() {
		r.send(stopMessage(syscall.SIGKILL), h)
		r.afterInAttempt(killWait, ifStillThere(func() { r.abandonRanks(h) }))
	}))
}

// releaseLeavers lets those daemons end whose ranks have.
func (r *Run) releaseLeavers() {
	a := r.attempt
	a.leavers = slices.DeleteFunc(a.leavers, func(h *host) bool {
		if h.state == hostLeaving && a.liveOn(h) == 0 {
			if u := a.uses[h]; u != nil && len(u.killed) > 0 {
				r.warnOfGrace(syscall.SIGTERM, u.killed...)
				u.killed = nil
			}
			// A relay's daemon can end only with those behind it, and its host may not last so long.
			if slices.ContainsFunc(r.hosts.all, func(g *host) bool { return g.relay == h && g.connected() }) {
				r.send(&proto.Collect{}, h)
			}
			r.release(true, h)
		}
		return h.state != hostLeaving
	})
}

// abandonRanks stops waiting for the ranks of a host.
func (r *Run) abandonRanks(h *host) {
	for _, k := range r.attempt.liveRanks(h) {
		r.abandon(k)
	}
}

// abandon gives up on a process. One that may still run is not replaced.
func (r *Run) abandon(k *Rank) {
	if k.move != nil {
		k.move.obstacle = "its process on " + k.host.Name + " has not ended"
	}
	r.endRank(k, RankAbandoned)
}

// rankNames returns a phrase such as "ranks 0-3 of job 0 and rank 0 of job 1".
func rankNames(ranks []*Rank) string {
	byJob := make(map[int][]int)
	for _, k := range ranks {
		byJob[k.Job] = append(byJob[k.Job], k.Rank)
	}
	return words.RanksByJob(byJob)
}
