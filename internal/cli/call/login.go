package call

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"

	"github.com/golaunch/golaunch/internal/sshlogin"
	"github.com/golaunch/golaunch/launcher"
	"github.com/golaunch/golaunch/wire"
)

// While a call lasts, the end that answers can log in to further hosts as a
// relay does: it makes the connection, and the caller judges the host key and
// makes the signature. See [sshlogin.LoginGrant].

// A loginStep asks for a grant, or else uses it to check Key or to sign Data.
type loginStep struct {
	ID        int
	Target    sshlogin.Target
	Key, Data []byte
	Address   string
}

type loginReply struct {
	ID       int
	Terms    sshlogin.Terms // less their keys
	Keys     List           // or the signature
	Err      string
	Unlisted bool // the caller has nothing to do with this host
}

// A signer is the caller's half.
type signer struct {
	ssh  *sshlogin.Client
	head sshlogin.Target

	listed  map[sshlogin.Target]bool
	anyHost bool
	grants  sync.Map // by target
}

// SignFor has Do sign logins to these hosts.
func (c *Call) SignFor(hosts []launcher.Host) {
	c.signer.listed = make(map[sshlogin.Target]bool)
	for _, h := range hosts {
		c.signer.listed[folded(target(h))] = true
	}
}

// SignForAny has Do sign logins to hosts that only the other end can name,
// provided that they are made as the same user as the call's own.
func (c *Call) SignForAny() { c.signer.anyHost = true }

func folded(t sshlogin.Target) sshlogin.Target {
	t.Host = strings.ToLower(t.Host)
	return t
}

var errUnlisted = errors.New("the caller does not sign for that host")

func (s *signer) take(ctx context.Context, step *loginStep) *loginReply {
	reply := &loginReply{ID: step.ID}
	known, _ := s.grants.Load(step.Target)
	grant, _ := known.(*sshlogin.LoginGrant)
	var err error
	switch {
	case step.Key == nil && step.Data == nil:
		if grant, err = s.grant(ctx, step.Target); err == nil {
			s.grants.Store(step.Target, grant)
			reply.Terms, reply.Keys = grant.Terms, grant.Keys
			reply.Terms.Keys = nil
		}
	case grant == nil:
		err = errUnlisted
	case step.Key != nil:
		err = grant.CheckKey(string(step.Key), step.Address)
	default:
		reply.Keys = List{""}
		reply.Keys[0], err = grant.Sign(string(step.Data))
	}
	if err != nil {
		reply.Err, reply.Unlisted = err.Error(), errors.Is(err, errUnlisted)
	}
	return reply
}

func (s *signer) grant(ctx context.Context, t sshlogin.Target) (*sshlogin.LoginGrant, error) {
	if s.listed[folded(t)] {
		return s.ssh.GrantLogin(ctx, t)
	}
	if s.anyHost {
		own, ownErr := s.ssh.GrantLogin(ctx, s.head)
		if grant, err := s.ssh.GrantLogin(ctx, t); ownErr == nil && err == nil && grant.User == own.User {
			return grant, nil
		}
	}
	return nil, errUnlisted
}

var errEnded = errors.New("the call has ended")

// signedLogin starts a command on a host, on the caller's authority.
func (a *Answer) signedLogin(ctx context.Context, t sshlogin.Target, command string, stderr io.Writer) (io.ReadWriteCloser, error) {
	granted, err := a.ask(ctx, loginStep{Target: t})
	if err != nil {
		return nil, err
	}
	d := sshlogin.DelegatedClient{
		Terms: granted.Terms,
		CheckKey: func(key, address string) error {
			_, err := a.ask(ctx, loginStep{Target: t, Key: []byte(key), Address: address})
			return err
		},
		Sign: func(data string) (string, error) {
			signed, err := a.ask(ctx, loginStep{Target: t, Data: []byte(data)})
			if err != nil {
				return "", err
			}
			return strings.Join(signed.Keys, ""), nil
		},
	}
	d.Keys = granted.Keys
	return d.Start(ctx, command, stderr)
}

func (a *Answer) ask(ctx context.Context, step loginStep) (*loginReply, error) {
	replied := make(chan *loginReply, 1)
	a.mu.Lock()
	a.lastStep++
	step.ID = a.lastStep
	a.replies[step.ID] = replied
	a.mu.Unlock()
	defer a.deliver(&loginReply{ID: step.ID}) // to forget it
	send(a.link, messageLoginStep, step)
	select {
	case <-ctx.Done():
		return nil, fmt.Errorf("waiting for your machine to sign: %w", context.Cause(ctx))
	case <-a.Gone:
		return nil, errEnded
	case reply := <-replied:
		if reply.Unlisted {
			return nil, errUnlisted
		} else if reply.Err != "" {
			return nil, errors.New(reply.Err)
		}
		return reply, nil
	}
}

// forward has the caller take a step of another process's login.
func (a *Answer) forward(ctx context.Context, step *loginStep) *loginReply {
	reply, err := a.ask(ctx, *step)
	if err != nil {
		reply = &loginReply{Err: err.Error(), Unlisted: errors.Is(err, errUnlisted) || errors.Is(err, errEnded)}
	}
	reply.ID = step.ID
	return reply
}

// Share lets the process that calls [Accept] on the other end of conn have the
// caller's files of --daemon, and its signatures. It returns, and closes conn,
// when that process or the call has ended.
func (a *Answer) Share(conn *os.File) {
	defer conn.Close()
	link, err := wire.Connect(conn)
	if err != nil {
		return // its own jobs learn why
	}
	go func() {
		select {
		case <-a.Gone:
			_ = link.Close()
		case <-link.Done():
		}
	}()
	_, _ = (&Call{link: link, upward: a}).Do(&Request{Daemons: a.Daemons}, Listener{}) // there is no result
}

func (a *Answer) deliver(reply *loginReply) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if replied := a.replies[reply.ID]; replied != nil {
		delete(a.replies, reply.ID)
		replied <- reply
	}
}
