// Package terminal lends the user's terminal, which is stdin, to a process on
// another host. It sees to it that the terminal gets its modes back, however this
// process ends.
package terminal

import (
	"io"
	"log/slog"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/golaunch/golaunch/internal/remoteio"
)

// A Terminal is raw while it is lent and we are in the foreground. A process has one at most.
type Terminal struct {
	keys       io.Reader
	keepOutput bool
	log        *slog.Logger
	begin      sync.Once

	mu       sync.Mutex
	borrower *remoteio.Client
	raw      *rawMode // nil while it has the user's modes
	closed   bool
}

// New returns the terminal, and changes nothing yet. With keepOutput it goes on
// starting a new line at each newline, as others who write to it expect.
func New(keys io.Reader, keepOutput bool, log *slog.Logger) *Terminal {
	return &Terminal{keys: keys, keepOutput: keepOutput, log: log}
}

// Describe returns what the other host must know of the terminal.
func Describe() *remoteio.Terminal {
	t := &remoteio.Terminal{Size: size(), Type: os.Getenv("TERM"), Stderr: term.IsTerminal(2)}
	if modes, err := unix.IoctlGetTermios(0, getModes); err == nil {
		t.Erase = modes.Cc[unix.VERASE]
	}
	return t
}

func size() remoteio.Size {
	if s, err := unix.IoctlGetWinsize(0, unix.TIOCGWINSZ); err == nil && s.Row > 0 && s.Col > 0 {
		return remoteio.Size{Rows: s.Row, Columns: s.Col}
	}
	return remoteio.Size{Rows: 24, Columns: 80}
}

// Lend sends all keys and changes of size to a process from now on.
func (t *Terminal) Lend(to *remoteio.Client) {
	t.update(func() { t.borrower = to })
	t.begin.Do(func() { // these end with the process, since a Read cannot be interrupted
		changes := make(chan os.Signal, 1)
		signal.Notify(changes, syscall.SIGWINCH, syscall.SIGCONT)
		go t.followSize(changes)
		go t.followForeground()
		go t.readKeys()
	})
	_ = to.Resize(size()) // its Wait reports a broken stream
}

// Reclaim undoes Lend, unless another process has the terminal by now.
func (t *Terminal) Reclaim(from *remoteio.Client) {
	t.update(func() {
		if t.borrower == from {
			t.borrower = nil
		}
	})
}

// Close restores the terminal for good.
func (t *Terminal) Close() { t.update(func() { t.closed = true }) }

// WhileRestored calls f, which may stop the process, with the user's modes in force.
// It allows for a nil Terminal.
func (t *Terminal) WhileRestored(f func()) {
	if t == nil {
		f()
		return
	}
	t.update(func() {
		t.restore()
		f()
	})
}

// update makes a change, and then gives the terminal the modes that are due.
func (t *Terminal) update(change func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change()
	var err error
	switch {
	case t.borrower == nil || t.closed || !InForeground(0):
		t.restore()
	case t.raw == nil:
		t.raw, err = makeRaw(t.keepOutput, t.log)
	default:
		err = t.raw.renew()
	}
	if err != nil {
		t.log.Debug("cannot make the terminal raw", "error", err) // it has hung up
		t.closed = true
	}
}

func (t *Terminal) restore() {
	if t.raw != nil {
		t.raw.restore()
		t.raw = nil
	}
}

func (t *Terminal) current() *remoteio.Client {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.borrower
}

// followForeground has to poll, since nothing tells a running process of fg.
// It also undoes what a shell has done while SIGSTOP held us.
func (t *Terminal) followForeground() {
	for range time.Tick(200 * time.Millisecond) {
		t.update(func() {})
	}
}

func (t *Terminal) followSize(changes <-chan os.Signal) {
	for range changes {
		if to := t.current(); to != nil {
			_ = to.Resize(size())
		}
	}
}

// InForeground reports whether a terminal is ours to use. One that does not
// control this process has no foreground, and always is.
func InForeground(fd int) bool {
	group, err := unix.IoctlGetInt(fd, unix.TIOCGPGRP)
	return err != nil || group == syscall.Getpgrp()
}
