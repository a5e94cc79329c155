package sshlogin

import (
	"crypto/rand"
	"crypto/rsa"
	"encoding/pem"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/golaunch/golaunch/internal/testenv"
)

func TestKnownHostsAreRecognised(t *testing.T) {
	l := newLab(t)
	for name, text := range map[string]string{
		"second kind of key": l.name() + " " + l.secondHostKey.line(),
		"hashed":             knownhosts.HashHostname(l.name()) + " " + l.hostKey.line(),
		"after junk":         "junk\n|1|x y z\n@what a b c\nh ssh-rsa AAAA\n\xff\x00\nother," + l.name() + " " + l.hostKey.line(),
		"after an old key":   l.name() + " " + newKey(t).line() + l.name() + " " + l.hostKey.line(),
		"without the port":   "127.0.0.? " + l.hostKey.line(),
		"by authority":       "@cert-authority * " + l.authority.line(),
		"other authority":    "@cert-authority * " + newKey(t).line() + l.name() + " " + l.hostKey.line(),
	} {
		l.write("known_hosts", text)
		if err := echo(t, newClient(t), Target{Host: "node"}); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	must(t, os.Remove(l.path("known_hosts")))
	l.configure("HostKeyAlias pet")
	l.write("global", "pet "+l.hostKey.line())
	l.works()
}

func TestUntrustedHostsAreRefused(t *testing.T) {
	l := newLab(t)
	known := l.name() + " " + l.hostKey.line()
	changed := "# comment\n" + l.name() + " " + newKey(t).line()
	authority := "@cert-authority * " + l.authority.line()
	for _, test := range []struct{ config, known, want string }{
		{"", "", "is unknown; log in once"},
		{"StrictHostKeyChecking yes", "[*,!" + known, "unknown"},
		{"", changed, "known_hosts:2"},
		{"StrictHostKeyChecking accept-new", changed, "has changed"},
		{"StrictHostKeyChecking no", changed, "has changed"},
		{"", known + "@revoked * " + l.hostKey.line(), "revoked"},
		{"", authority + "@revoked * " + l.authority.line(), "revoked"},
		{"HostKeyAlias other", authority, "certificate is not valid"},
		{"CASignatureAlgorithms rsa-sha2-512", authority, "CASignatureAlgorithms rules out ssh-ed25519"},
	} {
		l.configure(test.config)
		l.write("known_hosts", test.known)
		l.fails(test.want)
	}
}

func TestHostKnownByAKeyThatOnlySSHCanReadIsNotNew(t *testing.T) {
	testenv.Long(t, "many logins")
	l := newLab(t)
	if out, err := exec.Command(testenv.Program(t, "ssh-keygen"), "-t", "dsa", "-N", "", "-f", l.path("dsa")).CombinedOutput(); err != nil {
		t.Skipf("this OpenSSH has no DSA: %s", out)
	}
	dsa, err := os.ReadFile(l.path("dsa.pub"))
	must(t, err)
	l.configure("StrictHostKeyChecking accept-new")
	l.write("known_hosts", l.name()+" "+string(dsa))
	l.fails("has changed", "known_hosts:1")

	l.write("known_hosts", l.name()+" "+string(dsa)+l.name()+" "+l.hostKey.line())
	l.works()
	l.write("known_hosts", l.name()+" ssh-rsa AAAA\n") // which ssh cannot read either
	l.works()
}

func TestHostCertificateThatDoesNotNameTheHostIsJudgedBySSH(t *testing.T) {
	testenv.Long(t, "many logins")
	l := newLab(t)
	l.write("known_hosts", "@cert-authority * "+l.authority.line())
	for _, principals := range [][]string{nil, {"-n", "127.0.0.*"}} {
		args := append(principals, "-h", "-I", "host", "-s", l.write("authority", l.authority.pem(t)), l.write("host_key.pub", l.hostKey.line()))
		must(t, exec.Command(testenv.Program(t, "ssh-keygen"), args...).Run())
		refusal := exec.Command("ssh", "-F", l.path("config"), "-i", l.path("id_ed25519"), "-o", "UserKnownHostsFile="+l.path("known_hosts"),
			"-o", "UpdateHostKeys=no", "-o", "BatchMode=yes", "node", "true").Run()
		if refusal == nil {
			l.works()
		} else {
			l.fails("ssh, which was used since a host certificate")
		}
	}
}

func TestNewHostIsRecordedSoThatSSHFindsIt(t *testing.T) {
	l := newLab(t)
	for _, config := range []string{"StrictHostKeyChecking accept-new\nHashKnownHosts yes", "StrictHostKeyChecking no\nHashKnownHosts no"} {
		file := l.write("known_hosts", "# no final newline")
		l.configure(config)
		c := newClient(t)
		must(t, echo(t, c, Target{Host: "node1"}))
		must(t, echo(t, c, Target{Host: "node2"}))
		out, err := exec.Command(testenv.Program(t, "ssh-keygen"), "-F", l.name(), "-f", file).Output()
		hashed := strings.Contains(string(out), "|1|")
		if err != nil || strings.Count(string(out), l.hostKey.line()) != 1 || hashed != strings.HasSuffix(config, "yes") {
			t.Errorf("with %q, ssh-keygen found %q, %v", config, out, err)
		}
	}
}

func TestKeyThatIsRecordedInTheNullDeviceIsNotHeldAgainstAHost(t *testing.T) {
	f := parseKnownHosts(os.DevNull, "")
	key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(newKey(t).line()))
	must(t, err)
	must(t, f.add("node", key, false))
	if known := f.lookup("node"); len(known) > 0 {
		t.Errorf("the host has the key at %s", known[0].where())
	}
}

func wrongKeys(t *testing.T, n int) (keys []key) {
	for range n {
		keys = append(keys, newKey(t))
	}
	return keys
}

func TestKeyFileIsTriedAfterTheAgent(t *testing.T) {
	l := newLab(t)
	t.Setenv("SSH_AUTH_SOCK", startAgent(t, wrongKeys(t, 2)...))
	l.works()
	t.Setenv("SSH_AUTH_SOCK", l.path("stale"))
	l.works()
}

func TestChosenKeyGoesBeforeACrowdedAgent(t *testing.T) {
	l := newLab(t)
	t.Setenv("SSH_AUTH_SOCK", startAgent(t, wrongKeys(t, 8)...))
	l.fails("limit on attempts", "IdentityFile")
	l.write("for-node", l.userKey.pem(t))
	l.configure("IdentityFile ~/.ssh/for-%n")
	l.works()
}

func TestSecondKeyGoesBeforeThoseAlreadyRefused(t *testing.T) {
	testenv.Long(t, "many logins")
	l, second := newLab(t), newKey(t)
	l.configureServer("AuthenticationMethods publickey,publickey")
	l.write("authorized_keys", l.userKey.line()+second.line())
	l.fails("wants more (publickey)", "second key")

	t.Setenv("SSH_AUTH_SOCK", startAgent(t, append(wrongKeys(t, 4), second)...))
	l.works()
	l.write("known_hosts", "far "+l.hostKey.line())
	must(t, l.delegate(l.grant()))
}

func TestIdentityAgentAndIdentitiesOnly(t *testing.T) {
	l := newLab(t)
	l.write("id_ed25519", newKey(t).pem(t))
	config := "IdentityAgent " + startAgent(t, newKey(t), l.userKey)
	l.configure(config)
	l.works()
	l.configure(config + "\nIdentitiesOnly yes")
	l.fails("no key was accepted", "tried "+l.path("id_ed25519")+")")
	l.configure(config + "\nIdentitiesOnly yes\nIdentityFile " + l.write("pick.pub", l.userKey.line()))
	l.works()
}

func TestEncryptedKeyNeedsTheAgent(t *testing.T) {
	l := newLab(t)
	block, err := ssh.MarshalPrivateKeyWithPassphrase(l.userKey.private, "", []byte("secret"))
	must(t, err)
	l.write("id_ed25519", string(pem.EncodeToMemory(block)))
	l.configure("IdentitiesOnly yes")
	l.fails("id_ed25519 needs a passphrase", "ssh-add")
	t.Setenv("SSH_AUTH_SOCK", startAgent(t, l.userKey))
	l.works()
}

func TestUserCertificate(t *testing.T) {
	l := newLab(t)
	k := newKey(t)
	l.write("id_ed25519", k.pem(t))
	l.write("id_ed25519-cert.pub", l.authority.certify(t, k, ssh.UserCert, currentAccount().name))
	l.works()

	must(t, os.Remove(l.path("id_ed25519")))
	must(t, os.Rename(l.path("id_ed25519-cert.pub"), l.path("elsewhere")))
	l.fails("no key to log in with")
	t.Setenv("SSH_AUTH_SOCK", startAgent(t, k))
	l.configure("CertificateFile ~/.ssh/elsewhere")
	l.works()
}

func TestRefusalSaysWhenACertificateIsValid(t *testing.T) {
	testenv.Long(t, "many logins")
	l, k := newLab(t), newKey(t)
	l.write("id_ed25519", k.pem(t))
	past, future := time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
	for want, cert := range map[string]*ssh.Certificate{
		"expired at " + past.Format(time.DateTime):           {ValidBefore: uint64(past.Unix())},
		"is not valid until " + future.Format(time.DateTime): {ValidAfter: uint64(future.Unix()), ValidBefore: ssh.CertTimeInfinity},
	} {
		cert.Key, cert.CertType, cert.ValidPrincipals = k.PublicKey(), ssh.UserCert, []string{currentAccount().name}
		must(t, cert.SignCert(rand.Reader, l.authority))
		l.write("id_ed25519-cert.pub", string(ssh.MarshalAuthorizedKey(cert)))
		l.fails("no key was accepted", "a certificate for "+l.path("id_ed25519")+" "+want)
	}
}

func TestRSAKeyInTheAgent(t *testing.T) {
	l := newLab(t)
	private, err := rsa.GenerateKey(rand.Reader, 2048)
	must(t, err)
	l.write("authorized_keys", keyOf(t, private).line())
	t.Setenv("SSH_AUTH_SOCK", startAgent(t, keyOf(t, private)))
	l.works()
}

func TestDefaultsApplyWithoutTheSSHProgram(t *testing.T) {
	l := newLab(t)
	t.Setenv("PATH", t.TempDir())
	must(t, echo(t, newClient(t), Target{Host: "127.0.0.1", Port: l.port}))
}

func FuzzKnownHosts(f *testing.F) {
	k := newKey(f)
	f.Add("@revoked a,!b,c* " + k.line())
	f.Add("|1|AAAA|AAAA " + k.line())
	f.Fuzz(func(t *testing.T, junk string) {
		file := parseKnownHosts("file", junk+"\ngood "+k.line())
		want := fmt.Sprint("file:", strings.Count(junk, "\n")+2)
		for _, found := range file.lookup("good") {
			if found.where() == want && found.is(k.PublicKey()) {
				return
			}
		}
		t.Errorf("%s was lost", want)
	})
}
