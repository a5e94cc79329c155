package control

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/setting"
)

// This file replaces the ranks of a lost host, while the rest of the job runs on.

// A hostMove takes the first job's ranks from one host to a spare or, with none
// left, to a new daemon on the same host.
type hostMove struct {
	state    moveState
	from, to *host
	ranks    []*Rank // those to start again, in order
	cause    *Failure
	useSpare bool // from has failed itself, and was not only behind another

	daemon   int             // of to, which was asked
	reply    *proto.Prepared // its answer
	obstacle string          // why the move cannot be made
}

type moveState string

const (
	moveWaiting  moveState = "waiting" // for the old processes to end
	moveDialing  moveState = "dialing"
	moveChecking moveState = "checking"
	movePausing  moveState = "pausing" // before the same host is tried again
	moveEnded    moveState = "ended"
)

var moveTransitions = map[moveState][]moveState{
	moveWaiting:  {moveDialing, moveEnded},
	moveDialing:  {moveChecking, moveWaiting, movePausing, moveEnded},
	moveChecking: {moveWaiting, movePausing, moveEnded},
	movePausing:  {moveWaiting, moveEnded},
}

func (m *hostMove) enter(next moveState) { move(&m.state, next, moveTransitions) }

// movable divides ranks whose hosts have failed into those that are to be replaced, and the rest.
func (r *Run) movable(ranks []*Rank) (moving, rest []*Rank) {
	for _, k := range ranks {
		if k.move != nil || r.whyNotReplaced(k) == "" {
			moving = append(moving, k)
		} else {
			rest = append(rest, k)
		}
	}
	if len(rest) > 0 && !r.KeepGoing || !r.active() || r.attempt.state != attemptStarted {
		return nil, ranks
	}
	return moving, rest
}

// loseRanks deals with both parts. Failed is the host that is at fault, if known.
func (r *Run) loseRanks(cause *Failure, moving, rest []*Rank, failed *host) {
	if len(moving) > 0 {
		r.moveRanks(cause, moving, failed)
	}
	if len(rest) > 0 {
		r.failRanksOfHost(cause, rest)
	}
}

// moveRanks begins a move for each host of the ranks.
func (r *Run) moveRanks(cause *Failure, ranks []*Rank, failed *host) {
	a, s := r.attempt, &r.restart
	if len(a.moves) == 0 {
		s.spares, s.passedOver = append(s.spares, s.passedOver...), nil
	}
	moves := make(map[*host]*hostMove)
	for _, k := range ranks {
		if k.move != nil {
			continue
		}
		if moves[k.host] == nil {
			moves[k.host] = &hostMove{state: moveWaiting, from: k.host, cause: cause, useSpare: k.host == failed}
			a.moves = append(a.moves, moves[k.host])
		}
		k.move, k.loss = moves[k.host], cause
		k.move.ranks = append(k.move.ranks, k)
	}
	r.do(Log{Level: slog.LevelWarn, Text: "replacing " + rankNames(ranks), Failure: cause})
}

// vacate takes the end of a process whose rank is to move.
func (r *Run) vacate(k *Rank) {
	state := RankLost
	if k.Exit != nil {
		state = RankExited
	}
	past := k.past(state)
	if k.Exit != nil && k.place != 0 && !k.Exit.Evidence.StopRequested { // its host's shutdown has only overtaken the news
		past.Failure = past.exitFailure(k.Exit)
		r.keepReplaced(past.Failure)
		r.do(Log{Level: slog.LevelWarn, Text: "before its host was lost", Failure: past.Failure})
	}
	r.attempt.leaveHost(k)
	r.endProcess(past)
	k.State = RankMoving
	k.failures++
}

func (r *Run) advanceMoves() {
	a := r.attempt
	for changed := true; changed; { // one may wait for a later one
		changed = false
		for _, m := range a.moves {
			for before := moveState(""); before != m.state && m.state != moveEnded; {
				before = m.state
				r.advanceMove(m)
				changed = changed || before != m.state
			}
		}
	}
	a.moves = slices.DeleteFunc(a.moves, func(m *hostMove) bool { return m.state == moveEnded })
}

func (r *Run) advanceMove(m *hostMove) {
	m.ranks = slices.DeleteFunc(m.ranks, func(k *Rank) bool { return k.move != m }) // some may have succeeded meanwhile
	if slices.ContainsFunc(m.ranks, r.hasJoined) {
		m.obstacle = whyJoined
	}
	switch to := m.to; {
	case m.obstacle != "" || !r.active() || len(m.ranks) == 0:
		r.giveUpMove(m)
	case m.state == movePausing:
	case m.state == moveWaiting:
		if r.attempt.liveOn(m.from) == 0 && r.strays[m.from.index] == nil && !r.spareInDoubt(m) {
			r.chooseHost(m)
		}
	case m.state == moveDialing && to.state == hostDialing:
	case to.state != hostUp || to.aboutToEnd() || m.state == moveChecking && to.daemons != m.daemon:
		r.passOver(m, cmp.Or(to.loss, errReleased), true)
	case m.state == moveDialing && r.attempt.use(to).load > 0:
		r.passOver(m, errors.New("a spawned job runs there"), true)
	case m.state == moveDialing:
		r.askToTakeOver(m)
	case m.reply == nil:
	case m.reply.Err.Code != 0:
		r.passOver(m, NewUnfitError(m.reply.Err), false)
	case to.merged() || to != m.from && r.isSecondName(to):
		r.passOver(m, errors.New("it is another name of one of the job's hosts"), false)
	case to.isHead && r.Plan.AvoidsHead():
		r.passOver(m, fmt.Errorf("%v keeps ranks off this host", setting.NoLocal), false)
	default:
		r.completeMove(m)
	}
}

func (r *Run) isSecondName(h *host) bool {
	return slices.ContainsFunc(r.merges.pending, func(pair [2]*host) bool { return pair[0].current() == h || pair[1].current() == h })
}

func (r *Run) chooseHost(m *hostMove) {
	m.to = nil
	if m.from.state != hostUp || r.prefersSpare(m) {
		m.to = r.takeSpare()
	}
	if m.to == nil && m.from.connected() && m.from.state != hostUp || m.to == nil && m.from.merged() {
		m.obstacle = fmt.Sprintf("%s is shutting down, and there is no spare for it; name one with %v", m.from.Name, setting.SpareHosts)
		r.giveUpMove(m)
		return
	}
	m.to = cmp.Or(m.to, m.from)
	m.enter(moveDialing)
	r.connect(m.to)
}

// sparesNeeded returns how many failed hosts are still down, and have no spare.
func (r *Run) sparesNeeded() (n int) {
	for _, m := range r.attempt.moves {
		if m.useSpare && m.state != moveEnded && m.from.state != hostUp && (m.state == moveWaiting || m.to == m.from) {
			n++
		}
	}
	return n
}

// spareInDoubt reports whether a failed host that is up again would take a spare which one that is
// down may need. They cannot be counted, since any spare may prove dead too. One that is leaving may take long.
func (r *Run) spareInDoubt(m *hostMove) bool {
	return r.prefersSpare(m) && m.from.state == hostUp && slices.ContainsFunc(r.attempt.moves, func(other *hostMove) bool {
		return other.state != moveEnded && other.from.state != hostUp && other.from.state != hostLeaving
	})
}

func (r *Run) prefersSpare(m *hostMove) bool {
	return m.useSpare && len(r.restart.spares) > r.sparesNeeded()
}

// passOver gives up a move's new host. MayRecover says that it could do later.
func (r *Run) passOver(m *hostMove, err error, mayRecover bool) {
	if m.to != m.from {
		r.warn("the spare "+m.to.Name+" is passed over", "error", err)
		if mayRecover {
			r.restart.passedOver = append(r.restart.passedOver, m.to)
		}
		m.enter(moveWaiting)
		return
	}
	// Each further try costs a replacement, so this cannot go on for ever.
	if !mayRecover || slices.ContainsFunc(m.ranks, func(k *Rank) bool { return k.failures >= r.ReplaceRanks }) {
		m.obstacle = fmt.Sprintf("%s cannot be used again (%v), and there is no spare for it; name one with %v", m.from.Name, err, setting.SpareHosts)
		r.giveUpMove(m)
		return
	}
	for _, k := range m.ranks {
		k.failures++
	}
	r.warn("host "+m.from.Name+" will be tried again for "+rankNames(m.ranks), "error", err)
	m.enter(movePausing)
	r.afterInAttempt(retryPause, func() {
		if m.state == movePausing {
			m.enter(moveWaiting)
		}
	})
}

// movedJob describes the first job with all ranks of one host on another. Those
// that have ended move too, so that the rest keep their local ranks and CPUs.
func (r *Run) movedJob(m *hostMove) *proto.Prepare {
	w := r.attempt.worlds[0]
	spec := *w.spec
	spec.Layout, spec.Stdin = spec.Layout.Move(m.from.index, m.to.index), proto.StdinNone
	return &spec
}

// askToTakeOver has a host forget the attempt, and learn it again with its new ranks.
func (r *Run) askToTakeOver(m *hostMove) {
	a, h := r.attempt, m.to
	m.enter(moveChecking)
	m.daemon, m.reply, a.asked[h] = h.daemons, nil, m
	r.clearHosts(h)
	for _, w := range a.open {
		if w.job == 0 {
			r.send(r.movedJob(m), h)
			r.send(w.names, h)
		} else {
			w.gone[h] = w.gone[h] || w.spec.Layout.Has(h.index)
			r.describe(w, h)
		}
	}
}

func (r *Run) answeredMove(m *hostMove, h *host, reply *proto.Prepared) error {
	delete(r.attempt.asked, h)
	if m.state != moveChecking || m.to != h {
		return nil // it has been given up
	}
	for _, b := range reply.Bindings {
		if r.attempt.worlds[0].spec.Layout.HostOf(b.Rank) != m.from.index {
			return fmt.Errorf("the host has no rank %d", b.Rank)
		}
	}
	m.reply = reply
	return nil
}

func (r *Run) completeMove(m *hostMove) {
	a, w, from, to := r.attempt, r.attempt.worlds[0], m.from, m.to
	m.enter(moveEnded)
	a.noteOutlived(m)
	w.spec, w.encoded = r.movedJob(m), nil
	delete(w.gone, to)
	delete(a.failed, to)
	if to != from {
		r.useSpareNow(from, to)
	}
	start := *w.start
	for _, k := range m.ranks {
		r.attempt.renew(k)
		k.State, k.host, k.move = RankRunning, to, nil
		start.Only = append(start.Only, proto.Replacement{Rank: k.Rank, Replacements: k.Replacements, Failures: k.failures})
	}
	u := a.use(to)
	u.live, u.load, u.started, u.lostRanks, u.cutShort = u.live+len(m.ranks), u.load+len(m.ranks), true, false, nil
	a.oweMarks(share{to, 0})
	if jobs := a.owedSpawns(from); len(jobs) > 0 && !slices.Contains(a.failures, m.cause) {
		a.uses[from].cutShort = mayLackOutput(m.cause.Hosts[0], fmt.Sprint("spawned job ", jobs[0]))
	}
	r.hostReady(w, to, m.reply)
	r.keepReplaced(m.cause)
	r.nameSources(w, true)
	for _, k := range m.ranks {
		r.notify(RankReplaced{*k, m.cause})
	}
	r.send(&start, to)
}

// useSpareNow gives a spare the place of h, in this attempt and the next.
func (r *Run) useSpareNow(h, spare *host) {
	a, w := r.attempt, r.attempt.worlds[0]
	r.warn(fmt.Sprintf("%s takes the place of %s", spare.Name, h.Name))
	if h.listed {
		r.replace(h, spare)
	}
	w.hosts = slices.Clone(w.hosts)
	w.hosts[slices.Index(w.hosts, h)] = spare
	a.check.hosts = w.hosts
	if s := (share{h, 0}); a.marks[s].count > 0 && a.uses[h].lostRanks {
		delete(a.marks, s)
		a.uses[h].unflushed--
		a.uses[h].lostRanks = false // the output of spawned jobs is still owed
	}
}

// giveUpMove lets the loss of a host stand.
func (r *Run) giveUpMove(m *hostMove) {
	m.enter(moveEnded)
	if r.active() && m.obstacle != "" {
		r.warn("not replacing the ranks of " + m.from.Name + ": " + m.obstacle)
		r.failPart(m.cause)
	} else if len(m.ranks) > 0 && !slices.Contains(r.attempt.failures, m.cause) { // a stop has overtaken the move
		r.keepReplaced(m.cause)
	}
	for _, k := range m.ranks {
		if k.move = nil; k.State == RankMoving {
			k.State = RankLost
			if k.Exit != nil && k.place == 0 { // its host has stopped it, as the event has said
				k.State = RankExited
			}
			r.retire(k)
			r.notify(RankRetired{k.Rank})
		}
	}
}
