package sshlogin

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"

	"golang.org/x/crypto/ssh"
)

// A login can be split between two machines. A DelegatedClient makes the connection,
// and holds no key and no known_hosts. A LoginGrant stays with the user's Client,
// and makes the two decisions: whether the host is the right one, and what to
// sign. Keys and signatures pass between them in SSH's wire form.

// Terms are all that a delegate is told of a login.
type Terms struct {
	Address, User string
	Keys          []string

	// What the ssh config allows, best first.
	Transport                        ssh.Config
	HostKeyAlgorithms, KeyAlgorithms []string
}

// A LoginGrant allows a delegate one login, as one user.
type LoginGrant struct {
	Terms

	mu       sync.Mutex
	check    *hostCheck
	signers  []limitedSigner
	verified bool
	used     int
}

// maxSignatures allows for a server that wants two keys.
const maxSignatures = 2

// GrantLogin prepares a delegate's login to t. Any jump host is left out, since
// deputies are behind it already.
func (c *Client) GrantLogin(ctx context.Context, t Target) (*LoginGrant, error) {
	s, err := c.resolve(ctx, t)
	if err != nil {
		return nil, err
	}
	// Such a name means one thing here, and another wherever the delegate is.
	if s.isLoopback() {
		return nil, errors.New("it is reached through this machine's loopback")
	}
	if s.hasKnownHostsCommand {
		return nil, &needsProgram{why: "the ssh config sets KnownHostsCommand"}
	}
	check, ring, err := c.prepare(ctx, &s)
	if err != nil {
		return nil, err
	}
	if err := c.history.grant(&s); err != nil {
		return nil, err
	}
	p := &LoginGrant{check: check, signers: ring.limited}
	p.Terms = Terms{
		Address: s.address(), User: s.user,
		Transport: s.transportConfig(), HostKeyAlgorithms: check.algorithms(), KeyAlgorithms: s.keyAlgorithms.names,
	}
	for _, signer := range p.signers {
		p.Keys = append(p.Keys, string(signer.PublicKey().Marshal()))
	}
	return p, nil
}

// CheckKey judges the key that the host has shown the delegate, at an IP address and port.
func (p *LoginGrant) CheckKey(blob, address string) error {
	key, err := ssh.ParsePublicKey([]byte(blob))
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	err = p.check.verify(key, address)
	p.verified = err == nil
	return err
}

// An authRequest is what a client signs to log in: RFC 4252, section 7.
type authRequest struct {
	Session               []byte
	Type                  byte
	User, Service, Method string
	Signed                bool
	Algorithm             string
	Key                   []byte
}

const msgUserAuthRequest = 50

// Sign signs data only if it is a request to log in as the grant's user,
// and only after the host key has been accepted.
func (p *LoginGrant) Sign(data string) (signature string, err error) {
	var r authRequest
	if ssh.Unmarshal([]byte(data), &r) != nil || r.Type != msgUserAuthRequest || !r.Signed ||
		r.User != p.User || r.Service != "ssh-connection" || r.Method != "publickey" {
		return "", errors.New("refused to sign what is not this login")
	}
	p.mu.Lock()
	p.used++
	allowed := p.verified && p.used <= maxSignatures
	p.mu.Unlock()
	if !allowed {
		return "", errors.New("refused to sign for a host that is unchecked or already logged in to")
	}
	for _, signer := range p.signers {
		if !bytes.Equal(signer.PublicKey().Marshal(), r.Key) {
			continue
		}
		sig, err := signer.SignWithAlgorithm(rand.Reader, []byte(data), plainAlgorithm(r.Algorithm))
		if err != nil {
			return "", err
		}
		return string(ssh.Marshal(sig)), nil
	}
	return "", errors.New("refused to sign with a key that is not this login's")
}

// A DelegatedClient logs in on the strength of a [LoginGrant] that is elsewhere.
type DelegatedClient struct {
	Terms

	// NotToItself refuses an address that leads to this machine. To the user's Client it
	// may mean another, as does a name in a clone's /etc/hosts, or a bridge behind a jump host.
	NotToItself bool

	// These call the grant's methods.
	CheckKey func(key, address string) error
	Sign     func(data string) (signature string, err error)
}

// Start is like [Client.Start]. It does not retry, and its errors are brief,
// because the user's own Client is there to try next.
func (d *DelegatedClient) Start(ctx context.Context, command string, stderr io.Writer) (io.ReadWriteCloser, error) {
	var signers []limitedSigner
	for _, blob := range d.Keys {
		if key, err := ssh.ParsePublicKey([]byte(blob)); err == nil {
			signers = append(signers, limit(delegatedSigner{key, d}, d.KeyAlgorithms))
		}
	}
	accepted := ""
	config := &ssh.ClientConfig{
		Config:            d.Transport,
		User:              d.User,
		Auth:              []ssh.AuthMethod{offerKeys(signers, func(int, error) {})},
		HostKeyAlgorithms: d.HostKeyAlgorithms,
		HostKeyCallback: func(_ string, remote net.Addr, key ssh.PublicKey) error {
			// It is shown again at each rekeying, when the grant is long gone.
			if blob := string(key.Marshal()); blob != accepted {
				if err := d.CheckKey(blob, remote.String()); err != nil {
					return err
				}
				accepted = blob
			}
			return nil
		},
	}
	tcp, err := new(net.Dialer).DialContext(ctx, "tcp", d.Address)
	if err != nil {
		return nil, err
	}
	if to := tcp.RemoteAddr().(*net.TCPAddr).IP; d.NotToItself && (to.IsLoopback() || to.Equal(tcp.LocalAddr().(*net.TCPAddr).IP)) {
		_ = tcp.Close()
		return nil, fmt.Errorf("there %s leads to the host itself", d.Address)
	}
	transport := newTCPConn(tcp)
	stop := context.AfterFunc(ctx, func() { _ = transport.Close() })
	conn, channels, requests, err := ssh.NewClientConn(transport, d.Address, config)
	stop()
	if err != nil {
		if refused, _ := isRefusal(err); refused {
			err = refusedError{err}
		}
		return nil, fmt.Errorf("logging in to %s: %w", d.Address, errors.Join(err, context.Cause(ctx)))
	}
	s, err := startSession(ctx, &connection{ssh.NewClient(conn, channels, requests), transport}, command, stderr)
	if err != nil {
		return nil, err
	}
	return s, nil
}

type delegatedSigner struct {
	key      ssh.PublicKey
	delegate *DelegatedClient
}

func (s delegatedSigner) PublicKey() ssh.PublicKey { return s.key }

// Sign need not be told the algorithm, since data names it.
func (s delegatedSigner) Sign(_ io.Reader, data []byte) (*ssh.Signature, error) {
	blob, err := s.delegate.Sign(string(data))
	if err != nil {
		return nil, err
	}
	sig := new(ssh.Signature)
	return sig, ssh.Unmarshal([]byte(blob), sig)
}
