package sshlogin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
)

// A login goes to the ssh program only where that has a means which the built-in
// client lacks, and never for a mere second try: a site may count failed logins,
// and lock the account. What one login finds out, the others need not.

// A needsProgram error says that the ssh program may succeed.
type needsProgram struct {
	why     string
	failure error // the built-in client's, if it has one to report

	general     bool // the other hosts of the group are likely to need it too
	keysRefused bool // the host has seen every key that ssh would offer
}

func (e *needsProgram) Error() string { return "it needs the ssh program, since " + e.why }

// An untrustedError is a host key that is changed or revoked, which is final.
type untrustedError struct{ error }

// A hopError says at which host of a route a login failed.
type hopError struct {
	error
	hop int
}

func (e hopError) Unwrap() error { return e.error }

// startEither logs in with the built-in client, or else with the ssh program.
func (c *Client) startEither(ctx context.Context, r route, command string, stderr io.Writer) (io.ReadWriteCloser, error) {
	conn, err := c.start(ctx, r, command, stderr)
	failed, inLogin := errors.AsType[hopError](err)
	if !inLogin || ctx.Err() != nil || errors.As(err, new(untrustedError)) {
		return conn, err
	}
	need, _ := errors.AsType[*needsProgram](err)
	// A master spares the login to its host, and to any jump host before that.
	for i := failed.hop; need == nil && i < len(r); i++ {
		if c.liveMaster(ctx, &r[i]) != "" {
			need = &needsProgram{why: "a ControlMaster is connected to " + r[i].target.Host, failure: failed.error}
		}
	}
	if need == nil {
		return nil, err
	}
	c.log.Debug("using the ssh program", "host", r.last().target.Host, "since", need.why)
	return c.startProgram(ctx, r, failed.hop, need, command, stderr)
}

// liveMaster returns the socket of a running ControlMaster for s, or "".
func (c *Client) liveMaster(ctx context.Context, s *settings) string {
	if !s.hasControlPath {
		return ""
	}
	// The path has the host's name in it, so an answer for the class will not do.
	ans, err := c.answerFor(ctx, class{Target: s.target}, s.target)
	if err != nil || ans.controlPath == "" {
		return ""
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", ans.controlPath)
	if err != nil {
		return ""
	}
	_ = conn.Close()
	return ans.controlPath
}

// group is equal for hosts that can be expected to take the same kind of login.
func (s *settings) group() string { return fmt.Sprintf("%q %s %q", s.user, s.port, s.proxyJump) }

// expectsOtherMethod reports whether keys are likely not to be the way in.
// GSSAPIAuthentication is on in most systems' configs, so alone it means nothing.
func (s *settings) expectsOtherMethod() bool {
	if !s.mayUse(byKerberos) || s.mayUse(byHost) {
		return s.mayUse(byHost)
	}
	_, err := os.Stat(fmt.Sprint("/tmp/krb5cc_", os.Getuid()))
	return err == nil || os.Getenv("KRB5CCNAME") != ""
}

// history is what the logins of a run have shown.
type history struct {
	mu      sync.Mutex
	hosts   map[Target]string // why each needs the ssh program
	groups  map[string]string // the same, or "" if the built-in client has reached a member
	granted map[Target]bool
}

func newHistory() *history {
	return &history{hosts: make(map[Target]string), groups: make(map[string]string), granted: make(map[Target]bool)}
}

// learn takes the outcome of a login by the built-in client.
func (h *history) learn(s *settings, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err == nil {
		h.groups[s.group()] = ""
	} else if need, ok := errors.AsType[*needsProgram](err); ok && need.general {
		h.hosts[s.target] = need.why
		if _, known := h.groups[s.group()]; !known {
			h.groups[s.group()] = need.why + ", to judge by " + s.target.Host
		}
	}
}

// predict returns an error if s is expected to need the ssh program.
func (h *history) predict(s *settings) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, why := range []string{h.hosts[s.target], h.groups[s.group()]} {
		if why != "" {
			return &needsProgram{why: why}
		}
	}
	return nil
}

// grant is like predict, for a delegate's login. One that has been granted
// always is again, since only its delegate can reconnect to the host.
func (h *history) grant(s *settings) error {
	err := h.predict(s)
	h.mu.Lock()
	defer h.mu.Unlock()
	if err != nil && !h.granted[s.target] {
		return err
	}
	h.granted[s.target] = true
	return nil
}

// trials lets the first of many logins try something before the others do.
type trials struct {
	ended sync.Map // of channels, by key
}

// await returns at once to the first caller with a key, and to the others when
// that one has called finish, or their context ends.
func (t *trials) await(ctx context.Context, key string) (finish func()) {
	ours := make(chan struct{})
	first, found := t.ended.LoadOrStore(key, ours)
	if found {
		select {
		case <-first.(chan struct{}):
		case <-ctx.Done():
		}
	}
	return sync.OnceFunc(func() { close(ours) })
}
