package control

import (
	"maps"
	"slices"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/words"
)

// This file follows the output of earlier attempts, which a slow reader may hold up past a restart.

// earlierOutput is what of it has yet to arrive.
type earlierOutput struct {
	owed   map[earlierShare]*owedMarks
	layout proto.Layout // of the first job, when it last ran
}

type earlierShare struct {
	restart int
	share
}

type owedMarks struct {
	count  int
	daemon int // of the host, that is to send them; 0 if it has ended
}

// takeOver notes what an attempt still lacks as the next one replaces it.
func (e *earlierOutput) takeOver(old *attempt) {
	for s, count := range old.marks {
		u, owed := old.uses[s.host], &owedMarks{count: count}
		if u.lostRanks || u.cleared { // the user knows that those ranks were cut short
			continue
		}
		if !u.daemonEnded {
			owed.daemon = s.host.daemons
		}
		e.owed[earlierShare{old.restart, s}] = owed
	}
}

func (e *earlierOutput) mark(s earlierShare) {
	if owed := e.owed[s]; owed != nil && owed.count > 1 {
		owed.count--
	} else {
		delete(e.owed, s)
	}
}

// awaitsEarlierOutput reports whether the attempt must not start yet. Output carries only
// the number of its rank, and would be put down to the host that has that rank next.
func (r *Run) awaitsEarlierOutput() bool {
	if !r.NamesSources || len(r.earlier.owed) == 0 || slices.Equal(r.earlier.layout, r.attempt.worlds[0].spec.Layout) {
		return false
	}
	for s, owed := range r.earlier.owed {
		if s.host.connected() && s.host.daemons == owed.daemon {
			return true
		}
	}
	return false
}

func (r *Run) explainEarlierOutput() {
	if a := r.attempt; !a.awaitsReader {
		a.awaitsReader = true
		r.afterInAttempt(culpritWait, func() {
			if r.state == Preparing && a.check.passed() && r.awaitsEarlierOutput() {
				r.warn("the restart waits until the last attempt's output has been read, since its ranks move to other hosts; read the job's stdout and stderr")
			}
		})
	}
}

// warnOfEarlierOutput is called when no more can arrive. The loss fails nothing, since those ranks have run again.
func (r *Run) warnOfEarlierOutput() {
	hosts := make(map[string]bool)
	for s := range r.earlier.owed {
		hosts[s.host.Name] = true
	}
	if len(hosts) > 0 {
		r.warn("some output from before a restart may be missing, since golaunch lost " + words.Hosts(slices.Sorted(maps.Keys(hosts))) + " before the end of it had arrived")
	}
}
