package call

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"

	"github.com/golaunch/golaunch/internal/bootstrap"
	"github.com/golaunch/golaunch/internal/sshlogin"
	"github.com/golaunch/golaunch/launcher"
)

// A Transport is the launcher.Transport of a process that answers a call from
// another machine. The caller signs its logins for as long as the call lasts.
// Later ones use this host's own keys.
type Transport struct {
	answer   *Answer
	self     sshlogin.Target // what the caller calls this host
	settings Settings
	own      *sshlogin.Client
	held     sync.Map // of *heldLogin, by target
}

// NewTransport returns a Transport that lasts as long as the process.
// Self is the caller's name for this host.
func (a *Answer) NewTransport(self launcher.Host, s Settings) *Transport {
	s.Timeout = cmp.Or(s.Timeout, defaultTimeout)
	return &Transport{answer: a, self: folded(target(self)), settings: s, own: sshlogin.New(sshlogin.Options{Logger: s.Log})}
}

// Start implements launcher.Transport.
func (t *Transport) Start(ctx context.Context, host launcher.Host, script string, stderr io.Writer) (io.ReadWriteCloser, error) {
	to := target(host)
	if t.isSelf(to) { // such as an alias in the caller's ssh config, which means nothing here
		shell := func(script string) []string { return []string{"/bin/sh", "-c", script} }
		return sshlogin.Program{Args: shell, Env: os.Environ(), Advice: "check the head's host"}.Start(ctx, script, stderr)
	}
	if held, ok := t.held.LoadAndDelete(folded(to)); ok {
		if conn, err := held.(*heldLogin).start(script, stderr); err == nil {
			return conn, nil
		}
	}
	return t.login(ctx, to, bootstrap.LoginLine(script), stderr)
}

func (t *Transport) isSelf(to sshlogin.Target) bool {
	to = folded(to)
	return to.Host == t.self.Host && to.Port == 0 && (to.User == "" || to.User == t.self.User)
}

func (t *Transport) login(ctx context.Context, to sshlogin.Target, command string, stderr io.Writer) (io.ReadWriteCloser, error) {
	conn, err := t.answer.signedLogin(ctx, to, command, stderr)
	if err == nil {
		return conn, nil
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
		return nil, fmt.Errorf("%w; %s connects there directly, with no jump host, so name the host by an address that it can reach", err, t.self.Host)
	}
	if !errors.Is(err, errUnlisted) && !errors.Is(err, errEnded) {
		return nil, fmt.Errorf("%w; %s logs in there by your machine's ssh config, keys and known hosts, or with --remote-shell ssh by its own", err, t.self.Host)
	}
	conn, err = t.own.Start(ctx, to, command, stderr)
	if err != nil {
		return nil, fmt.Errorf("%w; this login is made with what %s has of its own, and not with the keys of the machine that started the job", err, t.self.Host)
	}
	return conn, nil
}

// Hold logs in to a host now, while the caller can sign, for the first Start there.
func (t *Transport) Hold(ctx context.Context, host launcher.Host) error {
	to := target(host)
	if t.isSelf(to) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, t.settings.Timeout)
	defer cancel()
	h := new(heldLogin)
	var err error
	// The shell's read takes no byte beyond the line.
	h.conn, err = t.login(ctx, to, bootstrap.LoginLine(`IFS= read -r gl_script && exec /bin/sh -c "$gl_script"`), h)
	if err != nil {
		return err
	}
	if _, loaded := t.held.LoadOrStore(folded(to), h); loaded {
		return h.conn.Close()
	}
	return nil
}

// A heldLogin is a shell that waits for its script.
type heldLogin struct {
	conn   io.ReadWriteCloser
	stderr atomic.Pointer[io.Writer]
}

func (h *heldLogin) Write(p []byte) (int, error) {
	if w := h.stderr.Load(); w != nil && *w != nil {
		return (*w).Write(p)
	}
	return len(p), nil
}

func (h *heldLogin) start(script string, stderr io.Writer) (io.ReadWriteCloser, error) {
	h.stderr.Store(&stderr)
	if _, err := io.WriteString(h.conn, script+"\n"); err != nil { // the connection has not lasted
		_ = h.conn.Close()
		return nil, err
	}
	return h.conn, nil
}
