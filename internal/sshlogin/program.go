package sshlogin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os/exec"
	"strconv"
	"strings"
	"sync"

	"github.com/golaunch/golaunch/internal/bootstrap"
	"github.com/golaunch/golaunch/internal/rankenv"
	"github.com/golaunch/golaunch/internal/tail"
)

// Args returns the arguments by which the ssh program would reach t.
func (t Target) Args() ([]string, error) {
	if err := t.check(); err != nil {
		return nil, err
	}
	host := t.Host
	if t.User != "" {
		// A wrapper may well hand its arguments to a shell.
		if !plain(t.User) {
			return nil, fmt.Errorf("the user name %q cannot safely be given to a remote shell; put it in the ssh config", t.User)
		}
		host = t.User + "@" + host
	}
	if t.Port != 0 {
		return []string{"-p", strconv.Itoa(t.Port), host}, nil
	}
	return []string{host}, nil
}

// ErrCannotRun is in the error of a [Program] that could not be started, whatever the host.
var ErrCannotRun = errors.New("cannot run")

// A Program runs scripts on a host, as ssh and srun do.
type Program struct {
	// Args returns the command line that runs script.
	Args func(script string) []string

	Env    []string
	Advice string // what to try when the program fails

	// Stderr, if set, also gets all that the program says, however its start ends.
	Stderr io.Writer

	quiet bool // drop what it prints during a good start, such as a banner
}

// Start is like [Client.Start], but p does the login, and script is for /bin/sh.
// It returns once the script has shown that it runs and can hear us.
//
// The program's own words about a failed start are in the error, and only
// what follows a good one is copied to stderr.
func (p Program) Start(ctx context.Context, script string, stderr io.Writer) (io.ReadWriteCloser, error) {
	conn, _, err := p.start(ctx, script, stderr)
	return conn, err
}

// start is Start, and also returns all that is kept of a failed program's stderr.
func (p Program) start(ctx context.Context, script string, stderr io.Writer) (_ io.ReadWriteCloser, output string, _ error) {
	if ctx.Err() != nil {
		return nil, "", cause(ctx)
	}
	args := p.Args(bootstrap.Greeting + script)
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env = p.Env
	if _, ok := rankenv.Lookup(p.Env, "SSH_ASKPASS_REQUIRE"); !ok {
		// Lacking a terminal, ssh would ask on a display that nobody may watch.
		cmd.Env = append(cmd.Environ(), "SSH_ASKPASS_REQUIRE=never")
	}
	said := &heldWriter{held: tail.New(4 << 10)}
	cmd.Stderr = said
	if p.Stderr != nil {
		cmd.Stderr = io.MultiWriter(said, p.Stderr)
	}
	c, err := startChild(cmd)
	if err != nil {
		return nil, "", fmt.Errorf("%w %s: %w; %s", ErrCannotRun, args[0], rootCause(err), p.Advice)
	}

	stop := context.AfterFunc(ctx, c.abandon)
	err = bootstrap.Greet(c)
	inTime := stop()
	if err == nil && inTime {
		if p.quiet {
			said.held.Reset()
		}
		said.release(stderr)
		return c, "", nil
	}
	outcome := c.Close()
	return nil, said.held.Raw(), p.explain(ctx, c.name, inTime, err, outcome, said.stderrTail())
}

// explain takes a start whose greeting ended with err, and its program with outcome.
func (p Program) explain(ctx context.Context, name string, inTime bool, err, outcome error, words string) error {
	switch {
	case !inTime && !isTimeout(cause(ctx)):
		return cause(ctx)
	case !inTime:
		return explain(cause(ctx), "%s %v%s; %s, and check that it passes its standard input on", name, cause(ctx), words, p.Advice)
	case !errors.Is(err, io.EOF):
		return fmt.Errorf("through %s, %w", name, err)
	case outcome != nil:
		return fmt.Errorf("%w%s; %s", outcome, words, p.Advice)
	}
	return fmt.Errorf("through %s, %w%s; check that it runs its last argument on the host", name, err, words)
}

// rootCause strips the name of the program, which our sentence already has.
func rootCause(err error) error {
	if e, ok := errors.AsType[*exec.Error](err); ok {
		err = e.Err
	}
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		err = e.Err
	}
	return err
}

// A heldWriter keeps what is written to it until it is released.
type heldWriter struct {
	mu   sync.Mutex
	held *tail.Buffer
	w    io.Writer
}

// Write never fails, since the program would then block or die.
func (h *heldWriter) Write(p []byte) (int, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.w == nil {
		return h.held.Write(p)
	}
	_, _ = h.w.Write(p)
	return len(p), nil
}

// release sends all text, past and future, to w, which may be nil.
func (h *heldWriter) release(w io.Writer) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.w = w
	if w != nil {
		_, _ = io.WriteString(w, h.held.String())
	}
}

func (h *heldWriter) stderrTail() string {
	return aside(strings.Join(h.held.Lines(3), " "))
}
