package rankd

import (
	"os"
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
	stopping bool // stopForeground waits for the terminal's process
	stopped  int  // the process group that it has stopped
}

func openPty(size remoteio.Size) (*pty, error) {
	ours, theirs, err := keyboardTerminal(int(size.Rows), int(size.Columns))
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

// stopForeground reaches a program to which gdb or a shell has given a process group of its own.
// It waits until that parent has stopped, which could otherwise still learn of its child's stop.
func (t *pty) stopForeground(d *daemon, parent int) {
	if t == nil {
		return
	}
	t.stopping = true
	go func() {
		proc.AwaitStop(parent, time.Second)
		d.locked(func() {
			if t.stopping {
				t.stopGroup()
			}
		})
	}()
}

func (t *pty) stopGroup() {
	raw, _ := t.input.SyscallConn()    // fails only for a nil file
	_ = raw.Control(func(fd uintptr) { // fails once it is closed
		if group, err := unix.IoctlGetInt(int(fd), unix.TIOCGPGRP); err == nil && group > 1 {
			t.stopped = group
			syscall.Kill(-t.stopped, syscall.SIGSTOP)
		}
	})
}

func (t *pty) continueForeground() {
	if t == nil {
		return
	}
	if t.stopped != 0 {
		syscall.Kill(-t.stopped, syscall.SIGCONT)
	}
	t.stopping, t.stopped = false, 0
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
