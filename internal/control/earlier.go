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
	owed   map[earlierShare]owedMarks
	layout proto.Layout // of the first job, as its sources were last named
}

type earlierShare struct {
	restart int
	share
}

// takeOver notes what an attempt still lacks as the next one replaces it.
func (e *earlierOutput) takeOver(old *attempt) {
	for s, owed := range old.marks {
		if u := old.uses[s.host]; !u.lostRanks && !u.cleared { // the user knows that those ranks were cut short
			e.owed[earlierShare{old.restart, s}] = owed
		}
	}
}

// nameSources tells the caller from which host each rank's output comes from now on.
func (r *Run) nameSources(w *world, moved bool) {
	hosts := make([]string, len(w.ranks))
	for i := range w.ranks {
		hosts[i] = w.ranks[i].host.Name
	}
	if w.job == 0 {
		r.earlier.layout = w.spec.Layout
	}
	r.do(NameSources{Job: w.job, Hosts: hosts, Moved: moved})
}

// awaitsEarlierOutput reports whether the attempt must not start yet. Output carries only
// the number of its rank, and would be put down to the host that has that rank next.
func (r *Run) awaitsEarlierOutput() bool {
	if !r.NamesSources || len(r.earlier.owed) == 0 {
		return false
	}
	moves := !slices.Equal(r.earlier.layout, r.attempt.worlds[0].spec.Layout)
	for s, owed := range r.earlier.owed {
		if (moves || s.job > 0) && s.host.connected() && s.host.daemons == owed.daemon { // a spawn may go anywhere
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
				r.warn("the restart waits until the last attempt's output has been read, since its ranks may move to other hosts; read the job's stdout and stderr")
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
