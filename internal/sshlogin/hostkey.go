package sshlogin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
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
	record   *knownHosts // where a new key goes; may be nil
}

func (c *Client) newHostCheck(ctx context.Context, s *settings) (*hostCheck, error) {
	if s.revokedHostKeys != "" {
		return nil, errors.New("the ssh config sets RevokedHostKeys, which golaunch cannot check; list those keys as @revoked in known_hosts instead")
	}
	h := &hostCheck{log: c.log, settings: s, bare: strings.ToLower(cmp.Or(s.hostKeyAlias, s.hostName))}
	h.name = h.bare
	if s.hostKeyAlias == "" && s.port != "22" {
		h.name = "[" + h.bare + "]:" + s.port
	}
	for i, path := range slices.Concat(s.userKnownHosts, s.globalKnownHosts) {
		path = c.account().rehome(path)
		file, err := c.known.get(ctx, c.tasks, path, func(context.Context) (*knownHosts, error) {
			file, err := readKnownHosts(path)
			if err != nil {
				c.log.Debug("cannot read known hosts", "error", err) // ssh carries on too
			}
			return file, nil
		})
		if err != nil {
			return nil, fmt.Errorf("reading %s: %w", path, err)
		}
		if i == 0 && len(s.userKnownHosts) > 0 {
			h.record = file
		}
		h.known = append(h.known, file.lookup(h.name)...)
		if h.name != h.bare {
			h.portless = append(h.portless, file.lookup(h.bare)...)
		}
	}
	return h, nil
}

// algorithms lists the kinds of host key to accept, with the known kinds first.
// A server has several keys and shows only the first that we ask for, so any
// other order would make a known host look like an impostor.
func (h *hostCheck) algorithms() []string {
	kinds := []struct{ keyType, plain, certified string }{
		{ssh.KeyAlgoED25519, ssh.KeyAlgoED25519, ssh.CertAlgoED25519v01},
		{ssh.KeyAlgoECDSA256, ssh.KeyAlgoECDSA256, ssh.CertAlgoECDSA256v01},
		{ssh.KeyAlgoECDSA384, ssh.KeyAlgoECDSA384, ssh.CertAlgoECDSA384v01},
		{ssh.KeyAlgoECDSA521, ssh.KeyAlgoECDSA521, ssh.CertAlgoECDSA521v01},
		{ssh.KeyAlgoRSA, ssh.KeyAlgoRSASHA512, ssh.CertAlgoRSASHA512v01},
		{ssh.KeyAlgoRSA, ssh.KeyAlgoRSASHA256, ssh.CertAlgoRSASHA256v01},
	}
	var list []string
	add := func(algorithm string) {
		allowed := h.settings.hostKeyAlgorithms
		if !slices.Contains(list, algorithm) && (allowed == nil || slices.Contains(allowed, algorithm)) {
			list = append(list, algorithm)
		}
	}
	for _, known := range [][]*knownKey{h.known, h.portless} {
		if slices.ContainsFunc(known, func(k *knownKey) bool { return k.marker == authorityMarker }) {
			for _, kind := range kinds {
				add(kind.certified)
			}
		}
		for _, kind := range kinds {
			if slices.ContainsFunc(known, func(k *knownKey) bool { return k.marker == "" && k.key.Type() == kind.keyType }) {
				add(kind.plain)
			}
		}
	}
	for _, kind := range kinds {
		add(kind.plain)
	}
	for _, kind := range kinds {
		add(kind.certified)
	}
	if slices.Contains(h.settings.hostKeyAlgorithms, ssh.KeyAlgoRSA) {
		add(ssh.KeyAlgoRSA) // SHA-1, so only on request
	}
	return list
}

// verify accepts or refuses the key that the server has proved it holds.
func (h *hostCheck) verify(key ssh.PublicKey) error {
	cert, _ := key.(*ssh.Certificate)
	if cert != nil {
		key = cert.Key
	}
	all := slices.Concat(h.known, h.portless)
	for _, k := range all {
		if k.marker == revokedMarker && (k.is(key) || cert != nil && (k.is(cert) || k.is(cert.SignatureKey))) {
			return fmt.Errorf("its host key is marked as revoked at %s; ask the host's administrator", k.where())
		}
	}
	var badCert string
	if cert != nil && slices.ContainsFunc(all, func(k *knownKey) bool { return k.marker == authorityMarker && k.is(cert.SignatureKey) }) {
		err := new(ssh.CertChecker).CheckCert(h.bare, cert)
		if cert.CertType != ssh.HostCert {
			err = errors.New("it is a user's certificate")
		}
		if err == nil {
			return nil
		}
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
			return fmt.Errorf("its host key has changed: %s is not the key at %s%s; if that is expected, run: ssh-keygen -f %q -R %q",
				fingerprint, k.where(), badCert, k.file, h.name)
		}
	}
	if slices.ContainsFunc(h.portless, listed) {
		return nil
	}
	if !h.settings.acceptNew {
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
