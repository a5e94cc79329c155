package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/golaunch/golaunch/internal/cli/call"
	"github.com/golaunch/golaunch/internal/cli/terminal"
	"github.com/golaunch/golaunch/internal/pipes"
	"github.com/golaunch/golaunch/internal/plainlog"
	"github.com/golaunch/golaunch/internal/words"
	"github.com/golaunch/golaunch/launcher"
)

// A console shares stderr among the ranks, the log, the progress line and the
// report, so that each of our own lines starts on a line of its own.
type console struct {
	interrupted atomic.Bool // the user wants us gone, whether or not stderr is read

	ignoresEndings func() bool // nil unless the job serves a singleton

	shipping   atomic.Pointer[func() (have, need int64)] // nil unless the job ships files
	collecting atomic.Pointer[func() int64]              // nil unless it has results

	// In a process that answers a call, these replace stdout and stderr. Our own
	// lines go to the caller for as long as that takes them.
	out, err io.Writer
	caller   *call.Listener

	terminal *terminal.Terminal // nil without --interactive

	mu         sync.Mutex
	midLine    bool
	last       source // of what has been written
	progress   bool   // the progress line is showing
	noProgress bool
}

var (
	fd0 = pipes.Inherited{File: os.Stdin}
	fd1 = pipes.Inherited{File: os.Stdout}
	fd2 = pipes.Inherited{File: os.Stderr}
)

func newConsole() *console { return &console{err: fd2} }

// A source is one of those whose lines a console keeps apart.
type source int

const (
	fromRanks  source = iota
	fromStdout        // of a job that has kept it apart from its stderr
	fromUs
)

// Write passes on what ranks wrote.
func (c *console) Write(p []byte) (int, error) { return c.write(p, fromRanks) }

func (c *console) write(p []byte, from source) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if from == fromUs && c.caller != nil {
		if n, err := c.caller.Log.Write(p); err == nil {
			return n, nil
		}
	}
	c.clearProgress()
	if len(p) > 0 {
		if c.midLine && (from == fromUs || from != c.last) {
			_, _ = io.WriteString(c.err, "\n") // an error will recur below
		}
		c.midLine, c.last = p[len(p)-1] != '\n', from
	}
	return c.err.Write(p)
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// diagnostics returns the writer for our own lines.
func (c *console) diagnostics() io.Writer {
	return printable{writerFunc(func(p []byte) (int, error) { return c.write(p, fromUs) })}
}

// ownStdout is for all that we print on stdout ourselves, and not for the ranks.
var ownStdout io.Writer = printable{fd1}

// A printable writer spells out control codes, which come with the names of
// files, hosts and programs. Each Write must hold whole characters.
type printable struct{ w io.Writer }

func (p printable) Write(text []byte) (int, error) {
	if _, err := io.WriteString(p.w, words.Printable(string(text))); err != nil {
		return 0, err
	}
	return len(text), nil
}

func (c *console) logger(level slog.Level) *slog.Logger {
	return slog.New(plainlog.New(c.diagnostics(), level))
}

// stdout returns the writer for the ranks' stdout. It is the console itself if
// both go to one file, which tells the launcher to keep their lines apart.
func (c *console) stdout() io.Writer {
	if c.out != nil {
		return c.out
	}
	out, err1 := os.Stdout.Stat()
	errs, err2 := os.Stderr.Stat()
	if err1 == nil && err2 == nil && os.SameFile(out, errs) {
		return c
	}
	return &pipes.Widening{File: os.Stdout}
}

// stderr returns the writer for the ranks' stderr, given that for their stdout.
// A job that was left in the background outlasts its terminal, unless stdout goes there too.
func (c *console) stderr(stdout io.Writer) io.Writer {
	if stdout == io.Writer(c) || c.out != nil || !term.IsTerminal(2) {
		return c
	}
	return writerFunc(func(p []byte) (int, error) {
		n, err := c.Write(p)
		if errors.Is(err, syscall.EIO) {
			return len(p), nil
		}
		return n, err
	})
}

// keptStdout is like stdout, for that of a detached job, which no launcher merges with its stderr.
func (c *console) keptStdout() io.Writer {
	if w := c.stdout(); w != io.Writer(c) {
		return w
	}
	return writerFunc(func(p []byte) (int, error) { return c.write(p, fromStdout) })
}

// report prints lines of our own.
func (c *console) report(text string) {
	_ = c.unlessStalled(func() error { // there is nowhere left to complain
		_, err := io.WriteString(c.diagnostics(), text)
		return err
	})
}

// writeUnlessStalled writes in pieces, so that a slow reader is not taken for one that has stalled.
func (c *console) writeUnlessStalled(w io.Writer, text string) error {
	for piece := range slices.Chunk([]byte(text), 4<<10) {
		err := c.unlessStalled(func() error {
			_, err := w.Write(piece)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// unlessStalled calls write, but gives up on a reader that has stalled once the user has interrupted us.
func (c *console) unlessStalled(write func() error) error {
	done := make(chan error, 1)
	go func() { done <- write() }()
	for {
		select {
		case err := <-done:
			return err
		case <-time.After(500 * time.Millisecond):
			if c.interrupted.Load() {
				return errors.New("a signal came while nobody was reading it")
			}
		}
	}
}

// showProgress keeps a count of ready hosts on the terminal during a slow launch.
func (c *console) showProgress(ctx context.Context, job *launcher.Job) {
	if c.caller == nil && !term.IsTerminal(2) {
		return
	}
	for wait := time.Second; ; wait = 100 * time.Millisecond {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		switch s := job.Status(); {
		case s.State == launcher.Waiting:
			c.setProgress(ctx, "waiting for free slots in the pool; golaunch --status shows its jobs")
		case s.State == launcher.Pending:
			c.setProgress(ctx, "waiting for the pool's hosts; golaunch --status shows how many are up")
		case s.HostsReady < s.Hosts && s.State == launcher.Starting:
			c.setProgress(ctx, fmt.Sprintf("%d of %d hosts ready%s", s.HostsReady, s.Hosts, c.shipped()))
		default:
			c.setProgress(ctx, "")
			c.showResults(ctx)
			return
		}
	}
}

// showResults keeps a count on the terminal while results arrive, lest that be taken for a hang.
func (c *console) showResults(ctx context.Context) {
	progress, shown := c.collecting.Load(), false
	for last := int64(0); progress != nil; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Second):
		}
		if now := (*progress)(); now > last {
			c.setProgress(ctx, words.Size(now)+" of results collected")
			last, shown = now, true
		} else if shown {
			c.setProgress(ctx, "")
			shown = false
		}
	}
}

// shipped returns the end of the progress line.
func (c *console) shipped() string {
	if progress := c.shipping.Load(); progress != nil {
		if have, need := (*progress)(); need > 0 {
			return fmt.Sprintf(", %s of %s shipped", words.Size(have), words.Size(need))
		}
	}
	return ""
}

// setProgress replaces the progress line, here or at the caller's. Empty text
// removes it, and so does any once ctx has ended, since the report may have been printed.
func (c *console) setProgress(ctx context.Context, text string) {
	if c.caller != nil {
		c.caller.Progress(text)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clearProgress()
	if text != "" && !c.noProgress && ctx.Err() == nil && term.IsTerminal(2) && terminal.InForeground(2) {
		_, _ = os.Stderr.WriteString("golaunch: " + words.Printable(text))
		c.progress = true
	}
}

func (c *console) clearProgress() {
	if c.progress {
		_, _ = os.Stderr.WriteString("\r\x1b[K")
		c.progress = false
	}
}

// endProgress removes the progress line for good, since it would be drawn over a rank's prompt.
func (c *console) endProgress() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clearProgress()
	c.noProgress = true
}

// A terminalReader reads stdin only while we are in the foreground, since a
// job that was started with & must not be stopped for reading.
type terminalReader struct{}

func newStdin() io.Reader {
	if flags, _ := unix.FcntlInt(0, unix.F_GETFL, 0); !term.IsTerminal(0) || flags&unix.O_ACCMODE == unix.O_WRONLY {
		return fd0
	}
	signal.Ignore(syscall.SIGTTIN) // makes such a read fail with EIO
	return terminalReader{}
}

func (terminalReader) Read(p []byte) (int, error) {
	for {
		// A Read that was waiting would take a line from the shell, if that has got the terminal back since.
		_, err := unix.Poll([]unix.PollFd{{Fd: 0, Events: unix.POLLIN}}, -1)
		if errors.Is(err, syscall.EINTR) {
			continue
		}
		n, err := fd0.Read(p)
		if !errors.Is(err, syscall.EIO) {
			return n, err
		}
		if !term.IsTerminal(0) {
			return 0, io.EOF // it has hung up
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// terminalSize returns the size of the ranks' terminal.
func terminalSize() *launcher.TerminalSize {
	if columns, rows, err := term.GetSize(1); err == nil {
		return &launcher.TerminalSize{Rows: rows, Columns: columns}
	}
	return &launcher.TerminalSize{Rows: 24, Columns: 80}
}
