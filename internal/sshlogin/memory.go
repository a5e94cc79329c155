package sshlogin

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"

	"golang.org/x/crypto/ssh"
)

// StartWith is like [Client.Start], but takes all that it needs from config
// and t. It reads no file, and asks neither ssh nor an agent.
func StartWith(ctx context.Context, config *ssh.ClientConfig, t Target, command string, stderr io.Writer) (io.ReadWriteCloser, error) {
	if err := t.check(); err != nil {
		return nil, err
	}
	switch {
	case config == nil || config.HostKeyCallback == nil:
		return nil, errors.New("the ssh.ClientConfig cannot check host keys; set its HostKeyCallback, as with ssh.FixedHostKey")
	case config.User == "" && t.User == "":
		return nil, errors.New("there is no user to log in as; set User in the ssh.ClientConfig or in the Host")
	}
	s := defaultSettings(t, account{name: config.User})
	s.unconfigured = true

	creds := &credentials{config: *config}
	creds.config.User = cmp.Or(t.User, config.User)
	creds.config.HostKeyCallback = func(name string, addr net.Addr, key ssh.PublicKey) error {
		if err := config.HostKeyCallback(name, addr, key); err != nil {
			return explain(err, "its host key %s was refused%s; check the HostKeyCallback and HostKeyAlgorithms of the ssh.ClientConfig",
				ssh.FingerprintSHA256(key), aside(err.Error()))
		}
		return nil
	}
	creds.refusal = func(p progress, cause error) error {
		if len(p.passed) > 0 {
			return explain(cause, "%s; add that to the Auth of the ssh.ClientConfig", wantsMore(s.user, p.passed, p.allowed))
		}
		return explain(cause, "the login as %s was refused; check the Auth of the ssh.ClientConfig against that user's authorized keys", s.user)
	}

	// With no agent and no jump host, the Client holds nothing to close.
	c := New(Options{Timeout: config.Timeout})
	c.given = creds
	return c.start(ctx, route{s}, command, stderr)
}
