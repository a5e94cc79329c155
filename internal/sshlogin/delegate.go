package sshlogin

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"

	"golang.org/x/crypto/ssh"
)

// A login can be split between two machines. A DelegatedClient makes the connection,
// and holds no key and no known_hosts. A LoginGrant stays with the user's Client,
// and makes the two decisions: whether the host is the right one, and what to
// sign. Keys and signatures pass between them in SSH's wire form.

// A LoginGrant allows a delegate one login, as one user.
type LoginGrant struct {
	Address, User string
	Algorithms    []string // for the host key
	Keys          []string

	mu       sync.Mutex
	check    *hostCheck
	signers  []ssh.Signer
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
	if addr, err := netip.ParseAddr(s.hostName); err == nil && addr.IsLoopback() || strings.EqualFold(s.hostName, "localhost") {
		return nil, errors.New("it is reached through this machine's loopback")
	}
	p := &LoginGrant{Address: s.address(), User: s.user}
	p.check, err = c.newHostCheck(ctx, &s)
	if err != nil {
		return nil, err
	}
	ring, err := c.keyringFor(ctx, &s)
	if err != nil {
		return nil, err
	}
	p.Algorithms, p.signers = p.check.algorithms(), ring.signers
	for _, signer := range p.signers {
		p.Keys = append(p.Keys, string(signer.PublicKey().Marshal()))
	}
	return p, nil
}

// CheckKey judges the key that the host has shown the delegate.
func (p *LoginGrant) CheckKey(blob string) error {
	key, err := ssh.ParsePublicKey([]byte(blob))
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	err = p.check.verify(key)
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
		var sig *ssh.Signature
		// Only RSA keys have a choice of algorithms.
		algorithm := strings.TrimSuffix(r.Algorithm, "-cert-v01@openssh.com")
		if chooser, ok := signer.(ssh.AlgorithmSigner); ok && strings.HasPrefix(algorithm, "rsa-sha2-") {
			sig, err = chooser.SignWithAlgorithm(rand.Reader, []byte(data), algorithm)
		} else {
			sig, err = signer.Sign(rand.Reader, []byte(data))
		}
		if err != nil {
			return "", err
		}
		return string(ssh.Marshal(sig)), nil
	}
	return "", errors.New("refused to sign with a key that is not this login's")
}

// A DelegatedClient logs in on the strength of a [LoginGrant] that is elsewhere.
type DelegatedClient struct {
	Address, User    string
	Algorithms, Keys []string

	// These call the grant's methods.
	CheckKey func(key string) error
	Sign     func(data string) (signature string, err error)
}

// Start is like [Client.Start]. It does not retry, and its errors are brief,
// because the user's own Client is there to try next.
func (d *DelegatedClient) Start(ctx context.Context, command string, stderr io.Writer) (io.ReadWriteCloser, error) {
	var signers []ssh.Signer
	for _, blob := range d.Keys {
		if key, err := ssh.ParsePublicKey([]byte(blob)); err == nil {
			signers = append(signers, delegatedSigner{key, d})
		}
	}
	accepted := ""
	config := &ssh.ClientConfig{
		Config:            transportConfig(),
		User:              d.User,
		Auth:              []ssh.AuthMethod{ssh.PublicKeys(signers...)},
		HostKeyAlgorithms: d.Algorithms,
		HostKeyCallback: func(_ string, _ net.Addr, key ssh.PublicKey) error {
			// It is shown again at each rekeying, when the grant is long gone.
			if blob := string(key.Marshal()); blob != accepted {
				if err := d.CheckKey(blob); err != nil {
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
	transport := &tcpConn{Conn: tcp}
	stop := context.AfterFunc(ctx, func() { _ = transport.Close() })
	conn, channels, requests, err := ssh.NewClientConn(transport, d.Address, config)
	stop()
	if err != nil {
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

func (s delegatedSigner) Sign(_ io.Reader, data []byte) (*ssh.Signature, error) {
	blob, err := s.delegate.Sign(string(data))
	if err != nil {
		return nil, err
	}
	sig := new(ssh.Signature)
	return sig, ssh.Unmarshal([]byte(blob), sig)
}

// SignWithAlgorithm need not pass the algorithm on, since data names it.
func (s delegatedSigner) SignWithAlgorithm(rand io.Reader, data []byte, _ string) (*ssh.Signature, error) {
	return s.Sign(rand, data)
}
