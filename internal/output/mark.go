package output

import (
	"slices"
	"time"
)

// MaxMark is the size limit of a mark.
const MaxMark = 1 << 10

// maxHeldMarks is how many marks may wait for unfinished lines.
const maxHeldMarks = 1 << 10

// A heldMark waits for the unfinished lines that came before it.
type heldMark struct {
	text   string
	number int // of marks before it
	since  time.Duration
}

func (m *Merger) addMark(text string) {
	m.marks = append(m.marks, heldMark{text, m.marksSeen, m.now()})
	m.marksSeen++
	m.releaseMarks()
}

// releaseMarks emits the marks that no earlier line is kept back from.
//
// Others' output can keep a line back for ever, so a mark that has waited long
// takes such lines along. That does not break them: the next merger keeps them
// back in turn, since it has the same output waiting.
func (m *Merger) releaseMarks() {
	for len(m.marks) > 0 {
		mark := m.marks[0]
		overdue := m.now()-mark.since >= holdFor || len(m.marks) > maxHeldMarks
		for _, l := range m.pending {
			if l.marksBefore > mark.number || l.buffered { // whose program still runs, so the mark is not for it
				continue
			}
			if !overdue {
				return
			}
			m.emit(Piece{From: l.from, Data: m.take(l)})
		}
		m.marks = slices.Delete(m.marks, 0, 1)
		m.emit(Piece{Mark: mark.text})
	}
}
