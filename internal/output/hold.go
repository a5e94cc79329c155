package output

import "time"

// This file decides when an unfinished line is shown, and whether it then holds
// the other feeds back.
//
// A finished line may wait behind one such hold, but never behind a second. Two
// things could make it: a hold that begins before the output that waited for the
// last one has passed, and a hold that begins while a merger further down has one.
// So mergers announce their holds, and begin none in either case. A line that
// cannot have a hold is kept back for as long as that would have lasted.

const (
	showAfter = 25 * time.Millisecond // at each level of merging
	holdFor   = time.Second

	// drainFor is how long the output that has waited for a hold gets to pass.
	drainFor = 100 * time.Millisecond

	// flood is how much other output, within showAfter, counts as always having
	// some waiting. Without it, a progress bar would throttle a busy rank.
	flood = 32 << 10
)

// holds is what a merger remembers of earlier holds. Times are those of
// [Merger.now], which starts late enough for zero to be long ago.
type holds struct {
	shownAt    time.Duration // the last line
	releasedAt time.Duration // the last feeds that had waited
	wastedAt   time.Duration // when a line that was shown for lack of memory last ran out of time
	delaying   bool          // a feed waits

	announced [2]announcement // the latest, and the latest of another feed
	unended   int             // announced holds that may be going on
}

type announcement struct {
	feed *Feed
	at   time.Duration
}

func (h *holds) announce(f *Feed, now time.Duration) {
	if now-h.announced[0].at > holdFor {
		h.unended = 0
	}
	h.unended++
	if h.announced[0].feed != f {
		h.announced[1] = h.announced[0]
	}
	h.announced[0] = announcement{f, now}
}

// withdraw takes the early end of an announced hold. With the last of them, only
// the output that has waited needs time to pass.
func (h *holds) withdraw(now time.Duration) {
	h.unended = max(h.unended-1, 0)
	if h.unended == 0 {
		for i, a := range h.announced {
			h.announced[i].at = min(a.at, now-holdFor)
		}
	}
}

// due returns when l is to be shown, and whether it may hold others back then.
func (h *holds) due(l *line) (at time.Duration, hold bool) {
	other := h.announced[0]
	if other.feed == l.feed { // what waits for that hold does not wait for ours
		other = h.announced[1]
	}
	with := max(l.since+showAfter, h.releasedAt+drainFor, other.at+holdFor+showAfter)
	without := max(l.since, h.releasedAt, h.shownAt) + holdFor
	return min(with, without), with <= without
}

// holding reports whether an unfinished line is holding other feeds back.
func (m *Merger) holding() bool {
	l := m.open
	return l != nil && l.holds && l.shown <= maxLine && m.now()-l.since < holdFor
}

// mayServe reports whether it is f's turn.
func (m *Merger) mayServe(f *Feed) bool {
	if m.holding() {
		m.delaying = m.delaying || f != m.open.feed
		return f == m.open.feed
	}
	if m.delaying {
		m.delaying, m.releasedAt = false, m.now()
		if l := m.open; l != nil && l.forced && l.shown <= maxLine {
			m.wastedAt = m.releasedAt
		}
	}
	return true
}

// idle is called when no feed can be served. It shows an unfinished line if
// one is due, and says when to look again.
func (m *Merger) idle() (delay time.Duration, wanted bool) {
	if m.holding() {
		return m.open.since + holdFor - m.now(), true
	} else if len(m.waiting) > 0 {
		return 0, true // the hold has just run out
	}
	var oldest *line
	for _, l := range m.pending {
		if m.passed-l.passed > flood {
			l.since, l.passed = m.now(), m.passed
		}
		if !l.buffered && (oldest == nil || l.since < oldest.since) {
			oldest = l
		}
	}
	if oldest == nil {
		return 0, false
	}
	at, hold := m.due(oldest)
	if delay := at - m.now(); delay > 0 {
		return delay, true
	}
	m.show(oldest, hold)
	return 0, true
}

// force shows a line for which there is no room. Most such are long, and end as
// soon as they are read. Those that do not must not hold the others up one after another.
func (m *Merger) force(l *line) {
	l.forced = true
	m.show(l, m.now()-m.wastedAt >= holdFor)
}

func (m *Merger) show(l *line, hold bool) {
	l.shown, l.holds = len(l.data), hold
	m.emit(Piece{From: l.from, Data: m.take(l)})
	if hold {
		m.emit(Piece{Holding: true})
	}
	l.since = m.now()
	m.open, m.shownAt = l, l.since
}
