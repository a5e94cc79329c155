package rankd

import (
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/output"
	"github.com/golaunch/golaunch/internal/proc"
	"github.com/golaunch/golaunch/internal/rankenv"
	"github.com/golaunch/golaunch/internal/remoteio"
)

// A pty is the controlling terminal of one process. All methods but control allow for nil.
type pty struct {
	input  *os.File
	output *rankPipe // counts as stderr, so that a rank's exception is found in it

	// We hold the process's end too until it has exited. Or else one that closes
	// its descriptors would seem to have ended, and be hung up on.
	theirs   int
	released sync.Once

	// These are under daemon.mu.
	stops   int   // counts the calls of stopForeground and continueForeground; each ends the one before
	stopped []int // process groups, the outermost first
}

func openPty(size remoteio.Size, erase byte) (*pty, error) {
	ours, theirs, err := keyboardTerminal(int(size.Rows), int(size.Columns), erase)
	if err != nil {
		return nil, err
	}
	input, err := unix.FcntlInt(uintptr(ours), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		closeAll(ours, theirs)
		return nil, err
	}
	return &pty{input: pollable(input), output: newRankPipe(ours, output.Origin{FD: 2}), theirs: theirs}, nil
}

// control gives the terminal to a process that is about to start. Its type may be unknown.
func (t *pty) control(attr *syscall.ProcAttr, termType string) {
	for fd := range 3 {
		attr.Files[fd] = uintptr(t.theirs)
	}
	attr.Sys.Setpgid, attr.Sys.Setsid, attr.Sys.Setctty = false, true, true
	if termType != "" {
		attr.Env = rankenv.Set(attr.Env, "TERM", termType)
	}
}

func (t *pty) resize(size remoteio.Size) {
	if t == nil {
		return
	}
	raw, _ := t.input.SyscallConn()    // fails only for a nil file
	_ = raw.Control(func(fd uintptr) { // fails once it is closed
		_ = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Columns})
	})
}

// stopForeground reaches a program to which gdb or a shell has given a process group of its
// own, below the process pid. Each parent on the way must stop before its child does, or it would learn of that.
func (t *pty) stopForeground(d *daemon, pid int) {
	if t == nil {
		return
	}
	t.stops++
	turn := t.stops
	go func() {
		for current := true; current && pid != 0; {
			proc.AwaitStop(pid, time.Second)
			var group int
			pid, group = proc.ChildTowards(pid, t.foreground())
			d.locked(func() {
				if current = t.stops == turn; current && group > 1 {
					t.stopped = append(t.stopped, group)
					syscall.Kill(-group, syscall.SIGSTOP)
				}
			})
		}
	}()
}

// foreground returns that process group, or 0.
func (t *pty) foreground() (group int) {
	raw, _ := t.input.SyscallConn()    // fails only for a nil file
	_ = raw.Control(func(fd uintptr) { // fails once it is closed
		group, _ = unix.IoctlGetInt(int(fd), unix.TIOCGPGRP)
	})
	return group
}

func (t *pty) continueForeground() {
	if t == nil {
		return
	}
	for _, group := range slices.Backward(t.stopped) {
		syscall.Kill(-group, syscall.SIGCONT)
	}
	t.stops, t.stopped = t.stops+1, nil
}

// release lets the output end, since the process has exited.
func (t *pty) release() {
	if t != nil {
		t.released.Do(func() { closeAll(t.theirs) })
	}
}

func (t *pty) close() {
	if t != nil {
		t.release()
		_, _ = t.input.Close(), t.output.file.Close() // the second may be closed already
	}
}
