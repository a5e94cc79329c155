package rankd

import (
	"bytes"
	"fmt"
	"time"

	"github.com/golaunch/golaunch/internal/proc"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/words"
)

// This file deals with the children that outlive their ranks.

// cleanerWait is how long a child that removes what the others have left may take, once those are killed.
const cleanerWait = 3 * time.Second

// An ending is how an attempt's ranks on this host have ended.
type ending int

const (
	ranksKilled ending = iota // some were still running
	ranksStopped
	ranksExited // by themselves
)

func (a *attempt) ending() ending {
	switch {
	case len(a.running)+len(a.draining) > 0:
		return ranksKilled
	case a.state != attemptRunning:
		return ranksStopped
	}
	return ranksExited
}

// awaitChildren lets children finish the output, and remove shared memory as Python's
// resource tracker does. A sweep must follow. The caller does not hold daemon.mu.
func (a *attempt) awaitChildren(how ending, mode lingerMode) {
	d, deadline := a.d, time.Now().Add(lingerFor)
	d.output.linger(d.linked, a.openPipes(), mode)
	if how == ranksKilled || !d.childrenOutlast(deadline) {
		return
	}
	left := proc.FindLeftovers()
	if how == ranksExited && left.HasOthers() {
		a.warnOfChildren()
	}
	if left.HasCleaners() {
		left.KillOthers()
		d.childrenOutlast(time.Now().Add(cleanerWait))
	}
}

// childrenOutlast waits for all children to end, and reports whether the deadline came first.
// It gives up at once when the link has ended.
func (d *daemon) childrenOutlast(deadline time.Time) bool {
	for pause := 200 * time.Microsecond; d.linked.Err() == nil; pause = min(2*pause, 20*time.Millisecond) {
		var left bool
		if d.locked(func() { left = d.reap() }); !left || time.Now().After(deadline) {
			return left
		}
		time.Sleep(pause)
	}
	return false
}

// warnOfChildren names the ranks whose output is still held by a process that is about to be
// killed. Other launchers would wait for it, so its work may be wanted, as that of gzip is.
func (a *attempt) warnOfChildren() {
	ranks, seen := make(map[int][]int), make(map[proto.Proc]bool)
	for _, p := range a.openPipes() {
		if r := (proto.Proc{Job: p.from.Job, Rank: p.from.Rank}); !seen[r] && p.heldAfterSuccess() {
			ranks[r.Job], seen[r] = append(ranks[r.Job], r.Rank), true
		}
	}
	if len(ranks) > 0 {
		a.d.log.Warn(fmt.Sprintf("killing children of %s that still run %v after the job; if their work matters, have the rank wait for them", words.RanksByJob(ranks), lingerFor))
	}
}

// A lateProgram has the PMI socket of a rank that has succeeded without using it. If an MPI
// program begins there, it dies of the closed socket, and the job would succeed without a word.
type lateProgram struct {
	socket *socket
	rank   proto.Proc
}

func (l lateProgram) Feed(request []byte) error {
	if a := l.socket.attempt; bytes.HasPrefix(request, []byte("cmd=init ")) && !a.warnedOfLate {
		a.warnedOfLate = true
		a.d.log.Warn(words.JobRanks(l.rank.Job, l.rank.Rank) + " exited before its MPI program had begun, so that cannot run; have the rank wait for it, as wait or setsid -w does")
	}
	l.socket.close()
	return nil
}
