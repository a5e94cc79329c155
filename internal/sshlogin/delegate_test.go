package sshlogin

import (
	"crypto/rand"
	"crypto/rsa"
	"fmt"
	"io"
	"os"
	"testing"

	"golang.org/x/crypto/ssh"
)

// grant returns one for the lab's server. Grants are not given for loopback,
// so it bears a name that is never looked up.
func (l *lab) grant() *LoginGrant {
	l.t.Helper()
	l.configure("HostName far.invalid\nHostKeyAlias far")
	p, err := newClient(l.t).GrantLogin(l.t.Context(), Target{Host: "node"})
	must(l.t, err)
	if want := fmt.Sprint("far.invalid:", l.port); p.Address != want {
		l.t.Fatalf("the grant is for %s, want %s", p.Address, want)
	}
	return p
}

// delegate logs in on the strength of p, and checks that a command runs.
func (l *lab) delegate(p *LoginGrant) error {
	d := DelegatedClient{Terms: p.Terms, CheckKey: p.CheckKey, Sign: p.Sign}
	d.Address = fmt.Sprint("127.0.0.1:", l.port)
	conn, err := d.Start(l.t.Context(), "echo hello", nil)
	if err != nil {
		return err
	}
	if out, err := io.ReadAll(conn); string(out) != "hello\n" || err != nil {
		l.t.Errorf("read %q, %v", out, err)
	}
	return conn.Close()
}

func TestDelegateLogsInWithEachKindOfKey(t *testing.T) {
	private, err := rsa.GenerateKey(rand.Reader, 2048)
	must(t, err)
	for kind, k := range map[string]key{"ed25519": newKey(t), "rsa": keyOf(t, private)} {
		for name, provide := range map[string]func(*lab){
			"file": func(l *lab) {
				l.write("authorized_keys", k.line())
				l.write("id_"+kind, k.pem(l.t))
			},
			"agent": func(l *lab) {
				l.write("authorized_keys", k.line())
				l.t.Setenv("SSH_AUTH_SOCK", startAgent(l.t, append(wrongKeys(l.t, 3), k)...))
			},
			"certificate": func(l *lab) {
				l.write("id_"+kind, k.pem(l.t))
				l.write("id_"+kind+"-cert.pub", l.authority.certify(l.t, k, ssh.UserCert, l.grant().User))
			},
		} {
			t.Run(kind+" "+name, func(t *testing.T) {
				l := newLab(t)
				must(t, os.Remove(l.path("id_ed25519")))
				l.write("known_hosts", "far "+l.hostKey.line())
				provide(l)
				must(t, l.delegate(l.grant()))
			})
		}
	}
}

func TestDelegateGetsNoSignatureForAnUntrustedHost(t *testing.T) {
	l := newLab(t)
	for known, want := range map[string]string{"": "unknown", "far " + newKey(t).line(): "has changed"} {
		l.write("known_hosts", known)
		p := l.grant()
		wantError(t, l.delegate(p), want)
		if p.used > 0 {
			t.Error("the delegate went on to ask for a signature")
		}
	}
}

func TestRelayDoesNotTakeItselfForItsChild(t *testing.T) {
	l := newLab(t)
	d := DelegatedClient{Terms: Terms{Address: fmt.Sprint("127.0.0.1:", l.port)}, NotToItself: true}
	_, err := d.Start(t.Context(), "true", nil)
	wantError(t, err, "the host itself")
}

func TestNoGrantIsGivenForLoopback(t *testing.T) {
	l := newLab(t)
	for _, name := range []string{"127.0.0.1", "::1", "localhost"} {
		l.configure("HostName " + name)
		_, err := newClient(t).GrantLogin(t.Context(), Target{Host: "node"})
		wantError(t, err, "loopback")
	}
}

func TestGrantSignsNothingButItsLogin(t *testing.T) {
	l := newLab(t)
	l.write("known_hosts", "far "+l.hostKey.line())
	p := l.grant()
	good := authRequest{
		Session: []byte("session"), Type: msgUserAuthRequest, User: p.User, Service: "ssh-connection", Method: "publickey",
		Signed: true, Algorithm: ssh.KeyAlgoED25519, Key: l.userKey.PublicKey().Marshal(),
	}
	login, hostKey := string(ssh.Marshal(good)), string(l.hostKey.PublicKey().Marshal())
	refuses := func(p *LoginGrant, what, data string) {
		t.Helper()
		if signature, err := p.Sign(data); err == nil || signature != "" {
			t.Errorf("signed %s", what)
		}
	}
	checked := func() *LoginGrant {
		p := l.grant()
		must(t, p.CheckKey(hostKey, ""))
		return p
	}

	refuses(p, "before the host key was shown", login)
	p = checked()
	if p.CheckKey(string(newKey(t).PublicKey().Marshal()), "") == nil || p.CheckKey("no key", "") == nil {
		t.Error("accepted a wrong host key")
	}
	refuses(p, "after a wrong host key", login)

	refuses(checked(), "nothing", "")
	refuses(checked(), "a file's signature", "SSHSIG\x00\x00\x00\x03git")
	refuses(checked(), "a login with more after it", login+"x")
	for what, change := range map[string]func(*authRequest){
		"as another user":      func(r *authRequest) { r.User += "2" },
		"for another service":  func(r *authRequest) { r.Service = "other" },
		"by another method":    func(r *authRequest) { r.Method = "hostbased" },
		"another message":      func(r *authRequest) { r.Type++ },
		"by another algorithm": func(r *authRequest) { r.Algorithm = ssh.KeyAlgoRSA },
		"a query":              func(r *authRequest) { r.Signed = false },
		"with another key":     func(r *authRequest) { r.Key = l.authority.PublicKey().Marshal() },
	} {
		r := good
		change(&r)
		refuses(checked(), what, string(ssh.Marshal(r)))
	}

	p = checked()
	for range maxSignatures {
		blob, err := p.Sign(login)
		must(t, err)
		var signature ssh.Signature
		must(t, ssh.Unmarshal([]byte(blob), &signature))
		must(t, l.userKey.PublicKey().Verify([]byte(login), &signature))
	}
	must(t, p.CheckKey(hostKey, ""))
	refuses(p, "once more than allowed", login)
}
