package sshlogin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"
	"time"
	"unicode"
)

// An explained error has a sentence for people and keeps its cause for
// errors.Is. With %w the cause's own jargon would be part of the sentence.
type explained struct {
	text  string
	cause error
}

func (e *explained) Error() string { return e.text }
func (e *explained) Unwrap() error { return e.cause }

// Explained tells package wire to add no words to the sentence.
func (e *explained) Explained() {}

func explain(cause error, format string, args ...any) error {
	return &explained{fmt.Sprintf(format, args...), cause}
}

func timeoutError(d time.Duration) error {
	return explain(context.DeadlineExceeded, "timed out after %v", d)
}

// cause is like [context.Cause], but its words for a deadline fit our sentences.
func cause(ctx context.Context) error {
	err := context.Cause(ctx)
	if err == context.DeadlineExceeded { //nolint:errorlint // one that is wrapped has its words
		return explain(err, "timed out")
	}
	return err
}

func isTimeout(err error) bool {
	var netErr net.Error
	return errors.As(err, &netErr) && netErr.Timeout()
}

func isHangUp(err error) bool {
	for _, end := range []error{io.EOF, io.ErrUnexpectedEOF, io.ErrClosedPipe, syscall.ECONNRESET, syscall.EPIPE} {
		if errors.Is(err, end) {
			return true
		}
	}
	return false
}

func explainDial(ctx context.Context, s *settings, err error) error {
	var dns *net.DNSError
	switch {
	case ctx.Err() != nil && !errors.Is(context.Cause(ctx), context.DeadlineExceeded):
		return context.Cause(ctx)
	case errors.As(err, &dns) && dns.IsNotFound && s.unconfigured:
		return explain(err, "the name %s does not resolve; check its spelling", s.hostName)
	case errors.As(err, &dns) && dns.IsNotFound:
		return explain(err, "the name %s does not resolve; check its spelling, or give it a HostName in ~/.ssh/config", s.hostName)
	case errors.As(err, &dns):
		return explain(err, "the name %s does not resolve, since the name server gave no answer; check its spelling and the DNS settings", s.hostName)
	case errors.Is(err, syscall.ECONNRESET): // accepted and dropped before we looked
		return droppedError{err}
	case errors.Is(err, syscall.ECONNREFUSED):
		return explain(err, "connection refused at %s; check that sshd is running on that port", s.address())
	case errors.Is(err, syscall.EHOSTUNREACH), errors.Is(err, syscall.ENETUNREACH):
		return explain(err, "no route to %s, so it is unreachable; check that the host is up and on this network", s.address())
	case isTimeout(err):
		return explain(errors.Join(err, context.DeadlineExceeded), "connecting to %s timed out; check that the host is up and that no firewall is in the way", s.address())
	}
	return fmt.Errorf("cannot connect: %w", err)
}

// aside makes another program's words fit inside a sentence, in parentheses.
func aside(text string) string {
	words := strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsPrint(r) })
	if len(words) == 0 {
		return ""
	}
	return fmt.Sprintf(" (%.400s)", strings.Join(words, " "))
}

// MayComeUp reports whether a login has failed as it would to a host that is still starting.
// A wrong key stays wrong. Opaque says that another program has made the login, whose errors tell nothing.
func MayComeUp(err error, opaque bool) bool {
	_, unreachable := errors.AsType[net.Error](err)
	return (unreachable || errors.Is(err, io.EOF) || opaque) && !errors.Is(err, ErrCannotRun)
}
