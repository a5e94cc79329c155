package relay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/golaunch/golaunch/internal/bootstrap"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/sshlogin"
)

// loginLimit is short, because the head logs in itself where a relay cannot,
// as when a firewall drops what hosts send each other.
const loginLimit = 10 * time.Second

// login logs in to a child with SSH. The relay makes the
// connection, but the head judges the host key and makes the signature.
func (r *Relay) login(ctx context.Context, child *proto.Setup, script string, stderr io.Writer) (io.ReadWriteCloser, error) {
	ctx, cancel := context.WithTimeout(ctx, min(loginLimit, child.Timeout))
	defer cancel()
	login, err := r.ask(ctx, func(c proto.Call) proto.Message { return &proto.AskLogin{Call: c, Target: child.Host} })
	if err != nil {
		return nil, err
	}
	d := sshlogin.DelegatedClient{
		Terms: sshlogin.Terms{
			Address: login.Address, User: login.User, Keys: login.Keys,
			HostKeyAlgorithms: login.Algorithms, KeyAlgorithms: login.KeyAlgorithms,
			Transport: ssh.Config{
				KeyExchanges: login.KeyExchanges, Ciphers: login.Ciphers, MACs: login.MACs, RekeyThreshold: uint64(login.RekeyBytes),
			},
		},
		NotToItself: true,
		CheckKey: func(key, address string) error {
			_, err := r.ask(ctx, func(c proto.Call) proto.Message {
				return &proto.CheckKey{Call: c, Target: child.Host, Key: key, Address: address}
			})
			return err
		},
		Sign: func(data string) (string, error) { return r.sign(ctx, child.Host, data) },
	}
	return d.Start(ctx, bootstrap.LoginLine(script), stderr)
}

func (r *Relay) sign(ctx context.Context, target int, data string) (string, error) {
	answer, err := r.ask(ctx, func(c proto.Call) proto.Message { return &proto.Sign{Call: c, Target: target, Data: data} })
	if err != nil {
		return "", err
	}
	if len(answer.Keys) != 1 {
		return "", fmt.Errorf("the head sent %d signatures in place of one", len(answer.Keys))
	}
	return answer.Keys[0], nil
}

// ask sends the head a request about a login, and waits for the answer.
func (r *Relay) ask(ctx context.Context, request func(proto.Call) proto.Message) (*proto.Login, error) {
	answer := make(chan *proto.Login, 1)
	r.mu.Lock()
	r.lastCall++
	call := proto.Call{Host: r.Host, ID: r.lastCall}
	r.calls[call.ID] = answer
	r.mu.Unlock()
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.calls, call.ID)
	}()
	r.sendUp(0, request(call))
	select {
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case m := <-answer:
		if m.Err != "" {
			return nil, errors.New(m.Err)
		}
		return m, nil
	}
}

func (r *Relay) answer(m *proto.Login) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if c := r.calls[m.ID]; c != nil {
		delete(r.calls, m.ID)
		c <- m
	}
}
