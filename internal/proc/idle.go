package proc

import (
	"slices"
	"strconv"
)

// A Doing is what a process is about at one moment.
type Doing int

// What a process can be doing.
const (
	Idle   Doing = iota // all its threads sleep
	Busy                // one runs, or waits for a CPU or a disk
	Ending              // it has begun to exit, or is gone
)

// The kernel's PF_EXITING, PF_DUMPCORE and PF_SIGNALED. It sets them before it closes any file.
const endingFlags = 0x4 | 0x200 | 0x400

// Look returns what a process is doing.
func Look(pid int) Doing {
	if s, ok := readStat(procFS, strconv.Itoa(pid)); !ok || s.flags&endingFlags != 0 {
		return Ending
	}
	for _, state := range readThreads(procFS, pid) {
		if state == 'R' || state == 'D' {
			return Busy
		}
	}
	return Idle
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
