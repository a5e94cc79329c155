package control

import (
	"fmt"
	"time"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/setting"
)

// A rank that is a script may run a sequence of MPI programs. If one fails and the script
// goes on, the other ranks wait inside their library, and no exit tells us. They
// may as well be busy with a program that never finalizes, and MPICH begins each MPI
// session as it does a program. So this is only a warning.

// sequenceWait is how long ranks may be in different programs, with none beginning or ending.
const sequenceWait = 10 * time.Second

// A sequence is what a world has seen of such scripts.
type sequence struct {
	begun  bool // a rank has begun a second program
	warned bool
	left   time.Duration // until the ranks are looked at; 0 if no timer runs
}

// beginProgram counts an MPI program of k, before k's stage has changed for it.
func (r *Run) beginProgram(k *Rank) {
	if k.stage == proto.Initialized {
		k.unfinalized = k.inits
	}
	if k.inits++; k.inits > 1 {
		k.world.sequence.begun = true
	}
	r.watchSequence(k.world)
}

// watchSequence begins the wait anew. A world has one timer, however many ranks call it.
func (r *Run) watchSequence(w *world) {
	s := &w.sequence
	if !s.begun || s.warned || r.AllowEarlyExit {
		return
	}
	if s.left == 0 {
		r.countDownSequence(w)
	}
	s.left = sequenceWait
}

func (r *Run) countDownSequence(w *world) {
	r.afterInAttempt(time.Second, func() {
		if w.sequence.left -= time.Second; w.sequence.left > 0 {
			r.countDownSequence(w)
		} else if r.active() {
			r.warnOfSequence(w)
		}
	})
}

func (r *Run) warnOfSequence(w *world) {
	inside := make(map[int][]*Rank) // by the number of their program
	last := 0
	for i := range w.ranks {
		if k := &w.ranks[i]; k.State == RankRunning && k.stage == proto.Initialized {
			inside[k.inits], last = append(inside[k.inits], k), max(last, k.inits)
		}
	}
	for i := range w.ranks {
		var program int
		var what string
		k := &w.ranks[i]
		switch {
		case inside[k.unfinalized] != nil:
			program, what = k.unfinalized, "has left its MPI program %d without MPI_Finalize, and begun another"
		case k.State == RankExited && k.Failure == nil && k.inits > 0 && k.inits < last:
			program, what = last, "has exited without running its MPI program %d"
		default:
			continue
		}
		w.sequence.warned = true
		r.warn(fmt.Sprintf("%s on %s %s, so %s may wait in it for ever; have each rank's script run the same programs and "+
			"end when one fails, as set -e does; if this is intended, or they are MPI sessions of one program, use %v",
			rankNames([]*Rank{k}), k.host.Name, fmt.Sprintf(what, program), rankNames(inside[program]), setting.AllowEarlyExit))
		return
	}
}
