package sshlogin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
)

// A hostCheck decides whether a server is the host that was meant.
type hostCheck struct {
	log      *slog.Logger
	settings *settings
	bare     string // the host's name or alias, without a port
	name     string // as known_hosts spells it

	known    []*knownKey
	portless []*knownKey // on another port, ssh also accepts the key known for port 22
	files    []*knownHosts
	record   *knownHosts // where a new key goes; may be nil
}

// knownName returns a host's name or address as known_hosts spells it.
func (s *settings) knownName(host string) string {
	if s.port == "22" {
		return host
	}
	return "[" + host + "]:" + s.port
}

func (c *Client) newHostCheck(ctx context.Context, s *settings) (*hostCheck, error) {
	h := &hostCheck{log: c.log, settings: s, bare: strings.ToLower(cmp.Or(s.hostKeyAlias, s.hostName))}
	h.name = h.bare
	if s.hostKeyAlias == "" {
		h.name = s.knownName(h.bare)
	}
	for i, path := range slices.Concat(s.userKnownHosts, s.globalKnownHosts) {
		path = c.account().path(path)
		file, err := c.known.renew(c.tasks, path, c.maxAge, func(_ context.Context, file *knownHosts) (*knownHosts, error) {
			if file == nil {
				file = parseKnownHosts(path, "")
			}
			if err := file.refresh(); err != nil {
				c.log.Debug("cannot read known hosts", "error", err) // ssh carries on too
			}
			return file, nil
		}).waitOrOld(ctx)
		if err != nil {
			return nil, fmt.Errorf("reading %s: %w", path, err)
		}
		if i == 0 && len(s.userKnownHosts) > 0 {
			h.record = file
		}
		h.files = append(h.files, file)
		h.lookUp(file)
	}
	return h, nil
}

func (h *hostCheck) lookUp(file *knownHosts) {
	h.known = append(h.known, file.lookup(h.name)...)
	if h.name != h.bare {
		h.portless = append(h.portless, file.lookup(h.bare)...)
	}
}

// listsHost reports whether the files have a key of the host's own.
func (h *hostCheck) listsHost() bool {
	return slices.ContainsFunc(h.known, func(k *knownKey) bool { return k.marker == "" })
}

// algorithms lists the kinds of host key to accept, with the known kinds first.
// A server has several keys and shows only the first that we ask for, so any
// other order would make a known host look like an impostor.
func (h *hostCheck) algorithms() []string {
	plain := []string{ssh.KeyAlgoED25519, ssh.KeyAlgoECDSA256, ssh.KeyAlgoECDSA384, ssh.KeyAlgoECDSA521, ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256}
	allowed := h.settings.hostKeyAlgorithms
	if allowed.names != nil {
		plain = append(plain, ssh.KeyAlgoRSA) // SHA-1, so only on request
	}
	var list []string
	for _, suffix := range []string{"", certSuffix} {
		for _, name := range plain {
			if allowed.allows(name + suffix) {
				list = append(list, name+suffix)
			}
		}
	}
	// From the likeliest to be accepted to the least.
	rank := func(algorithm string) int {
		keyType, isCert := strings.CutSuffix(algorithm, certSuffix)
		if strings.HasPrefix(keyType, "rsa-") {
			keyType = ssh.KeyAlgoRSA
		}
		for i, known := range [][]*knownKey{h.known, h.portless} {
			if isCert && slices.ContainsFunc(known, func(k *knownKey) bool { return k.marker == authorityMarker }) {
				return 2 * i
			}
			if !isCert && slices.ContainsFunc(known, func(k *knownKey) bool { return k.marker == "" && k.key.Type() == keyType }) {
				return 2*i + 1
			}
		}
		return 4
	}
	slices.SortStableFunc(list, func(a, b string) int {
		if allowed.ordered { // then a known key is as good as a certificate
			return cmp.Or(rank(a)/2-rank(b)/2, slices.Index(allowed.names, a)-slices.Index(allowed.names, b))
		}
		return rank(a) - rank(b)
	})
	return list
}

// verify accepts or refuses the key that the server has proved it holds.
// The server's address may be "" if the connection is not a direct one.
func (h *hostCheck) verify(key ssh.PublicKey, address string) error {
	s := h.settings
	if bits := rsaBits(key); bits > 0 && bits < s.minRSABits {
		return fmt.Errorf("its RSA host key has %d bits, and the ssh config's RequiredRSASize is %d; ask the host's administrator", bits, s.minRSABits)
	}
	if s.proxyCommand != "" && !h.listsHost() {
		// A command such as SSSD's adds the host to a file as it connects.
		for _, file := range h.files {
			_ = file.refresh() // newHostCheck has logged any error
			h.lookUp(file)
		}
		keyType := uncertified(key).Type()
		if h.listsHost() && !slices.ContainsFunc(h.known, func(k *knownKey) bool { return k.marker == "" && k.key.Type() == keyType }) {
			return &needsProgram{why: "the ProxyCommand has recorded another kind of host key"}
		}
	}
	if err := h.verifyAddress(key, address); err != nil {
		return err
	}
	return h.verifyName(key)
}

// verifyAddress applies CheckHostIP.
func (h *hostCheck) verifyAddress(key ssh.PublicKey, address string) error {
	s := h.settings
	addr, err := netip.ParseAddrPort(address)
	ip := addr.Addr().Unmap()
	if _, isCert := key.(*ssh.Certificate); !s.checkHostIP || isCert || err != nil || ip.IsLoopback() || ip.String() == s.hostName {
		return nil
	}
	name := s.knownName(ip.String())
	var others []*knownKey
	listed := false
	for _, file := range h.files {
		for _, k := range file.lookup(name) {
			switch {
			case k.marker == revokedMarker && k.is(key):
				return k.revoked()
			case k.marker == "" && k.is(key):
				listed = true
			case k.marker == "" && k.key.Type() == key.Type():
				others = append(others, k)
			}
		}
	}
	if listed || others == nil {
		return nil
	}
	return untrustedError{fmt.Errorf("the host key for its address has changed, which CheckHostIP forbids: %s is not the key at %s; if that is expected, run: ssh-keygen -f %q -R %q",
		ssh.FingerprintSHA256(key), others[0].where(), others[0].file, name)}
}

func (k *knownKey) revoked() error {
	return untrustedError{fmt.Errorf("its host key is marked as revoked at %s; ask the host's administrator", k.where())}
}

// otherTrust says how the ssh program could come to trust a key that the files
// do not list, or returns "".
func (s *settings) otherTrust() string {
	switch {
	case s.hasKnownHostsCommand:
		return "KnownHostsCommand"
	case s.trustsDNS:
		return "VerifyHostKeyDNS"
	case s.kerberosKeyExchange:
		return "GSSAPIKeyExchange"
	case s.trustsLoopback && s.isLoopback():
		return "NoHostAuthenticationForLocalhost"
	}
	return ""
}

func (s *settings) isLoopback() bool {
	addr, err := netip.ParseAddr(s.hostName)
	return err == nil && addr.IsLoopback() || strings.EqualFold(s.hostName, "localhost")
}

// coversLoosely reports whether cert is for host without naming it. x/crypto
// refuses that, and whether ssh does depends on its version.
func coversLoosely(cert *ssh.Certificate, host string) bool {
	names := cert.ValidPrincipals
	return len(names) == 0 || !slices.Contains(names, host) && slices.ContainsFunc(names, func(pattern string) bool { return match(pattern, host) })
}

func (h *hostCheck) verifyName(key ssh.PublicKey) error {
	cert, _ := key.(*ssh.Certificate)
	if cert != nil {
		key = cert.Key
	}
	all := slices.Concat(h.known, h.portless)
	for _, k := range all {
		if k.marker == revokedMarker && (k.is(key) || cert != nil && (k.is(cert) || k.is(cert.SignatureKey))) {
			return k.revoked()
		}
	}
	var badCert string
	var looseCert bool
	if cert != nil && slices.ContainsFunc(all, func(k *knownKey) bool { return k.marker == authorityMarker && k.is(cert.SignatureKey) }) {
		err := new(ssh.CertChecker).CheckCert(h.bare, cert)
		if cert.CertType != ssh.HostCert {
			err = errors.New("it is a user's certificate")
		} else if format := cert.Signature.Format; !h.settings.caAlgorithms.allows(format) {
			err = fmt.Errorf("the ssh config's CASignatureAlgorithms rules out %s", format)
		}
		if err == nil {
			return nil
		}
		looseCert = coversLoosely(cert, h.bare)
		// The key inside may still be known in its own right.
		badCert = aside("its certificate is not valid: " + strings.TrimPrefix(err.Error(), "ssh: "))
	}

	listed := func(k *knownKey) bool { return k.marker == "" && k.is(key) }
	if slices.ContainsFunc(h.known, listed) {
		return nil
	}
	fingerprint := ssh.FingerprintSHA256(key)
	for _, k := range h.known {
		if k.marker == "" {
			return untrustedError{fmt.Errorf("its host key has changed: %s is not the key at %s%s; if that is expected, run: ssh-keygen -f %q -R %q",
				fingerprint, k.where(), badCert, k.file, h.name)}
		}
	}
	// The host is not new if ssh can read its line, as some versions can for DSA.
	for _, k := range h.known {
		if k.marker == unreadableMarker && h.settings.hasProgram {
			return &needsProgram{why: "the built-in client cannot read the host key at " + k.where()}
		}
	}
	if slices.ContainsFunc(h.portless, listed) {
		return nil
	}
	if keyword := h.settings.otherTrust(); keyword != "" {
		return &needsProgram{why: "the ssh config sets " + keyword}
	}
	if !h.settings.acceptNew {
		if looseCert && h.settings.hasProgram {
			return &needsProgram{why: "a host certificate has no principals, or a pattern for one"}
		}
		return fmt.Errorf("its host key %s is unknown%s; log in once with ssh to accept it, or set StrictHostKeyChecking accept-new in ~/.ssh/config",
			fingerprint, badCert)
	}
	// The key is checked again at each rekeying, and must not change then.
	h.known = append(h.known, &knownKey{file: "the start of this login", key: key})
	h.log.Debug("accepting a new host key", "host", h.name, "key", fingerprint)
	if h.record != nil {
		if err := h.record.add(h.name, key, h.settings.hashKnownHosts); err != nil {
			h.log.Debug("cannot record the host key", "host", h.name, "error", err)
		}
	}
	return nil
}
