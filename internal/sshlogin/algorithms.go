package sshlogin

import (
	"crypto/rsa"
	"fmt"
	"io"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
)

// An algorithmList is what the ssh config allows of one kind of algorithm.
type algorithmList struct {
	names   []string // nil if there is no ssh program to ask
	ordered bool     // the order is the config's own, and not ssh's default
}

func (l algorithmList) allows(name string) bool {
	return l.names == nil || slices.Contains(l.names, name)
}

// offer returns what to offer a server. Preferred lists the sound algorithms
// that x/crypto has, fastest first, and has tells whether it has another.
//
// An ordered list ends at the first name that x/crypto lacks. A server that has
// nothing before that point is left to the ssh program, which can keep the
// order. The name stays in: x/crypto drops it, and would take an empty list for
// leave to use its defaults.
func (l algorithmList) offer(preferred []string, has func(string) bool) []string {
	if l.ordered {
		if i := slices.IndexFunc(l.names, func(name string) bool { return !has(name) }); i >= 0 {
			return l.names[:i+1]
		}
		return l.names
	}
	list := slices.DeleteFunc(slices.Clone(preferred), func(name string) bool { return !l.allows(name) })
	for _, name := range l.names {
		if !slices.Contains(list, name) {
			list = append(list, name)
		}
	}
	return list
}

// transportConfig chooses the algorithms of a connection.
func (s *settings) transportConfig() ssh.Config {
	sound, weak := ssh.SupportedAlgorithms(), ssh.InsecureAlgorithms()
	among := func(lists ...[]string) func(string) bool {
		all := slices.Concat(lists...)
		return func(name string) bool { return slices.Contains(all, name) }
	}
	// An sshd without ML-KEM computes X25519 with its own portable code, which
	// is a fifth of what a login costs it. So P-256 goes first.
	kex := sound.KeyExchanges
	fast, slow := slices.Index(kex, ssh.KeyExchangeECDHP256), slices.Index(kex, ssh.KeyExchangeCurve25519)
	if slow >= 0 && fast > slow {
		kex[fast], kex[slow] = kex[slow], kex[fast]
	}
	return ssh.Config{
		KeyExchanges:   s.keyExchanges.offer(kex, among(kex, weak.KeyExchanges, []string{"curve25519-sha256@libssh.org"})),
		Ciphers:        s.ciphers.offer(sound.Ciphers, among(sound.Ciphers, weak.Ciphers)),
		MACs:           s.macs.offer(sound.MACs, among(sound.MACs, weak.MACs)),
		RekeyThreshold: s.rekeyBytes,
	}
}

// explainMismatch takes a server that has none of the algorithms that were offered.
func (s *settings) explainMismatch(e *ssh.AlgorithmNegotiationError) error {
	keyword, list := "KexAlgorithms", s.keyExchanges
	switch {
	case strings.HasSuffix(e.What, "host key"):
		keyword, list = "HostKeyAlgorithms", s.hostKeyAlgorithms
	case strings.HasSuffix(e.What, "cipher"):
		keyword, list = "Ciphers", s.ciphers
	case strings.HasSuffix(e.What, "MAC"):
		keyword, list = "MACs", s.macs
	}
	theirs := e.RequestedAlgorithms
	if i := slices.IndexFunc(list.names, func(name string) bool { return slices.Contains(theirs, name) }); i >= 0 {
		return &needsProgram{why: fmt.Sprintf("the built-in client cannot follow %s to %s", keyword, list.names[i]), general: true}
	}
	offered := aside(strings.Join(theirs, ", "))
	if list.names == nil {
		return explain(e, "the host offers no %s algorithm that this client has%s", e.What, offered)
	}
	err := explain(e, "the host offers nothing that the ssh config allows in %s%s; add one of those if it is safe", keyword, offered)
	if s.kerberosKeyExchange {
		return &needsProgram{why: "the ssh config sets GSSAPIKeyExchange", failure: err}
	}
	return err
}

const certSuffix = "-cert-v01@openssh.com"

// plainAlgorithm returns the algorithm that signs on behalf of a certificate's.
func plainAlgorithm(name string) string {
	plain, isCert := strings.CutSuffix(name, certSuffix)
	if isCert && strings.HasPrefix(plain, "sk-") {
		return plain + "@openssh.com"
	}
	return plain
}

// rsaBits returns the size of an RSA key, and zero for any other.
func rsaBits(key ssh.PublicKey) int {
	parsed, _ := ssh.ParsePublicKey(uncertified(key).Marshal()) // the agent's are opaque
	if k, ok := parsed.(ssh.CryptoPublicKey); ok {
		if public, ok := k.CryptoPublicKey().(*rsa.PublicKey); ok {
			return public.N.BitLen()
		}
	}
	return 0
}

// A limitedSigner signs only with the algorithms that the ssh config allows.
// Left alone, x/crypto would fall back on SHA-1 for an RSA key.
type limitedSigner struct {
	ssh.Signer
	algorithms []string
	signed     func(error) // if set, told of each signature
}

// limit applies the names of PubkeyAcceptedAlgorithms. With none, it allows all
// but SHA-1. The result may be left with no algorithm.
func limit(signer ssh.Signer, allowed []string) limitedSigner {
	keyType := signer.PublicKey().Type()
	possible := []string{keyType}
	if suffix, isRSA := strings.CutPrefix(keyType, ssh.KeyAlgoRSA); isRSA {
		possible = []string{ssh.KeyAlgoRSASHA512 + suffix, ssh.KeyAlgoRSASHA256 + suffix}
		if len(allowed) > 0 {
			possible = append(possible, keyType)
		}
	}
	if len(allowed) == 0 {
		allowed = possible
	}
	l := limitedSigner{Signer: signer}
	for _, name := range allowed {
		if slices.Contains(possible, name) {
			l.algorithms = append(l.algorithms, plainAlgorithm(name))
		}
	}
	return l
}

func (l limitedSigner) Algorithms() []string { return l.algorithms }

func (l limitedSigner) SignWithAlgorithm(rand io.Reader, data []byte, algorithm string) (sig *ssh.Signature, err error) {
	if !slices.Contains(l.algorithms, algorithm) {
		return nil, fmt.Errorf("refused to sign with %.60q, which the ssh config does not allow for this key", algorithm)
	}
	// Only RSA keys have a choice of algorithms.
	if chooser, ok := l.Signer.(ssh.AlgorithmSigner); ok && strings.HasPrefix(algorithm, "rsa-sha2-") {
		sig, err = chooser.SignWithAlgorithm(rand, data, algorithm)
	} else {
		sig, err = l.Sign(rand, data)
	}
	if l.signed != nil {
		l.signed(err)
	}
	return sig, err
}
