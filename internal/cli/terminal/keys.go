package terminal

import (
	"errors"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// The key after escape is for golaunch. It is telnet's Ctrl-], since ssh would take ~ for itself.
const (
	escape     = 0x1d
	keyQuit    = 'q'
	keySuspend = 'z'
)

// maxWaiting is how many reads may wait for a broken link, or for a process that
// reads none, before the escape is no longer seen.
const maxWaiting = 4096

// An escaper takes our own keys out of the input.
type escaper struct{ escaped bool }

// filter returns the keys for the process, and those that followed an escape.
// Two escapes stand for one, and one before any other key for itself.
func (e *escaper) filter(keys []byte) (theirs, ours []byte) {
	for _, key := range keys {
		escaped := e.escaped
		e.escaped = key == escape && !escaped
		switch {
		case e.escaped:
		case escaped && (key == keyQuit || key == keySuspend):
			ours = append(ours, key)
		case escaped && key != escape:
			theirs = append(theirs, escape, key)
		default:
			theirs = append(theirs, key)
		}
	}
	return theirs, ours
}

// readKeys returns when the terminal has hung up.
func (t *Terminal) readKeys() {
	waiting := make(chan []byte, maxWaiting)
	defer close(waiting)
	go func() {
		for keys := range waiting {
			if to := t.current(); to != nil {
				_, _ = to.Write(keys) // its Wait reports a broken stream
			}
		}
	}()
	var e escaper
	quit := syscall.SIGTERM // a debugger outlives SIGINT
	for buf := make([]byte, 4<<10); ; {
		n, err := t.keys.Read(buf)
		if ctrlD := errors.Is(err, io.EOF) && term.IsTerminal(0); err != nil && !ctrlD {
			return
		}
		theirs, ours := e.filter(buf[:n])
		if len(theirs) > 0 {
			waiting <- theirs
		}
		for _, key := range ours {
			if key == keySuspend {
				suspend()
			} else {
				syscall.Kill(os.Getpid(), quit)
				quit = syscall.SIGINT // which skips the grace period of a job that is being stopped
			}
		}
	}
}

// suspend does what Ctrl-Z would. A shell waits for all of a pipeline to stop.
func suspend() {
	target := os.Getpid()
	if group, err := unix.IoctlGetInt(0, unix.TIOCGPGRP); err == nil && group == syscall.Getpgrp() {
		target = -group
	}
	syscall.Kill(target, syscall.SIGTSTP)
}
