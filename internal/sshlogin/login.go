package sshlogin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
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
	refusal func(tooMany bool) string // words for a host that accepted none of them
}

// credentialsFor gathers the user's keys and known hosts, unless the Client
// was given credentials.
func (c *Client) credentialsFor(ctx context.Context, s *settings) (*credentials, error) {
	if c.given != nil {
		return c.given, nil
	}
	check, err := c.newHostCheck(ctx, s)
	if err != nil {
		return nil, err
	}
	ring, err := c.keyringFor(ctx, s)
	if err != nil {
		return nil, err
	}
	return &credentials{
		config: ssh.ClientConfig{
			Config: transportConfig(),
			User:   s.user,
			// Only the first method of a kind is tried, so all keys go in one.
			Auth:              []ssh.AuthMethod{ssh.PublicKeys(ring.signers...)},
			HostKeyAlgorithms: check.algorithms(),
			HostKeyCallback:   func(_ string, _ net.Addr, key ssh.PublicKey) error { return check.verify(key) },
		},
		refusal: func(tooMany bool) string { return ring.refusal(s.user, tooMany) },
	}, nil
}

// transportConfig is x/crypto's default, but for preferring P-256 to X25519
// where the server has no ML-KEM. Such an sshd computes X25519 with its own
// portable code, which is a fifth of what a login costs it.
func transportConfig() ssh.Config {
	var c ssh.Config
	c.SetDefaults()
	fast, slow := slices.Index(c.KeyExchanges, ssh.KeyExchangeECDHP256), slices.Index(c.KeyExchanges, ssh.KeyExchangeCurve25519)
	if slow >= 0 && fast > slow {
		c.KeyExchanges[fast], c.KeyExchanges[slow] = c.KeyExchanges[slow], c.KeyExchanges[fast]
	}
	return c
}

// login connects to the last host of r.
func (c *Client) login(ctx context.Context, r route) (*connection, error) {
	s := &r[len(r)-1]
	creds, err := c.credentialsFor(ctx, s)
	if err != nil {
		return nil, err
	}
	pauses := backoff.New(firstPause, maxPause)
	for try := 0; ; try++ {
		c.log.Debug("connecting", "host", s.alias, "address", s.address(), "user", s.user, "try", try+1)
		var conn *connection
		transport, err := c.dial(ctx, r)
		if err == nil {
			conn, err = c.handshake(ctx, transport, s, creds)
		}
		if err == nil {
			c.log.Debug("logged in", "host", s.alias)
			return conn, nil
		}
		// A failed ProxyCommand looks like a dropped connection, but a retry will not help.
		if proxy, ok := transport.(*proxyConn); ok {
			return nil, proxy.explain(err)
		}
		// A jump host's login has had its own retries, and its error is wrapped.
		if _, ok := err.(droppedError); !ok { //nolint:errorlint // see above
			return nil, err
		}
		if try < maxRetries {
			if pauses.Wait(ctx) {
				continue
			}
			err = fmt.Errorf("%w, and then %w", err, cause(ctx))
		}
		return nil, fmt.Errorf("%w; check that %s is an SSH server, and its MaxStartups", err, s.address())
	}
}

// handshake authenticates both ends. It closes transport if it fails.
func (c *Client) handshake(ctx context.Context, transport net.Conn, s *settings, creds *credentials) (*connection, error) {
	var sawKey atomic.Bool
	config := creds.config
	config.HostKeyCallback = func(name string, addr net.Addr, key ssh.PublicKey) error {
		sawKey.Store(true)
		if err := creds.config.HostKeyCallback(name, addr, key); err != nil {
			return hostKeyError{err}
		}
		return nil
	}

	// The handshake takes no context. Closing the transport ends it, except
	// while it waits for the agent, so it runs as a task that we can leave.
	var client *ssh.Client
	done := make(chan error, 1)
	err := c.tasks.start(func() {
		conn, channels, requests, err := ssh.NewClientConn(transport, s.address(), &config)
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

	// x/crypto has no types for failures to authenticate.
	tooMany := strings.Contains(err.Error(), "Too many authentication failures")
	var refused hostKeyError
	switch {
	case errors.As(err, &refused):
		return nil, refused.error
	case tooMany || strings.Contains(err.Error(), "unable to authenticate"):
		return nil, &explained{creds.refusal(tooMany), err}
	case isTimeout(err) && sawKey.Load():
		return nil, explain(err, "the login %v; check the SSH agent and the load on the host", err)
	case isTimeout(err):
		return nil, explain(err, "connected to %s, but the SSH greeting %v; check that it is an SSH server and is not overloaded", s.address(), err)
	case ctx.Err() != nil:
		return nil, cause(ctx)
	case isHangUp(err) && !sawKey.Load():
		return nil, droppedError{err}
	case isHangUp(err):
		return nil, explain(err, "the host closed the connection during the login; see its sshd log")
	}
	return nil, fmt.Errorf(`the login failed, so compare with "ssh -v %s": %w`, s.alias, err)
}

// A hostKeyError carries our own verdict through the handshake.
type hostKeyError struct{ error }
