package terminal

import (
	"encoding/binary"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/proc"
	"github.com/golaunch/golaunch/internal/role"
)

// RoleRestorer is the argument of a process that waits for ours to end, and restores
// the terminal if we have not. No code of our own runs after SIGKILL or a panic.
const RoleRestorer = "--golaunch-restorer"

// modes are what a restorer is told.
type modes struct{ Saved, Raw unix.Termios }

// A rawMode is one period in which the terminal is raw.
type rawMode struct {
	modes
	restorer *exec.Cmd // nil if it could not be started
	pipe     *os.File  // whose end tells it of ours
}

func makeRaw(keepOutput bool, log *slog.Logger) (*rawMode, error) {
	saved, err := unix.IoctlGetTermios(0, getModes)
	if err != nil {
		return nil, err
	}
	m := &rawMode{modes: modes{*saved, *saved}}
	raw := &m.Raw
	raw.Iflag &^= unix.IGNBRK | unix.BRKINT | unix.PARMRK | unix.ISTRIP | unix.INLCR | unix.IGNCR | unix.ICRNL | unix.IXON
	raw.Lflag &^= unix.ECHO | unix.ECHONL | unix.ICANON | unix.ISIG | unix.IEXTEN
	raw.Cc[unix.VMIN], raw.Cc[unix.VTIME] = 1, 0
	if keepOutput {
		raw.Oflag |= unix.OPOST | unix.ONLCR
	} else {
		raw.Oflag &^= unix.OPOST
	}
	if err := m.startRestorer(); err != nil {
		log.Warn("if golaunch is killed, the terminal will need stty sane", "error", err)
	}
	return m, m.renew()
}

func (m *rawMode) renew() error {
	if now, err := unix.IoctlGetTermios(0, getModes); err == nil && *now == m.Raw {
		return nil
	}
	return unix.IoctlSetTermios(0, setModes, &m.Raw)
}

func (m *rawMode) restore() {
	if InForeground(0) { // or else the shell has taken it, and we would be stopped
		_ = unix.IoctlSetTermios(0, setModes, &m.Saved) // fails once it has hung up
	}
	if m.restorer != nil {
		m.restorer.Process.Kill()
		_, _ = m.restorer.Wait(), m.pipe.Close()
	}
}

func (m *rawMode) startRestorer() error {
	self, err := role.Self()
	if err != nil {
		return err
	}
	r, w, err := os.Pipe()
	if err != nil {
		return err
	}
	defer r.Close()
	// In a session of its own, it gets no signal that is meant for us, and job
	// control does not keep it from the terminal.
	cmd := &exec.Cmd{
		Path: self, Args: []string{os.Args[0], RoleRestorer},
		Stdin: os.Stdin, ExtraFiles: []*os.File{r}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err = binary.Write(w, binary.NativeEndian, &m.modes); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		w.Close()
		return err
	}
	m.restorer, m.pipe = cmd, w
	return nil
}

// Restore is the main function of a restorer.
func Restore() {
	proc.Rename()
	pipe := os.NewFile(3, "pipe")
	var m modes
	if binary.Read(pipe, binary.NativeEndian, &m) != nil {
		return
	}
	_, _ = io.Copy(io.Discard, pipe)
	// A shell that was quicker has set the modes that it wants.
	if now, err := unix.IoctlGetTermios(0, getModes); err == nil && *now == m.Raw {
		_ = unix.IoctlSetTermios(0, setModes, &m.Saved) // nobody is left to tell
	}
}
