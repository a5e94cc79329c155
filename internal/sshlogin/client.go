// Package sshlogin runs a command on a host as the ssh program would, but
// inside this process, so that hundreds of logins cost little more than their
// handshakes.
//
// A login has three steps. The user's ssh config turns a [Target] into a route:
// the settings of each jump host and of the host itself. Each hop is then
// connected, checked against known_hosts and offered the user's keys. Last,
// the command starts on the connection's only session.
//
// Whatever logins can share, a [Client] does once: asking "ssh -G" about hosts
// that the config treats alike, reading keys and known_hosts files, and
// connecting to the agent and to jump hosts. A Client may last for weeks, so all
// but the config are checked again when a later login needs them. Nothing ever prompts.
//
// Where the ssh program has a means that this client lacks, such as Kerberos, a
// Client hands the login to that. It never does for a changed or revoked host key.
//
// [StartWith] logs in with credentials held in memory, and a [Program]
// leaves the login to another program.
package sshlogin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"runtime"
	"strings"
	"sync"
	"time"
	"unicode"

	"golang.org/x/crypto/ssh/agent"
)

// A Target names a host, or an alias from the ssh config.
// User and Port override the config unless they are zero.
type Target struct {
	Host, User string
	Port       int
}

// Options adjusts a [Client]. The zero value is ready to use.
type Options struct {
	// Logger receives diagnostics. Nil discards them.
	Logger *slog.Logger

	// Timeout limits each login, from connecting until the command has
	// started. One that goes on to the ssh program gets as long again.
	// Zero means no limit.
	Timeout time.Duration
}

// A Client logs in to the hosts of one run.
// Its methods may be called from many goroutines.
type Client struct {
	log     *slog.Logger
	timeout time.Duration
	maxAge  time.Duration // how long what logins share is used without a check
	tasks   *tasks
	account func() account
	given   *credentials // if set, used in place of the user's files

	nsswitch string // the path of nsswitch.conf

	sshSlots chan struct{} // bounds the "ssh -G" processes
	survey   memo[struct{}, *survey]
	configs  memo[class, *answer]

	agents   memo[string, agent.Agent]
	keyrings memo[string, *keyring]
	known    memo[string, *knownHosts]
	jumps    memo[string, *jump]

	history                *history
	trials                 trials
	asksQuestions          sync.Map      // the groups whose keyboard-interactive step does
	directSlots, jumpSlots chan struct{} // bound the logins by the ssh program, and getent
}

// New returns a Client. It does no I/O.
func New(opts Options) *Client {
	if opts.Logger == nil {
		opts.Logger = slog.New(slog.DiscardHandler)
	}
	return &Client{
		log:      opts.Logger,
		timeout:  opts.Timeout,
		maxAge:   time.Second,
		tasks:    newTasks(),
		account:  sync.OnceValue(currentAccount),
		nsswitch: "/etc/nsswitch.conf",
		sshSlots: make(chan struct{}, 2*runtime.GOMAXPROCS(0)),

		history:     newHistory(),
		directSlots: make(chan struct{}, maxDirectLogins),
		jumpSlots:   make(chan struct{}, maxJumpLogins),
	}
}

// Start logs in to t and starts command, which is one line, in the login shell.
// That may be by way of /bin/sh, so both must read it alike. The context
// governs only the start. The result reads the command's standard output and
// writes its standard input. Its standard error is copied to stderr, which may
// be nil and should not block.
//
// Read returns [io.EOF] only when the command ended its output; a broken
// connection gives another error. Close drops the connection and unblocks Read
// and Write, and may be called repeatedly and concurrently. If the command or
// the connection had already ended by itself, Close first lets stderr drain
// and returns the reason, which is nil for exit status 0.
//
// Errors do not name t, since the caller knows it.
func (c *Client) Start(ctx context.Context, t Target, command string, stderr io.Writer) (io.ReadWriteCloser, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(c.tasks.ctx, func() { cancel(errClosed) })()

	route, err := c.route(ctx, t, 0)
	if err != nil {
		return nil, err
	}
	return c.startEither(ctx, route, command, stderr)
}

func (c *Client) start(ctx context.Context, r route, command string, stderr io.Writer) (io.ReadWriteCloser, error) {
	ctx, stop := c.limit(ctx)
	defer stop()
	conn, err := c.login(ctx, r)
	if err != nil {
		return nil, err
	}
	s, err := startSession(ctx, conn, command, stderr)
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Warm begins to read the config for a login to t, so that the caller can do
// other work meanwhile. Start reports any error.
func (c *Client) Warm(t Target) {
	_ = c.tasks.start(func() { _, _ = c.resolve(c.tasks.ctx, t) })
}

// Close ends starts in progress and closes the connections to the agent and to
// jump hosts, and with them any login that goes through one.
func (c *Client) Close() error {
	c.tasks.close()
	return nil
}

// limit applies the Client's timeout to ctx.
func (c *Client) limit(ctx context.Context) (context.Context, context.CancelFunc) {
	if c.timeout <= 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, c.timeout, timeoutError(c.timeout))
}

// check refuses what ssh would read as an option or as more than a host name.
func (t Target) check() error {
	switch {
	case t.Host == "" || !plain(t.Host) || strings.Contains(t.Host, "@") || strings.Contains(t.Host, "://"):
		return fmt.Errorf("%q is not a valid host name", t.Host)
	case strings.HasPrefix(t.User, "-") || strings.ContainsFunc(t.User, unicode.IsControl):
		return fmt.Errorf("%q is not a valid user name", t.User)
	case t.Port < 0 || t.Port > 65535:
		return errors.New("the port must be between 1 and 65535")
	}
	return nil
}

// plain reports whether s means nothing special to a shell or an option parser.
func plain(s string) bool {
	return !strings.HasPrefix(s, "-") && !strings.ContainsFunc(s, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_.:/%+@=", r)
	})
}
