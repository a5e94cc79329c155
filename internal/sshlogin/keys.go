package sshlogin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
)

// A keyring is the keys to offer a host, in order.
type keyring struct {
	signers []ssh.Signer
	names   []string // of the signers, for errors
	notes   []string // why other keys cannot be offered
	foreign string   // a key that the ssh program may be able to use

	limited []limitedSigner // in place of signers, in a ring from within

	files keyFiles
}

// A keyFiles holds what each file had when it could last be read. A home may be
// out of reach once its user has logged out, while the job runs on.
type keyFiles map[string][]byte

func (f keyFiles) read(path string) ([]byte, error) {
	if data, err := os.ReadFile(path); err == nil {
		f[path] = data
	} else if f[path] == nil {
		return nil, err
	}
	return f[path], nil
}

// An identity is a key that the config names.
type identity struct {
	path    string
	public  ssh.PublicKey // may be nil
	signer  ssh.Signer    // nil unless the file is a usable private key
	note    string        // what to say if the agent does not have it either
	foreign bool          // the file is of a kind that x/crypto cannot use, as for a hardware key
}

func (c *Client) keyringFor(ctx context.Context, s *settings) (*keyring, error) {
	a := c.account()
	files, certs := s.paths(s.identityFiles, a), s.paths(s.certificateFiles, a)
	socket := agentSocket(s.identityAgent, a)
	only := s.identitiesOnly
	chosen := slices.ContainsFunc(defaultIdentities(), func(f string) bool { return !slices.Contains(s.identityFiles, f) })

	key := fmt.Sprintf("%q %q %q %t %t", files, certs, socket, only, chosen)
	ring, err := c.keyrings.renew(c.tasks, key, c.maxAge, func(ctx context.Context, old *keyring) (*keyring, error) {
		ring := &keyring{files: make(keyFiles)}
		if old != nil {
			maps.Copy(ring.files, old.files)
		}
		held, err := c.agentKeys(ctx, socket)
		if err != nil {
			ring.notes = append(ring.notes, fmt.Sprintf("the agent is unusable: %v", err))
		}
		ring.fill(held, files, certs, only, chosen)
		if old == nil || !slices.Equal(ring.names, old.names) {
			c.log.Debug("loaded keys", "keys", ring.names, "notes", ring.notes)
		}
		return ring, nil
	}).waitOrOld(ctx)
	if err != nil {
		return nil, fmt.Errorf("waiting for the SSH agent or the key files: %w", err)
	}
	return ring.within(s), nil
}

// within returns the part of r that the ssh config allows for a host.
func (r *keyring) within(s *settings) *keyring {
	part := &keyring{notes: slices.Clone(r.notes), foreign: r.foreign}
	if s.hasKeyProvider {
		part.foreign = "the PKCS11Provider"
	}
	for i, signer := range r.signers {
		switch limited, bits := limit(signer, s.keyAlgorithms.names), rsaBits(signer.PublicKey()); {
		case limited.algorithms == nil:
			part.notes = append(part.notes, "the ssh config's PubkeyAcceptedAlgorithms rules out "+r.names[i])
		case bits > 0 && bits < s.minRSABits:
			part.notes = append(part.notes, "the ssh config's RequiredRSASize rules out "+r.names[i])
		default:
			part.limited, part.names = append(part.limited, limited), append(part.names, r.names[i])
		}
	}
	return part
}

func agentSocket(setting string, a account) string {
	switch {
	case setting == "none":
		return ""
	case setting == "" || setting == "SSH_AUTH_SOCK":
		return os.Getenv("SSH_AUTH_SOCK")
	case setting[0] == '$':
		return os.Getenv(setting[1:])
	}
	return a.path(setting)
}

// agentKeys returns the agent's keys. The connection lasts until ctx ends.
func (c *Client) agentKeys(ctx context.Context, socket string) ([]ssh.Signer, error) {
	if socket == "" {
		return nil, nil
	}
	client, err := c.agents.renew(c.tasks, socket, c.maxAge, func(ctx context.Context, old agent.Agent) (agent.Agent, error) {
		// Another agent may have taken over the socket, and a forwarded one hangs while its machine sleeps.
		if old != nil && c.answers(func() error { _, err := old.List(); return err }) {
			return old, nil
		}
		conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
		if err != nil {
			return nil, err
		}
		if err := c.tasks.start(func() { <-ctx.Done(); _ = conn.Close() }); err != nil {
			_ = conn.Close()
			return nil, err
		}
		return agent.NewClient(conn), nil
	}).wait(ctx)
	if err != nil {
		return nil, err
	}
	return client.Signers()
}

// fill orders the keys. A server hangs up after six wrong ones, so the likeliest
// go first: files that the user chose, or default ones that are also in the
// agent; then the rest of the agent's; then the remaining default files.
func (r *keyring) fill(held []ssh.Signer, files, certFiles []string, only, chosen bool) {
	var identities []identity
	for _, path := range files {
		identities = append(identities, r.files.identity(path))
		certFiles = append(certFiles, strings.TrimSuffix(path, ".pub")+"-cert.pub")
	}
	certs := r.files.certificates(certFiles)

	var later []identity
	for _, id := range identities {
		inAgent := false
		for _, signer := range held {
			if id.public != nil && sameKey(uncertified(signer.PublicKey()), uncertified(id.public)) {
				r.add(signer, id.path, certs)
				inAgent = true
			}
		}
		switch {
		case inAgent:
		case id.signer != nil && chosen:
			r.add(id.signer, id.path, certs)
		case id.signer != nil:
			later = append(later, id)
		case id.note != "":
			r.notes = append(r.notes, id.note)
			if id.foreign {
				r.foreign = id.path
			}
		}
	}
	if !only {
		for _, signer := range held {
			r.add(signer, "the agent's "+ssh.FingerprintSHA256(signer.PublicKey()), certs)
		}
	}
	for _, id := range later {
		r.add(id.signer, id.path, certs)
	}
}

const certPrefix = "a certificate for "

// add appends a key, preceded by its certificates. No key is offered twice.
func (r *keyring) add(signer ssh.Signer, name string, certs []*ssh.Certificate) {
	for _, cert := range certs {
		// This fails unless the certificate is for this key.
		if certified, err := ssh.NewCertSigner(cert, signer); err == nil {
			r.add(certified, certPrefix+name, nil)
		}
	}
	if !slices.ContainsFunc(r.signers, func(s ssh.Signer) bool { return sameKey(s.PublicKey(), signer.PublicKey()) }) {
		r.signers = append(r.signers, signer)
		r.names = append(r.names, name)
	}
}

func (f keyFiles) identity(path string) identity {
	id := identity{path: path, public: f.publicKey(path + ".pub")}
	data, err := f.read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return id
	}
	if err == nil {
		id.signer, err = ssh.ParsePrivateKey(data)
	}
	var locked *ssh.PassphraseMissingError
	if err == nil {
		id.public = id.signer.PublicKey()
	} else if errors.As(err, &locked) {
		if locked.PublicKey != nil {
			id.public = locked.PublicKey
		}
		id.note = fmt.Sprintf("%s needs a passphrase, so load it with ssh-add", path)
	} else if public := f.publicKey(path); public != nil {
		id.public = public // naming a public key picks it from the agent
		id.note = fmt.Sprintf("the agent does not hold %s, so load its private key with ssh-add", path)
	} else {
		id.note = fmt.Sprintf("%s cannot be used (%v), so try loading it with ssh-add", path, err)
		id.foreign = data != nil
	}
	return id
}

// publicKey returns nil if path holds none.
func (f keyFiles) publicKey(path string) ssh.PublicKey {
	data, err := f.read(path)
	if err != nil {
		return nil
	}
	key, _, _, _, err := ssh.ParseAuthorizedKey(data)
	if err != nil {
		return nil
	}
	return key
}

func (f keyFiles) certificates(paths []string) []*ssh.Certificate {
	var certs []*ssh.Certificate
	for _, path := range paths {
		if cert, ok := f.publicKey(path).(*ssh.Certificate); ok {
			certs = append(certs, cert)
		}
	}
	return certs
}

// asCertificate is a type assertion that also serves the agent's keys, which are opaque until parsed.
func asCertificate(key ssh.PublicKey) (*ssh.Certificate, bool) {
	parsed, _ := ssh.ParsePublicKey(key.Marshal())
	cert, ok := parsed.(*ssh.Certificate)
	return cert, ok
}

// uncertified returns the key inside a certificate, and any other key as it is.
func uncertified(key ssh.PublicKey) ssh.PublicKey {
	if cert, ok := asCertificate(key); ok {
		return cert.Key
	}
	return key
}

// refusal explains a login that failed for want of a key.
func (r *keyring) refusal(user string, tooMany bool) string {
	what := fmt.Sprintf("no key was accepted for user %s (tried %s)", user, strings.Join(r.names, ", "))
	advice := "check the user name and the host's authorized_keys"
	switch {
	case len(r.names) == 0:
		what = "there is no key to log in with"
		advice = "make one with ssh-keygen and install it with ssh-copy-id"
	case tooMany:
		what = fmt.Sprintf("no key was accepted for user %s before the host's limit on attempts (in order: %s)", user, strings.Join(r.names, ", "))
		advice = "name the right one with IdentityFile in ~/.ssh/config"
	}
	if notes := append(r.outOfDate(), r.notes...); len(notes) > 0 {
		advice = strings.Join(notes, "; ")
	}
	return what + "; " + advice
}

// outOfDate has a note for each certificate that is not valid now. They are
// offered all the same, since it is the host's clock that counts.
func (r *keyring) outOfDate() (notes []string) {
	now := uint64(time.Now().Unix())
	date := func(t uint64) string { return time.Unix(int64(t), 0).Format("2006-01-02 15:04:05 MST") }
	for i, signer := range r.limited {
		cert, ok := asCertificate(signer.PublicKey())
		name := certPrefix + strings.TrimPrefix(r.names[i], certPrefix)
		switch {
		case ok && now >= cert.ValidBefore:
			notes = append(notes, fmt.Sprintf("%s expired at %s, so renew it", name, date(cert.ValidBefore)))
		case ok && now < cert.ValidAfter:
			notes = append(notes, fmt.Sprintf("%s is not valid until %s, so wait or check the clocks", name, date(cert.ValidAfter)))
		}
	}
	return notes
}
