package sshlogin

import (
	"io"
	"os"
	"testing"

	"golang.org/x/crypto/ssh"
)

func TestCredentialsInMemoryNeedNoFile(t *testing.T) {
	l := newLab(t)
	must(t, os.Remove(l.path("id_ed25519")))
	must(t, os.Remove(l.path("known_hosts")))
	l.write("config", "this is no ssh config")
	user := currentAccount().name
	good := ssh.ClientConfig{
		User:              user,
		Auth:              []ssh.AuthMethod{ssh.PublicKeys(l.userKey)},
		HostKeyCallback:   ssh.FixedHostKey(l.hostKey.PublicKey()),
		HostKeyAlgorithms: []string{ssh.KeyAlgoED25519},
	}
	try := func(change func(*ssh.ClientConfig, *Target)) error {
		config, target := good, Target{Host: "127.0.0.1", Port: l.port}
		change(&config, &target)
		conn, err := StartWith(t.Context(), &config, target, "echo hello", nil)
		if err != nil {
			return err
		}
		if out, err := io.ReadAll(conn); string(out) != "hello\n" || err != nil {
			t.Errorf("read %q, %v", out, err)
		}
		return conn.Close()
	}

	l.dropNext.Store(2) // retried, as for any login
	must(t, try(func(*ssh.ClientConfig, *Target) {}))
	must(t, try(func(c *ssh.ClientConfig, to *Target) { c.User, to.User = "absent", user }))

	stranger := newKey(t)
	wantError(t, try(func(c *ssh.ClientConfig, _ *Target) { c.Auth = []ssh.AuthMethod{ssh.PublicKeys(stranger)} }),
		"the login as "+user+" was refused", "Auth")
	wantError(t, try(func(c *ssh.ClientConfig, _ *Target) { c.HostKeyCallback = ssh.FixedHostKey(stranger.PublicKey()) }),
		ssh.FingerprintSHA256(l.hostKey.PublicKey()), "HostKeyCallback")
	wantError(t, try(func(c *ssh.ClientConfig, _ *Target) { c.HostKeyCallback = nil }), "set its HostKeyCallback")
	wantError(t, try(func(c *ssh.ClientConfig, _ *Target) { c.User = "" }), "no user")
}
