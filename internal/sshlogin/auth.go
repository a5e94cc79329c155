package sshlogin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/crypto/ssh"
)

// Methods of authentication, as SSH names them.
const (
	byKey       = "publickey"
	byHost      = "hostbased"
	byKerberos  = "gssapi-with-mic"
	byQuestions = "keyboard-interactive"
)

// progress is how far one handshake has come.
type progress struct {
	sawKey  bool
	banner  string
	allowed []string // the methods that the server would go on with
	passed  []string // those that succeeded, and were not enough
	tried   []string // those that failed

	acceptedKey string // the name of the last key that the server wanted a signature of
	signErr     error
	tooMany     bool // the server hung up after too many attempts
}

// An observer records a handshake's progress, since x/crypto's errors tell
// little. The handshake may go on after its login has been given up.
type observer struct {
	mu       sync.Mutex
	progress progress
}

func (o *observer) note(f func(*progress)) {
	o.mu.Lock()
	defer o.mu.Unlock()
	f(&o.progress)
}

func (o *observer) result() (p progress) {
	o.note(func(now *progress) { p = *now })
	return p
}

// watch returns config with the observer ahead of its callbacks.
func (o *observer) watch(config ssh.ClientConfig) *ssh.ClientConfig {
	watched := config
	watched.HostKeyCallback = func(name string, addr net.Addr, key ssh.PublicKey) error {
		o.note(func(p *progress) { p.sawKey = true })
		if err := config.HostKeyCallback(name, addr, key); err != nil {
			return hostKeyError{err}
		}
		return nil
	}
	watched.BannerCallback = func(text string) error {
		o.note(func(p *progress) { p.banner = shorten(p.banner + text) })
		if config.BannerCallback == nil {
			return nil
		}
		return config.BannerCallback(text)
	}
	watched.AuthCallback = func(state *ssh.ClientAuthContext) (ssh.AuthMethod, error) {
		o.note(func(p *progress) {
			p.allowed, p.passed, p.tried = state.AllowedMethods, state.PartialSuccessMethods, state.TriedMethods
		})
		if config.AuthCallback == nil {
			return nil, nil
		}
		return config.AuthCallback(state)
	}
	return &watched
}

// A hostKeyError carries our own verdict through the handshake.
type hostKeyError struct{ error }

// shorten keeps both ends of a long text, since either may hold the reason.
func shorten(text string) string {
	const end, gap = 500, " [...] "
	if len(text) <= 2*end+len(gap) {
		return text
	}
	return text[:end] + gap + text[len(text)-end:]
}

// withBanner adds what the host has said to an error.
func (p progress) withBanner(err error) error {
	banner := strings.TrimSpace(strings.ReplaceAll(p.banner, "\r\n", "\n"))
	if banner == "" {
		return err
	}
	if need, ok := errors.AsType[*needsProgram](err); ok && need.failure != nil {
		need.failure = p.withBanner(need.failure)
		return need
	}
	return explain(err, "%v; the host said %s", err, strconv.Quote(banner))
}

// offer returns the ring's keys as a method of authentication that o observes.
func (r *keyring) offer(o *observer) ssh.AuthMethod {
	return offerKeys(r.limited, func(i int, err error) {
		o.note(func(p *progress) { p.acceptedKey, p.signErr = r.names[i], err })
	})
}

// offerKeys returns a method for one handshake, which tells signed of each
// signature. Only the first method of a kind is tried, so all keys go in one.
//
// When a host takes a key and wants another, those not yet offered go first, as
// in ssh. Those that it has refused would use up its limit on attempts.
func offerKeys(keys []limitedSigner, signed func(i int, err error)) ssh.AuthMethod {
	last := -1 // the key that has signed
	return ssh.PublicKeysCallback(func() (signers []ssh.Signer, _ error) {
		for n := range keys {
			i := (last + 1 + n) % len(keys)
			key := keys[i]
			key.signed = func(err error) {
				last = i
				signed(i, err)
			}
			if i != last {
				signers = append(signers, key)
			}
		}
		return signers, nil
	})
}

var errQuestion = errors.New("unable to authenticate, since the host asks a question")

// passQuestions returns a callback that takes the keyboard-interactive step
// after a key, in case it has no questions. A site's second factor is often
// waived in that way for its own network. One login finds out for all, and
// done must be called when the handshake has ended.
func (c *Client) passQuestions(ctx context.Context, s *settings) (callback ssh.ClientAuthCallback, done func()) {
	ctx, done = context.WithCancel(ctx)
	return func(state *ssh.ClientAuthContext) (ssh.AuthMethod, error) {
		if len(state.PartialSuccessMethods) == 0 || !s.mayUse(byQuestions) || !slices.Contains(state.AllowedMethods, byQuestions) ||
			slices.Contains(state.TriedMethods, byQuestions) || c.liveMaster(ctx, s) != "" {
			return nil, nil
		}
		finish := c.trials.await(ctx, byQuestions+" "+s.group())
		context.AfterFunc(ctx, finish)
		if _, asks := c.asksQuestions.Load(s.group()); asks || ctx.Err() != nil {
			return nil, nil
		}
		return ssh.KeyboardInteractive(func(_, _ string, questions []string, _ []bool) ([]string, error) {
			if len(questions) > 0 {
				c.asksQuestions.Store(s.group(), true)
				return nil, errQuestion
			}
			return nil, nil
		}), nil
	}, done
}

// A refusedError is a login that the host has turned down, which it may count
// against the account.
type refusedError struct{ error }

func (e refusedError) Unwrap() error { return e.error }

// Refused tells package daemonconn not to try again soon.
func (e refusedError) Refused() {}

// isRefusal reads an error of x/crypto's, which has no types for failures to authenticate.
func isRefusal(err error) (refused, tooMany bool) {
	says := func(text string) bool { return strings.Contains(err.Error(), text) }
	tooMany = says("Too many authentication failures")
	return tooMany || says("unable to authenticate") || says("no common public key signature"), tooMany
}

// wantsMore says that a login has passed some methods and needs others.
func wantsMore(user string, passed, wanted []string) string {
	what := "the key"
	if !slices.Contains(passed, byKey) {
		what = "the first step" + aside(strings.Join(passed, ", "))
	}
	return fmt.Sprintf("%s was accepted for user %s, but the host wants more%s", what, user, aside(strings.Join(wanted, " or ")))
}

// adviceFor says how to log in by one of the methods, none of which is a key.
func adviceFor(methods []string) string {
	switch {
	case slices.Contains(methods, byHost):
		return "check HostbasedAuthentication and EnableSSHKeysign in the ssh config"
	case slices.Contains(methods, byKerberos):
		return "check your ticket with klist, and GSSAPIAuthentication in the ssh config"
	}
	return "golaunch never prompts, so log in with ssh first and leave a ControlMaster running"
}

// explainRefusal takes a login that the user's keys did not complete.
func (s *settings) explainRefusal(ring *keyring, p progress, cause error) error {
	takesKeys := slices.Contains(p.allowed, byKey)
	var text string
	switch {
	case p.signErr != nil:
		text = fmt.Sprintf("the host accepts %s, but signing with it failed%s; check the SSH agent", p.acceptedKey, aside(p.signErr.Error()))
	case len(p.passed) > 0 && takesKeys:
		text = wantsMore(s.user, p.passed, p.allowed) + "; name a second key with IdentityFile in ~/.ssh/config"
	case len(p.passed) > 0:
		text = wantsMore(s.user, p.passed, p.allowed) + "; " + adviceFor(p.allowed)
	case p.acceptedKey != "":
		text = fmt.Sprintf("the host accepts %s, but then refused user %s; see its sshd log", p.acceptedKey, s.user)
		return refusedError{&explained{text, cause}}
	case !takesKeys:
		text = fmt.Sprintf("the host does not take a key from user %s, but wants another method%s; %s",
			s.user, aside(strings.Join(p.allowed, " or ")), adviceFor(p.allowed))
	default:
		text = ring.refusal(s.user, p.tooMany)
	}
	need := &needsProgram{failure: refusedError{&explained{text, cause}}, general: true}
	need.keysRefused = len(p.passed) == 0 && p.acceptedKey == "" && takesKeys && ring.foreign == ""
	switch {
	case !s.hasProgram:
		return need.failure
	case slices.Contains(p.allowed, byHost) && s.mayUse(byHost):
		need.why = "the host takes host-based logins"
	case slices.Contains(p.allowed, byKerberos) && s.mayUse(byKerberos), s.kerberosKeyExchange:
		need.why = "the host may take a Kerberos ticket"
	case takesKeys && ring.foreign != "":
		need.why = "the built-in client cannot use " + ring.foreign
	case p.signErr != nil: // as for a key that was added with ssh-add -h
		need.why = "the agent would not sign for the built-in client"
	default:
		return need.failure
	}
	return need
}
