package sshlogin

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha1"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
)

// knownHosts is one known_hosts file. The parser in x/crypto does not serve:
// one bad line fails the whole file, and it will not say which authorities
// identify a host before the handshake has to choose an algorithm.
type knownHosts struct {
	path string

	mu     sync.RWMutex
	named  map[string][]*knownKey // lines with only literal names
	others []*knownKey            // hashed, or with patterns
	lines  int

	version fs.FileInfo // of the file that those lines are from; nil if there was none
	unsaved []*knownKey // added, though the file could not take them
}

const (
	authorityMarker = "@cert-authority"
	revokedMarker   = "@revoked"

	unreadableMarker = "unreadable" // our own, for a host's key that x/crypto cannot parse
)

// A knownKey is one line of a known_hosts file.
type knownKey struct {
	file       string
	line       int
	marker     string
	patterns   []string
	salt, hash []byte        // instead of patterns
	key        ssh.PublicKey // nil if it is unreadable
}

func (k *knownKey) is(key ssh.PublicKey) bool { return sameKey(k.key, key) }

func (k *knownKey) where() string { return fmt.Sprintf("%s:%d", k.file, k.line) }

func sameKey(a, b ssh.PublicKey) bool { return bytes.Equal(a.Marshal(), b.Marshal()) }

// refresh reads the file if it has changed. If it cannot, the old lines stay.
// A missing file is no error, and may be in a home that is no longer mounted.
func (f *knownHosts) refresh() error {
	version, err := os.Stat(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	f.mu.RLock()
	current := f.isFrom(version)
	f.mu.RUnlock()
	if current {
		return nil
	}
	text, err := os.ReadFile(f.path)
	if err != nil {
		return err
	}
	fresh := parseKnownHosts(f.path, string(text))

	f.mu.Lock()
	defer f.mu.Unlock()
	f.named, f.others, f.lines, f.version = fresh.named, fresh.others, fresh.lines, version
	for _, k := range f.unsaved {
		f.named[k.patterns[0]] = append(f.named[k.patterns[0]], k)
	}
	return nil
}

// isFrom reports whether f has all that version holds. What is not a regular
// file, such as a pipe or /dev/null, has nothing more after one reading.
func (f *knownHosts) isFrom(version fs.FileInfo) bool {
	return os.SameFile(f.version, version) &&
		(!version.Mode().IsRegular() || version.Size() == f.version.Size() && version.ModTime().Equal(f.version.ModTime()))
}

func parseKnownHosts(path, text string) *knownHosts {
	f := &knownHosts{path: path, named: make(map[string][]*knownKey)}
	for line := range strings.Lines(text) {
		f.addLine(line)
	}
	return f
}

// addLine passes over what it does not understand, as ssh does.
func (f *knownHosts) addLine(line string) {
	f.lines++
	k := &knownKey{file: f.path, line: f.lines}
	fields := strings.Fields(line)
	if len(fields) > 0 && (fields[0] == authorityMarker || fields[0] == revokedMarker) {
		k.marker, fields = fields[0], fields[1:]
	}
	if len(fields) < 3 || fields[0][0] == '#' || fields[0][0] == '@' {
		return
	}
	blob, err := base64.StdEncoding.DecodeString(fields[2])
	if err != nil {
		return
	}
	k.key, err = ssh.ParsePublicKey(blob)
	if err != nil && k.marker == "" {
		k.marker, k.key = unreadableMarker, nil
	} else if err != nil {
		return
	}
	if hashed, ok := strings.CutPrefix(fields[0], "|1|"); ok {
		salt, hash, _ := strings.Cut(hashed, "|")
		// What does not decode matches nothing.
		k.salt, _ = base64.StdEncoding.DecodeString(salt)
		k.hash, _ = base64.StdEncoding.DecodeString(hash)
		f.others = append(f.others, k)
		return
	}
	k.patterns = strings.Split(strings.ToLower(fields[0]), ",")
	if strings.ContainsAny(fields[0], "*?!") {
		f.others = append(f.others, k)
		return
	}
	for _, name := range k.patterns {
		f.named[name] = append(f.named[name], k)
	}
}

// lookup returns the lines that apply to name.
func (f *knownHosts) lookup(name string) []*knownKey {
	f.mu.RLock()
	defer f.mu.RUnlock()
	found := slices.Clone(f.named[name])
	for _, k := range f.others {
		if k.covers(name) {
			found = append(found, k)
		}
	}
	return found
}

func (k *knownKey) covers(name string) bool {
	if k.patterns == nil {
		mac := hmac.New(sha1.New, k.salt)
		mac.Write([]byte(name))
		return hmac.Equal(mac.Sum(nil), k.hash)
	}
	covered := false
	for _, pattern := range k.patterns {
		if pattern, negated := strings.CutPrefix(pattern, "!"); match(pattern, name) {
			if negated {
				return false
			}
			covered = true
		}
	}
	return covered
}

// add records a new host's key. The run remembers it even if the file cannot.
func (f *knownHosts) add(name string, key ssh.PublicKey, hash bool) error {
	if f.path == os.DevNull { // which is named for hosts that come back with other keys
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if slices.ContainsFunc(f.named[name], func(k *knownKey) bool { return k.marker == "" && k.is(key) }) {
		return nil // a simultaneous login was first
	}
	f.lines++
	k := &knownKey{file: f.path, line: f.lines, patterns: []string{name}, key: key}
	f.named[name] = append(f.named[name], k)

	if hash {
		name = knownhosts.HashHostname(name)
	}
	err := f.save(name + " " + string(ssh.MarshalAuthorizedKey(key)))
	if err != nil {
		f.unsaved = append(f.unsaved, k)
	}
	return err
}

// save appends a line to the file. The caller holds mu.
func (f *knownHosts) save(line string) error {
	if dir := filepath.Dir(f.path); filepath.Base(dir) == ".ssh" {
		_ = os.Mkdir(dir, 0o700) // usually there; otherwise the next step says what is wrong
	}
	file, err := os.OpenFile(f.path, os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	before, err := file.Stat()
	if err != nil {
		return errors.Join(err, file.Close())
	}
	var last [1]byte
	if _, err := file.ReadAt(last[:], before.Size()-1); err == nil && last[0] != '\n' {
		line = "\n" + line
	}
	_, err = file.WriteString(line)
	// A first launch adds thousands of lines, and need not read them back.
	if after, err := file.Stat(); err == nil && f.isFrom(before) && after.Size() == before.Size()+int64(len(line)) {
		f.version = after
	}
	return errors.Join(err, file.Close())
}
