package sshlogin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"
)

// A jump is a connection to a jump host, which the logins behind it share.
//
// One that stops answering is replaced for the logins to come. It may only be
// slow, so it stays open for as long as anything goes through it.
type jump struct {
	*connection
	users atomic.Int32 // its streams, and the Client until it is replaced

	unusable atomic.Pointer[error] // why it could not be replaced, when it last did not answer
}

func (j *jump) release() {
	if j.users.Add(-1) == 0 {
		_ = j.transport.Close()
	}
}

// jumpHost returns the shared connection to the end of r.
func (c *Client) jumpHost(ctx context.Context, r route) (*jump, error) {
	j, err := c.jumps.renew(c.tasks, r.key(), c.maxAge, func(life context.Context, old *jump) (*jump, error) {
		if old == nil {
			return c.newJump(life, r)
		} else if c.answers(old.ping) {
			old.unusable.Store(nil)
			return old, nil
		}
		c.log.Debug("replacing the connection to a jump host, which does not answer", "host", r.last().target.Host)
		j, err := c.newJump(life, r)
		if err != nil { // the old one may recover, and a certificate for a new one may have expired
			old.unusable.Store(&err)
			return old, nil
		}
		old.release()
		return j, nil
	}).wait(ctx)
	if err != nil {
		return nil, err
	} else if why := j.unusable.Load(); why != nil {
		return nil, *why
	}
	return j, nil
}

// newJump logs in. The connection ends with life at the latest.
func (c *Client) newJump(life context.Context, r route) (*jump, error) {
	ctx, cancel := c.limit(life)
	defer cancel()
	conn, err := c.login(ctx, r)
	if err != nil {
		return nil, err
	}
	j := &jump{connection: conn}
	j.users.Store(1)
	err = c.tasks.start(func() {
		defer context.AfterFunc(life, conn.drop)()
		_ = conn.Wait()
		c.jumps.forget(r.key(), func(current *jump) bool { return current == j })
		conn.drop()
	})
	if err != nil {
		conn.drop()
		return nil, err
	}
	return j, nil
}

// ping asks the jump host itself, so a host behind it that is down plays no
// part. A router that has forgotten a connection says nothing, and TCP takes a
// quarter of an hour to give up.
func (j *jump) ping() error {
	_, _, err := j.SendRequest("keepalive@openssh.com", true, nil) // a refusal is an answer too
	return err
}

// answers reports whether a request succeeds soon. One that hangs must end with its connection.
func (c *Client) answers(request func() error) bool {
	answer := make(chan error, 1)
	if c.tasks.start(func() { answer <- request() }) != nil {
		return false
	}
	select {
	case err := <-answer:
		return err == nil
	case <-time.After(patience):
		return false
	}
}

func (c *Client) dialThrough(ctx context.Context, via route, s *settings) (net.Conn, error) {
	name := via.last().target.Host
	j, err := c.jumpHost(ctx, via)
	if err != nil {
		return nil, fmt.Errorf("jump host %s: %w", name, err)
	}
	j.users.Add(1)
	release := sync.OnceFunc(j.release)
	channel, err := j.DialContext(ctx, "tcp", s.address())
	if err != nil {
		release()
		return nil, explainForwarding(ctx, name, s, err)
	}

	// Closing a channel unblocks nothing until the jump host replies. With a pipe
	// in between, a login can end at once and leave that wait to the Client.
	near, far := net.Pipe()
	relay := func(dst, src net.Conn) error {
		return c.tasks.start(func() {
			defer context.AfterFunc(c.tasks.ctx, func() { _ = far.Close() })()
			_, _ = io.Copy(dst, src)
			_ = far.Close()
			_ = channel.Close()
		})
	}
	if errors.Join(relay(far, channel), relay(channel, far)) != nil {
		_ = near.Close() // the channel ends with the jump host's connection
		return nil, errClosed
	}
	return jumpStream{near, release}, nil
}

// A jumpStream goes through a jump, and keeps that open until it is closed itself.
type jumpStream struct {
	net.Conn
	release func()
}

func (s jumpStream) Close() error {
	defer s.release()
	return s.Conn.Close()
}

func explainForwarding(ctx context.Context, jumpHost string, s *settings, err error) error {
	var refusal *ssh.OpenChannelError
	switch {
	case errors.As(err, &refusal) && refusal.Reason == ssh.Prohibited:
		return explain(err, "jump host %s does not allow forwarding to %s; check AllowTcpForwarding there", jumpHost, s.address())
	case errors.As(err, &refusal):
		return explain(err, "jump host %s cannot connect to %s%s; check the name and that sshd is running", jumpHost, s.address(), aside(refusal.Message))
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	}
	return fmt.Errorf("connecting to %s through jump host %s: %w", s.address(), jumpHost, err)
}
