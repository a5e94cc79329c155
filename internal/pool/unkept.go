package pool

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"github.com/golaunch/golaunch/internal/proc"
	"github.com/golaunch/golaunch/internal/role"
)

// This file makes the command the keeper of the daemon on its own host, which saves a
// fifth of a short job. Whichever of the two is killed, the other cleans up.
//
// The head is no subreaper, as it has other children. It finds the daemon's
// descendants by their mark and their session instead.

// startUnkept starts the daemon as our own child. Next is the mark of the one to follow it.
func (l *local) startUnkept(next proc.Mark) error {
	notes, theirs, err := os.Pipe()
	if err != nil {
		return err
	}
	defer theirs.Close()
	if err := l.start([]string{role.Daemon, role.Unkept}, proc.ContinueWhenOrphaned(), []uintptr{theirs.Fd(), l.lines.Fd()}); err != nil {
		closeFiles(notes)
		return err
	}
	pid := l.child.Pid
	l.killAfter, l.wait = proc.FrozenAfter, func() error {
		defer notes.Close()
		state, err := l.child.Wait()
		if err == nil && state.Success() {
			return nil
		} else if err == nil {
			err = proc.DaemonFailure(state.Sys().(syscall.WaitStatus))
		}
		return errors.Join(err, next.KillEarlierAndSession(pid), l.removeFiles(notes))
	}
	return nil
}

// removeFiles has another process remove what the daemon's notes name, since
// that can hang. The process gives up in time, and explains on the daemon's stderr.
func (l *local) removeFiles(notes *os.File) error {
	cmd := &exec.Cmd{Path: l.path, Args: []string{l.name, role.Remover}, Stdin: notes, Stderr: l.stderr, SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("its files were left for the next job to remove: %w", err)
	}
	return nil
}
