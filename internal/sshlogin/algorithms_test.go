package sshlogin

import (
	"crypto/rand"
	"crypto/rsa"
	"strings"
	"testing"

	"github.com/golaunch/golaunch/internal/testenv"
)

// How sshd's log names each client.
const (
	builtIn    = "remote software version Go"
	sshProgram = "remote software version OpenSSH"
)

// logs checks sshd's log for each fact, or with a leading "!" for its absence.
func (l *lab) logs(facts ...string) {
	l.t.Helper()
	log := l.takeLog()
	for _, fact := range facts {
		if text, absent := strings.CutPrefix(fact, "!"); strings.Contains(log, text) == absent {
			l.t.Fatalf("want %q of sshd's log:\n%s", fact, log)
		}
	}
}

func newRSAKey(t *testing.T) key {
	private, err := rsa.GenerateKey(rand.Reader, 2048)
	must(t, err)
	return keyOf(t, private)
}

func TestAlgorithmsStayWithinTheConfigAndKeepItsOrder(t *testing.T) {
	testenv.Long(t, "many logins")
	l := newLab(t)
	l.write("known_hosts", l.name()+" "+l.hostKey.line()+l.name()+" "+l.secondHostKey.line())
	const sntrup = "sntrup761x25519-sha512@openssh.com"
	for _, test := range []struct {
		config, server string
		want           []string
	}{
		{"", "KexAlgorithms -mlkem*", []string{"algorithm: ecdh-sha2-nistp256", "cipher: aes128-gcm", "host key algorithm: ssh-ed25519"}},
		{"Host other\nCiphers chacha20-poly1305@openssh.com,aes256-ctr", "", []string{"cipher: aes128-gcm"}}, // as ssh's default starts
		{"Host other\nCiphers ^aes256-ctr,chacha20-poly1305@openssh.com", "", []string{"cipher: aes128-gcm"}},
		{"KexAlgorithms curve25519-sha256,ecdh-sha2-nistp256\nCiphers aes256-ctr,aes128-gcm@openssh.com\nMACs hmac-sha2-512,hmac-sha2-256", "",
			[]string{"algorithm: curve25519-sha256", "cipher: aes256-ctr MAC: hmac-sha2-512 ", "!group14-sha1"}},
		{"KexAlgorithms -ecdh*,mlkem*\nCiphers -aes128*", "", []string{"algorithm: curve25519-sha256", "cipher: aes256-gcm"}},
		{"Ciphers ^chacha20-poly1305@openssh.com", "", []string{"cipher: chacha20"}}, // as ssh's default starts
		{"HostKeyAlgorithms ecdsa-*,ssh-ed25519", "", []string{"host key algorithm: ecdsa-sha2-nistp256"}},
		{"KexAlgorithms +diffie-hellman-group16-sha512", "KexAlgorithms diffie-hellman-group16-sha512", []string{"algorithm: diffie-hellman-group16"}},
		{"MACs umac-128-etm@openssh.com", "", []string{"cipher: aes128-gcm@openssh.com MAC: <implicit>"}},
		{"MACs umac-128-etm@openssh.com\nCiphers aes128-ctr", "", []string{sshProgram, "MAC: umac-128-etm", "!MAC: hmac"}},
		{"", "KexAlgorithms " + sntrup, []string{sshProgram, "algorithm: " + sntrup}},
		{"KexAlgorithms " + sntrup + ",curve25519-sha256", "", []string{sshProgram, "algorithm: " + sntrup, "!algorithm: curve"}},
	} {
		t.Logf("config %q, server %q", test.config, test.server)
		l.configure(test.config)
		l.configureServer(test.server + "\nKexAlgorithms +" + sntrup) // the first setting holds
		l.works()
		if test.want[0] != sshProgram {
			test.want = append(test.want, builtIn, "!"+sshProgram)
		}
		l.logs(test.want...)
	}
}

func TestHostWithOnlyExcludedAlgorithmsIsRefused(t *testing.T) {
	testenv.Long(t, "many logins")
	l := newLab(t)
	for _, test := range []struct{ keyword, ours, theirs string }{
		{"KexAlgorithms", "curve25519-sha256", "diffie-hellman-group14-sha1"},
		{"Ciphers", "aes256-ctr", "aes128-ctr"},
		{"MACs", "hmac-sha2-512\nCiphers aes128-ctr", "hmac-sha1"},
		{"HostKeyAlgorithms", "rsa-sha2-512", "ssh-ed25519"},
	} {
		l.configure(test.keyword + " " + test.ours)
		l.configureServer(test.keyword + " " + test.theirs)
		l.fails("nothing that the ssh config allows in "+test.keyword, test.theirs)
		l.logs("!" + sshProgram)
	}
}

func TestJumpHostHasItsOwnAlgorithms(t *testing.T) {
	l := newLab(t)
	l.configure("Host node\nProxyJump gate\nCiphers aes192-ctr\nHost gate\nCiphers aes256-ctr")
	c := newClient(t)
	must(t, echo(t, c, Target{Host: "node"}))
	must(t, c.Close())
	l.logs("cipher: aes192-ctr", "cipher: aes256-ctr", "!cipher: aes128")
}

func TestSignaturesStayWithinTheConfig(t *testing.T) {
	testenv.Long(t, "many logins")
	l, k := newLab(t), newRSAKey(t)
	l.write("id_rsa", k.pem(t))
	l.write("authorized_keys", k.line())
	for _, algorithm := range []string{"rsa-sha2-256", "rsa-sha2-512"} {
		l.configure("PubkeyAcceptedAlgorithms " + algorithm)
		l.works()
		l.logs("attempting public key "+algorithm, "!public key ssh-")
	}
	l.configure("PubkeyAcceptedAlgorithms ssh-ed25519")
	l.fails("PubkeyAcceptedAlgorithms rules out " + l.path("id_rsa"))
	l.configure("RequiredRSASize 3072")
	l.fails("RequiredRSASize rules out " + l.path("id_rsa"))
	l.logs("!public key rsa")

	l.configure("")
	l.configureServer("PubkeyAcceptedAlgorithms ssh-rsa")
	l.fails("no key was accepted")
	l.logs("!public key ssh-rsa")
	l.configure("PubkeyAcceptedAlgorithms ssh-rsa")
	l.works()

	l.configureServer("HostKey " + l.write("host_rsa", k.pem(t)))
	l.write("known_hosts", l.name()+" "+k.line())
	l.configure("RequiredRSASize 3072")
	l.fails("host key has 2048 bits")
}

func TestDelegateStaysWithinTheConfig(t *testing.T) {
	l, k := newLab(t), newRSAKey(t)
	l.write("id_rsa", k.pem(t))
	l.write("authorized_keys", k.line())
	l.write("known_hosts", "far "+l.hostKey.line())
	l.configure("HostName far.invalid\nHostKeyAlias far\nKexAlgorithms ecdh-sha2-nistp384\nCiphers aes192-ctr\nMACs hmac-sha2-512\nPubkeyAcceptedAlgorithms rsa-sha2-256")
	p, err := newClient(t).GrantLogin(t.Context(), Target{Host: "node"})
	must(t, err)
	must(t, l.delegate(p))
	l.logs("algorithm: ecdh-sha2-nistp384", "cipher: aes192-ctr MAC: hmac-sha2-512 ", "attempting public key rsa-sha2-256")
}

func TestCheckHostIPRefusesAnAddressWithAnotherKey(t *testing.T) {
	l := newLab(t)
	l.write("known_hosts", "far "+l.hostKey.line()+"192.0.2.1 "+newKey(t).line())
	for config, refused := range map[string]bool{"yes": true, "no": false, "yes\nStrictHostKeyChecking no": false} {
		l.configure("HostName far\nPort 22\nCheckHostIP " + config)
		p, err := newClient(t).GrantLogin(t.Context(), Target{Host: "node"})
		must(t, err)
		blob := string(l.hostKey.PublicKey().Marshal())
		must(t, p.CheckKey(blob, "192.0.2.2:22"))
		if err := p.CheckKey(blob, "192.0.2.1:22"); (err != nil) != refused {
			t.Errorf("with CheckHostIP %s: got %v", config, err)
		}
	}
}
