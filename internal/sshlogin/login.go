package sshlogin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/golaunch/golaunch/internal/backoff"
)

// A connection is an authenticated SSH connection and what it runs over.
type connection struct {
	*ssh.Client
	transport net.Conn
}

// drop ends the connection without a word to the peer, which may be gone.
func (c *connection) drop() {
	_ = c.transport.Close()
	_ = c.Wait()
}

// A busy sshd drops some of the connections beyond its MaxStartups, at random.
// These pauses add up to about three seconds.
const (
	maxRetries = 8
	firstPause = 25 * time.Millisecond
	maxPause   = 800 * time.Millisecond
)

// A droppedError is a connection that ended before the server showed its key.
type droppedError struct{ cause error }

func (e droppedError) Error() string { return "the connection was dropped before the login began" }
func (e droppedError) Unwrap() error { return e.cause }

// credentials are how the two ends of a login prove who they are.
type credentials struct {
	config  ssh.ClientConfig
	ring    *keyring // if set, used in place of config.Auth
	refusal func(p progress, cause error) error
}

// credentialsFor gathers the user's keys and known hosts, unless the Client
// was given credentials.
func (c *Client) credentialsFor(ctx context.Context, r route) (*credentials, error) {
	if c.given != nil {
		return c.given, nil
	}
	s := r.last()
	check, ring, err := c.prepare(ctx, s)
	if err != nil {
		return nil, err
	}
	// The command may revoke a key that the files list, so ssh has the last word.
	// But ssh would let it overrule them, so a changed key is looked for first.
	var afterCheck error
	if s.hasKnownHostsCommand {
		afterCheck = &needsProgram{why: "the ssh config sets KnownHostsCommand"}
		if !check.listsHost() {
			return nil, afterCheck
		}
	}
	return &credentials{
		config: ssh.ClientConfig{
			Config:            s.transportConfig(),
			User:              s.user,
			HostKeyAlgorithms: check.algorithms(),
			HostKeyCallback: func(_ string, remote net.Addr, key ssh.PublicKey) error {
				address := ""
				if tcp, ok := remote.(*net.TCPAddr); ok && len(r) == 1 {
					address = tcp.String()
				}
				return cmp.Or(check.verify(key, address), afterCheck)
			},
		},
		ring:    ring,
		refusal: func(p progress, cause error) error { return s.explainRefusal(ring, p, cause) },
	}, nil
}

// prepare reads what the built-in client needs for s, if that can log in at all.
func (c *Client) prepare(ctx context.Context, s *settings) (*hostCheck, *keyring, error) {
	if s.programReason != "" {
		return nil, nil, &needsProgram{why: s.programReason}
	}
	check, err := c.newHostCheck(ctx, s)
	if err != nil {
		return nil, nil, err
	}
	if check.algorithms() == nil { // x/crypto would use its defaults
		return nil, nil, &needsProgram{why: "the built-in client has none of the HostKeyAlgorithms"}
	}
	ring, err := c.keyringFor(ctx, s)
	return check, ring, err
}

// login connects to the last host of r. Its error holds a [hopError].
func (c *Client) login(ctx context.Context, r route) (*connection, error) {
	s := r.last()
	if s.expectsOtherMethod() {
		waiting, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		finish := c.trials.await(waiting, fmt.Sprint(len(r), s.group()))
		defer finish()
	}
	if err := c.history.predict(s); err != nil {
		return nil, hopError{err, len(r) - 1}
	}
	conn, err := c.connect(ctx, r)
	if errors.As(err, new(hopError)) { // a jump host's
		return nil, err
	}
	c.history.learn(s, err)
	if err != nil {
		return nil, hopError{err, len(r) - 1}
	}
	return conn, nil
}

// connect tries again while the server drops connections.
func (c *Client) connect(ctx context.Context, r route) (*connection, error) {
	s := r.last()
	creds, err := c.credentialsFor(ctx, r)
	if err != nil {
		return nil, err
	}
	pauses := backoff.New(firstPause, maxPause)
	for try := 0; ; try++ {
		c.log.Debug("connecting", "host", s.target.Host, "address", s.address(), "user", s.user, "try", try+1)
		var conn *connection
		transport, err := c.dial(ctx, r)
		if err == nil {
			conn, err = c.handshake(ctx, transport, s, creds)
		}
		if err == nil {
			c.log.Debug("logged in", "host", s.target.Host)
			return conn, nil
		}
		// A jump host's login has had its own retries, and its error is wrapped.
		_, dropped := err.(droppedError) //nolint:errorlint // see above
		proxy, isProxy := transport.(*proxyConn)
		if isProxy {
			dropped = proxy.wasDropped() // any failure of a ProxyCommand looks like a dropped connection
		}
		switch {
		case dropped && try < maxRetries && pauses.Wait(ctx):
			continue
		case isProxy:
			return nil, proxy.explain(err)
		case !dropped:
			return nil, err
		case try < maxRetries:
			err = fmt.Errorf("%w, and then %w", err, cause(ctx))
		}
		return nil, fmt.Errorf("%w; check that %s is an SSH server, and its MaxStartups", err, s.address())
	}
}

// handshake authenticates both ends. It closes transport if it fails.
func (c *Client) handshake(ctx context.Context, transport net.Conn, s *settings, creds *credentials) (*connection, error) {
	var o observer
	config := creds.config
	if creds.ring != nil {
		var done func()
		config.Auth = []ssh.AuthMethod{creds.ring.offer(&o)}
		config.AuthCallback, done = c.passQuestions(ctx, s)
		defer done()
	}

	// The handshake takes no context. Closing the transport ends it, except
	// while it waits for the agent, so it runs as a task that we can leave.
	var client *ssh.Client
	done := make(chan error, 1)
	err := c.tasks.start(func() {
		conn, channels, requests, err := ssh.NewClientConn(transport, s.address(), o.watch(config))
		if err == nil {
			client = ssh.NewClient(conn, channels, requests)
		}
		done <- err
	})
	if err == nil {
		select {
		case err = <-done:
		case <-ctx.Done():
			err = cause(ctx)
		}
	}
	if err == nil {
		return &connection{client, transport}, nil
	}
	_ = transport.Close()

	p := o.result()
	return nil, p.withBanner(explainHandshake(ctx, err, s, creds, p))
}

func explainHandshake(ctx context.Context, err error, s *settings, creds *credentials, p progress) error {
	if refused, ok := errors.AsType[hostKeyError](err); ok {
		return refused.error
	}
	if mismatch, ok := errors.AsType[*ssh.AlgorithmNegotiationError](err); ok {
		return s.explainMismatch(mismatch)
	}
	refused, tooMany := isRefusal(err)
	p.tooMany = tooMany
	switch {
	case refused || p.signErr != nil && ctx.Err() == nil:
		return creds.refusal(p, err)
	case isTimeout(err) && len(p.passed) > 0:
		return explain(err, "%s, and that %v", wantsMore(s.user, p.passed, p.allowed), err)
	case isTimeout(err) && p.sawKey:
		return explain(err, "the login %v; check the SSH agent and the load on the host", err)
	case isTimeout(err):
		return explain(err, "connected to %s, but the SSH greeting %v; check that it is an SSH server and is not overloaded", s.address(), err)
	case ctx.Err() != nil:
		return cause(ctx)
	case isHangUp(err) && !p.sawKey:
		return droppedError{err}
	case isHangUp(err) && p.acceptedKey != "":
		return explain(err, "the host accepts %s, but then closed the connection; see its sshd log", p.acceptedKey)
	case isHangUp(err):
		return explain(err, "the host closed the connection during the login; see its sshd log")
	}
	return fmt.Errorf(`the login failed, so compare with "ssh -v %s": %w`, s.target.Host, err)
}
