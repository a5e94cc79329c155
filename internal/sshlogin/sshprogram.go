package sshlogin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/backoff"
	"github.com/golaunch/golaunch/internal/bootstrap"
	"github.com/golaunch/golaunch/internal/tail"
)

// So many ssh programs log in at a time. Each takes up to 100 ms of CPU, and one
// that goes through a jump host logs in there too, where MaxStartups is 10.
const (
	maxDirectLogins = 64
	maxJumpLogins   = 8
)

// patience is how long a login holds up others, since its host may be down.
const patience = 2 * time.Second

// startProgram has the ssh program run command at the end of r. The built-in
// client gave up at r[hop].
func (c *Client) startProgram(ctx context.Context, r route, hop int, need *needsProgram, command string, stderr io.Writer) (io.ReadWriteCloser, error) {
	ssh := []string{"ssh"}
	if a := c.account(); a.home != a.passwdHome {
		wrapper, err := writeWrapper(a.home)
		if err != nil {
			return nil, err
		}
		defer func() { _ = os.Remove(wrapper) }()
		ssh = append(ssh, "-F", wrapper)
	}
	var args []string
	for i := range r {
		s, proxy := &r[i], args
		args = slices.Concat(ssh, c.programOptions(ctx, s))
		if i == hop && need.keysRefused {
			args = append(args, "-o", "PubkeyAuthentication=no")
		}
		// With ProxyJump, the ssh for a jump host would get none of the options.
		if proxy != nil {
			args = append(args, "-o", "ProxyCommand="+proxyCommand(proxy))
		}
		if i < len(r)-1 {
			args = append(args, "-W", r[i+1].address())
		}
		args = append(args, s.target.options()...)
	}
	program := Program{
		Args:   func(script string) []string { return append(slices.Clip(args), bootstrap.LoginLine(script)) },
		Env:    append(os.Environ(), "SSH_ASKPASS_REQUIRE=never"),
		Advice: programAdvice(r.last().target.Host),
		quiet:  true,
	}

	release, err := c.awaitProgramSlot(ctx, r)
	if err != nil {
		return nil, err
	}
	defer release()
	ctx, stop := c.limit(ctx)
	defer stop()
	pauses := backoff.New(firstPause, maxPause)
	for try := 0; ; try++ {
		conn, said, err := program.start(ctx, command, stderr)
		if err == nil {
			return conn, nil
		}
		log := parseProgramLog(said)
		if !log.dropped || try == maxRetries || !pauses.Wait(ctx) {
			return nil, log.explain(err, r, hop, need, program.Advice)
		}
	}
}

func programAdvice(host string) string {
	return fmt.Sprintf(`try "ssh -o BatchMode=yes %s true"`, host)
}

func (c *Client) awaitProgramSlot(ctx context.Context, r route) (release func(), err error) {
	slots := c.directSlots
	if len(r) > 1 {
		slots = c.jumpSlots
	}
	select {
	case slots <- struct{}{}:
	case <-ctx.Done():
		return nil, cause(ctx)
	}
	free := sync.OnceFunc(func() { <-slots })
	timer := time.AfterFunc(patience, free)
	return func() { timer.Stop(); free() }, nil
}

// authLogger is the function in ssh that logs a partial success.
const authLogger = "input_userauth_failure"

// programOptions makes the ssh program do what the built-in client would: ask
// nothing, run the command and no more, and leave nothing behind.
func (c *Client) programOptions(ctx context.Context, s *settings) []string {
	// INFO is the level of the banner.
	options := slices.Concat([]string{"BatchMode=yes", "ControlMaster=no", "ClearAllForwardings=yes", "LogLevel=INFO"}, s.overrides)
	if s.acceptNew { // "no" would go on past a changed key
		options = append(options, "StrictHostKeyChecking=accept-new")
	}
	if socket := c.liveMaster(ctx, s); socket != "" {
		options = append(options, "ControlPath="+quotePath(socket))
	} else {
		options = append(options, "ControlPath=none")
	}
	if a := c.account(); a.home != a.passwdHome {
		options = append(options, "IdentityFile=none") // in place of the other home's defaults
		for _, path := range s.paths(s.identityFiles, a) {
			if _, err := os.Stat(path); err == nil || make(keyFiles).publicKey(path+".pub") != nil { // ssh complains of others
				options = append(options, "IdentityFile="+quotePath(path))
			}
		}
		for _, path := range s.paths(s.certificateFiles, a) {
			options = append(options, "CertificateFile="+quotePath(path))
		}
		var known []string
		for _, path := range s.userKnownHosts {
			known = append(known, quotePath(a.path(path)))
		}
		if known != nil {
			options = append(options, "UserKnownHostsFile="+strings.Join(known, " "))
		}
	}
	args := []string{"-T"}
	for _, option := range options {
		args = append(args, "-o", option)
	}
	return args
}

// quotePath returns a path as a word of the ssh config, in which % starts a token.
func quotePath(path string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "%", "%%").Replace(path) + `"`
}

// proxyCommand returns the value of a ProxyCommand that runs args.
func proxyCommand(args []string) string {
	var words []string
	for _, arg := range args {
		words = append(words, bootstrap.Quote(arg))
	}
	return strings.ReplaceAll(strings.Join(words, " "), "%", "%%")
}

// A programLog is what the ssh program printed in a login that failed.
type programLog struct {
	lines          []string // without those of authLogger
	passed, wanted []string // methods, after a partial success

	refused, unreachable bool
	dropped              bool // before the server's greeting, as under MaxStartups
	changed              bool // the host key
}

func parseProgramLog(text string) programLog {
	var l programLog
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if _, rest, ok := strings.Cut(line, "Authenticated "); ok && strings.HasSuffix(rest, "with partial success.") {
			method := byKey // older versions do not say
			if quoted := strings.Split(rest, `"`); len(quoted) == 3 {
				method = quoted[1]
			}
			l.passed = append(l.passed, method)
			continue
		}
		// The last line of a banner may have no newline.
		if before, _, ok := strings.Cut(line, "sshconnect2.c:"+authLogger); ok {
			line, _, _ = strings.Cut(before, "debug")
		}
		if line != "" {
			l.lines = append(l.lines, line)
		}
	}
	// A banner may say anything, but comes before ssh's own last words. A jump
	// host's are followed by two lines about the connection that it closed.
	last := l.lines[max(0, len(l.lines)-3):]
	has := func(phrases ...string) bool {
		return slices.ContainsFunc(phrases, func(p string) bool { return strings.Contains(strings.Join(last, "\n"), p) })
	}
	for _, line := range last {
		if _, methods, ok := strings.Cut(line, "Permission denied ("); ok {
			l.wanted = strings.Split(strings.TrimSuffix(methods, ")."), ",")
		}
	}
	switch {
	case has("Permission denied (", "Too many authentication failures", "Host key verification failed", "Unable to negotiate"):
		l.refused = true
	case has("ssh: connect to host", "ssh: Could not resolve", "stdio forwarding failed", "Connection timed out"):
		l.unreachable = true
	default:
		l.dropped = has("_exchange_identification: ") || len(l.lines) == 1 && has("Connection reset by ", "banner exchange: ")
		l.unreachable = l.dropped || has("Connection closed by ", "Connection reset by ")
	}
	l.changed = l.refused && strings.Contains(text, "REMOTE HOST IDENTIFICATION HAS CHANGED")
	return l
}

// explain words the error of a login by the ssh program.
func (l programLog) explain(err error, r route, hop int, need *needsProgram, advice string) error {
	if isTimeout(err) {
		return explain(context.DeadlineExceeded, "ssh, which was used since %s, timed out%s; check that the host is up, and %s",
			need.why, aside(tail.Clean(strings.Join(l.lines, " "))), advice)
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 255 || len(l.lines) == 0 {
		return fmt.Errorf("%w; ssh was used since %s", err, need.why)
	}
	// Hosts that fail in the same words share one line of the report.
	if len(r) == 1 && l.wanted != nil {
		l.lines = slices.Clone(l.lines)
		for i, line := range l.lines {
			l.lines[i] = strings.Replace(line, r[0].user+"@"+r[0].hostName+": ", "", 1)
		}
		advice = programAdvice("HOST")
	}
	var text string
	switch last := l.lines[len(l.lines)-1]; {
	case need.failure != nil && len(r) == 1 && l.wanted != nil && l.passed == nil: // the failure has the banner
		text = fmt.Sprintf("%v; ssh was tried too, since %s, and failed%s", need.failure, need.why, aside(tail.Clean(last)))
	default:
		text = fmt.Sprintf("ssh, which was used since %s, failed with %s; %s", need.why, strconv.Quote(shorten(strings.Join(l.lines, "\n"))), advice)
		if l.changed {
			text = "a host key has changed: " + text
		} else if l.passed != nil && l.wanted != nil {
			text = wantsMore(r[hop].user, l.passed, l.wanted) + ": " + text
		}
	}
	switch {
	case l.refused:
		err = refusedError{err}
	case l.unreachable: // as the built-in client's error would be, for a caller that waits for hosts
		if last := l.lines[len(l.lines)-1]; len(r) == 1 && strings.HasSuffix(last, ": Connection refused") {
			err = errors.Join(err, syscall.ECONNREFUSED) // it may be the head, which needs no sshd
		}
		err = &net.OpError{Op: "dial", Net: "tcp", Err: err}
	}
	return &explained{text, err}
}
