package sshlogin

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/golaunch/golaunch/internal/testenv"
)

// lateLogins returns a function that logs in with one Client, each time as if long after the last.
func lateLogins(t *testing.T) func() error {
	c := newClient(t)
	c.maxAge = 0
	return func() error { return echo(t, c, Target{Host: "node"}) }
}

func TestLaterLoginUsesRenewedCredentials(t *testing.T) {
	testenv.Long(t, "many logins")
	l, k := newLab(t), newKey(t)
	socket := startAgent(t)
	t.Setenv("SSH_AUTH_SOCK", socket)
	l.write("id_ed25519", k.pem(t))
	l.write("id_ed25519-cert.pub", newKey(t).certify(t, k, ssh.UserCert, currentAccount().name))
	logIn := lateLogins(t)
	wantError(t, logIn(), "no key was accepted")

	l.write("id_ed25519-cert.pub", l.authority.certify(t, k, ssh.UserCert, currentAccount().name))
	must(t, logIn())

	must(t, os.Remove(l.path("id_ed25519-cert.pub")))
	conn, err := net.Dial("unix", socket)
	must(t, err)
	defer conn.Close()
	must(t, agent.NewClient(conn).Add(agent.AddedKey{PrivateKey: l.userKey.private}))
	must(t, logIn())
}

func TestLaterLoginFindsARestartedAgent(t *testing.T) {
	testenv.Long(t, "many logins")
	l := newLab(t)
	must(t, os.Remove(l.path("id_ed25519")))
	socket := filepath.Join(shortDir(t), "agent")
	t.Setenv("SSH_AUTH_SOCK", socket)
	logIn := lateLogins(t)
	for _, name := range []string{"first agent", "second agent"} {
		t.Run(name, func(t *testing.T) { // its end stops the agent
			must(t, os.Symlink(startAgent(t, l.userKey), socket))
			defer os.Remove(socket)
			must(t, logIn())
		})
	}
	l.logs("!" + sshProgram)
}

func TestLaterLoginFindsTheSuccessorOfAHungAgent(t *testing.T) {
	testenv.Long(t, "a timeout")
	l := newLab(t)
	socket := filepath.Join(shortDir(t), "agent")
	t.Setenv("SSH_AUTH_SOCK", socket)
	hung, err := net.Listen("unix", socket)
	must(t, err)
	defer hung.Close()
	c := newClient(t)
	c.maxAge = 0
	ctx, cancel := context.WithCancel(t.Context())
	go func() { _, _ = c.agentKeys(ctx, socket) }() // ends with the client
	conn, err := hung.Accept()
	must(t, err)
	defer conn.Close()
	_, err = conn.Read(make([]byte, 1))
	must(t, err)
	cancel()

	must(t, os.Remove(socket))
	must(t, os.Symlink(startAgent(t, l.userKey), socket))
	if keys, err := c.agentKeys(t.Context(), socket); len(keys) != 1 {
		t.Errorf("got %d keys, %v", len(keys), err)
	}
}

func TestLaterLoginDoesWithoutALostHomeAndAHungAgent(t *testing.T) {
	testenv.Long(t, "a timeout")
	l := newLab(t)
	socket := filepath.Join(shortDir(t), "agent")
	t.Setenv("SSH_AUTH_SOCK", socket)
	logIn := lateLogins(t)
	must(t, logIn())

	must(t, os.Remove(l.path("id_ed25519")))
	must(t, os.Remove(l.path("known_hosts")))
	must(t, logIn())

	hung, err := net.Listen("unix", socket)
	must(t, err)
	defer hung.Close()
	must(t, logIn())
}

func TestLostKeyFileStillServesBesideTheAgentsKeys(t *testing.T) {
	testenv.Long(t, "two logins")
	l, socket := newLab(t), startAgent(t, newKey(t))
	t.Setenv("SSH_AUTH_SOCK", socket)
	logIn := lateLogins(t)
	must(t, logIn())
	must(t, os.Remove(l.path("id_ed25519")))
	must(t, logIn())
}

func TestLaterLoginSeesChangesToKnownHosts(t *testing.T) {
	testenv.Long(t, "many logins")
	l := newLab(t)
	logIn := lateLogins(t)
	must(t, os.Remove(l.path("known_hosts")))
	must(t, os.Mkdir(l.path("known_hosts"), 0o700)) // which even root cannot read
	wantError(t, logIn(), "is unknown")

	must(t, os.Remove(l.path("known_hosts")))
	l.write("known_hosts", l.name()+" "+l.hostKey.line())
	must(t, logIn())

	l.write("global", "@revoked * "+l.hostKey.line())
	wantError(t, logIn(), "revoked")
}

func TestKnownHostsAreParsedAgainOnlyWhenOthersChangeThem(t *testing.T) {
	h, k := newHome(t), newKey(t)
	f := parseKnownHosts(h.write("known_hosts", "old "+k.line()), "")
	must(t, f.refresh())
	parsed := f.lookup("old")[0]
	must(t, f.add("saved", k.PublicKey(), true))
	must(t, f.refresh())
	if f.lookup("old")[0] != parsed {
		t.Error("the file was parsed again")
	}

	must(t, os.Remove(f.path))
	must(t, os.Mkdir(f.path, 0o700))
	wantError(t, f.add("unsaved", k.PublicKey(), true), "directory")
	must(t, os.Remove(f.path))
	h.write("known_hosts", "new "+k.line())
	must(t, f.refresh())
	for name, want := range map[string]int{"old": 0, "saved": 0, "unsaved": 1, "new": 1} {
		if got := len(f.lookup(name)); got != want {
			t.Errorf("%s has %d keys, want %d", name, got, want)
		}
	}
}

func TestLaterLoginAsksAgainAboutAConfigThatCouldNotBeRead(t *testing.T) {
	l := newLab(t)
	l.configure("Port none")
	logIn := lateLogins(t)
	wantError(t, logIn(), "cannot read the ssh config")
	l.configure("")
	must(t, logIn())
}
