package proc

import (
	"os"
	"slices"
	"strconv"
	"time"
)

// A Doing is what a process is about at one moment.
type Doing int

// What a process can be doing.
const (
	Idle   Doing = iota // all its threads sleep
	Busy                // one runs, is suspended, or waits for a CPU or a disk
	Ending              // it has begun to exit, or is gone
)

// The kernel sets these flags of a thread before it closes any file.
const (
	exitingFlag  = 0x4           // PF_EXITING
	signaledFlag = 0x200 | 0x400 // PF_DUMPCORE, PF_SIGNALED
)

// Look returns what a process is doing.
func Look(pid int) Doing {
	doing := Ending
	for _, t := range readThreads(procFS, pid) {
		switch {
		case t.flags&signaledFlag != 0:
			return Ending
		case t.flags&exitingFlag != 0: // even the first may leave alone, with pthread_exit
		case t.state == 'R' || t.state == 'D' || t.state == 'T':
			doing = Busy
		case doing == Ending:
			doing = Idle
		}
	}
	return doing
}

// HasEnded reports whether a process is gone, or a zombie.
func HasEnded(pid int) bool {
	s, ok := readStat(procFS, strconv.Itoa(pid))
	return !ok || s.ended()
}

// RunsLikeParent reports whether a process runs the same program as its parent, as those of a pre-forking server do.
func RunsLikeParent(pid int) bool {
	s, ok := readStat(procFS, strconv.Itoa(pid))
	program := func(pid int) string {
		path, _ := os.Readlink("/proc/" + strconv.Itoa(pid) + "/exe") // it may have just ended
		return path
	}
	own := program(pid)
	return ok && own != "" && own == program(s.parent)
}

// AwaitStop returns when a process has stopped or ended, or after limit.
func AwaitStop(pid int, limit time.Duration) {
	for began := time.Now(); time.Since(began) < limit; time.Sleep(time.Millisecond) {
		if s, ok := readStat(procFS, strconv.Itoa(pid)); !ok || s.ended() || s.state == 'T' || s.state == 't' {
			return
		}
	}
}

// ChildTowards returns the child of pid from which a process group descends, and that
// child's own group. If there is none, it returns 0 and the group that it was given.
func ChildTowards(pid, group int) (child, childGroup int) {
	children, _ := readChildren(procFS) // the daemon does not start without /proc
	var leads func(stat) bool
	leads = func(s stat) bool {
		below := children[s.pid]
		delete(children, s.pid) // an id that was reused during the reading could make a circle
		return s.group == group || slices.ContainsFunc(below, leads)
	}
	for _, s := range children[pid] {
		if leads(s) {
			return s.pid, s.group
		}
	}
	return 0, group
}

// GroupLives reports whether a process group has more than zombies, which hold nothing.
func GroupLives(group int) bool {
	children, _ := readChildren(procFS) // the daemon does not start without /proc
	for _, siblings := range children {
		if slices.ContainsFunc(siblings, func(s stat) bool { return s.group == group && !s.ended() }) {
			return true
		}
	}
	return false
}
