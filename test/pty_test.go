//go:build linux

package test

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// A terminal is the keyboard of a job's terminal. The screen is the job's stdout.
type terminal struct {
	*job
	master *os.File
}

// onTerminal gives the job a controlling terminal for all three streams.
func (j *job) onTerminal() *terminal {
	j.t.Helper()
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	check(j.t, err)
	term := &terminal{j, os.NewFile(uintptr(fd), "ptmx")}
	j.t.Cleanup(func() { term.master.Close() })
	check(j.t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	check(j.t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 40, Col: 200}))
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	check(j.t, err)
	slave, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	check(j.t, err)
	if id := j.SysProcAttr.Credential; id != nil {
		check(j.t, slave.Chown(int(id.Uid), int(id.Gid)))
	}
	j.Stdin, j.Stdout, j.Stderr = slave, slave, slave
	j.SysProcAttr.Setctty = true
	j.setenv("TERM=xterm")
	j.drain = func() {
		_, _ = io.Copy(&j.stdout, term.master) // a terminal ends with an error
	}
	return term
}

// inShell starts an interactive shell on a terminal. There, "$@" is golaunch's
// command line.
func (j *job) inShell() *terminal {
	j.t.Helper()
	j.Args = append([]string{"bash", "--norc", "--noediting", "+o", "history", "-is", "--"}, j.Args...)
	j.Path = "/bin/bash"
	term := j.setenv("PS1=shell> ").onTerminal()
	term.start().await(1, "shell> ")
	return term
}

// press types keys.
func (t *terminal) press(keys string) *terminal {
	t.t.Helper()
	_, err := t.master.WriteString(keys)
	check(t.t, err)
	return t
}

// shows checks what has been on the screen.
func (t *terminal) shows(text string) {
	t.t.Helper()
	if !strings.Contains(t.stdout.String(), text) {
		t.fatalf("the terminal did not show %q", text)
	}
}

// control calls f with the terminal's descriptor.
func (t *terminal) control(f func(fd int) error) {
	t.t.Helper()
	raw, err := t.master.SyscallConn()
	check(t.t, err)
	check(t.t, raw.Control(func(fd uintptr) { err = f(int(fd)) }))
	check(t.t, err)
}

func (t *terminal) resize(rows, columns uint16) *terminal {
	t.t.Helper()
	t.control(func(fd int) error {
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: columns})
	})
	return t
}

func (t *terminal) modes() unix.Termios {
	t.t.Helper()
	var modes *unix.Termios
	t.control(func(fd int) (err error) {
		modes, err = unix.IoctlGetTermios(fd, unix.TCGETS)
		return err
	})
	return *modes
}

func (t *terminal) hasModes(want unix.Termios) {
	t.t.Helper()
	if got := t.modes(); got != want {
		t.fatalf("the terminal has the modes %+v, want %+v", got, want)
	}
}

const (
	ctrlBracket = "\x1d"
	ctrlC       = "\x03"
	ctrlD       = "\x04"
	ctrlZ       = "\x1a"
)
