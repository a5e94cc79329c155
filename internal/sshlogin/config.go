package sshlogin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/golaunch/golaunch/internal/tail"
)

// An answer is what ssh said about one target.
type answer struct {
	target   Target
	settings settings
	err      error
	failed   time.Time // when err came

	controlPath string // unlike the settings, it holds for no other target

	files   []string // the config files that it read
	openSSH bool     // whether files can be believed
}

// A survey is the first answer of a run, and what it revealed of the config.
type survey struct {
	first *answer
	rules *rules
}

// resolve returns the settings for t. The ssh program is the authority, since
// no library reads every config rightly. It costs more CPU than a login does,
// so one host is asked about on behalf of its whole class.
func (c *Client) resolve(ctx context.Context, t Target) (settings, error) {
	if err := t.check(); err != nil {
		return settings{}, err
	}
	c.survey.forget(struct{}{}, func(sv *survey) bool { return c.worthAskingAgain(sv.first) })
	sv, err := c.survey.get(ctx, c.tasks, struct{}{}, func(ctx context.Context) (*survey, error) {
		first := c.askSSH(ctx, t)
		return &survey{first, readRules(first)}, nil
	})
	if err != nil {
		return settings{}, err
	}
	if errors.Is(sv.first.err, exec.ErrNotFound) {
		return defaultSettings(t, c.account()), nil
	}
	ans := sv.first
	if class := sv.rules.classOf(t); class != sv.rules.classOf(ans.target) {
		ans, err = c.answerFor(ctx, class, t)
		if err != nil {
			return settings{}, err
		}
	}
	if ans.target != t {
		if s, ok := sv.rules.transfer(ans, t); ok {
			return s, nil
		}
		ans, err = c.answerFor(ctx, class{Target: t}, t)
		if err != nil {
			return settings{}, err
		}
	}
	return ans.settings, ans.err
}

// answerFor returns ssh's answer for a class, and asks about t if there is none yet.
func (c *Client) answerFor(ctx context.Context, class class, t Target) (*answer, error) {
	c.configs.forget(class, c.worthAskingAgain)
	return c.configs.get(ctx, c.tasks, class, func(ctx context.Context) (*answer, error) { return c.askSSH(ctx, t), nil })
}

// worthAskingAgain reports whether ans is a failure that may have passed, as a lack of descriptors does.
func (c *Client) worthAskingAgain(ans *answer) bool {
	return ans.err != nil && time.Since(ans.failed) >= c.maxAge
}

func (c *Client) askSSH(ctx context.Context, t Target) *answer {
	ans := &answer{target: t}
	stdout, stderr, err := c.runSSH(ctx, t)
	var complaints []string
	for line := range strings.Lines(stderr) {
		line = strings.TrimRight(line, "\r\n")
		if file, ok := strings.CutPrefix(line, "debug1: Reading configuration data "); ok {
			ans.files = append(ans.files, file)
		} else if strings.HasPrefix(strings.TrimPrefix(line, "debug1: "), "OpenSSH_") {
			ans.openSSH = true
		} else if !strings.HasPrefix(line, "debug") {
			complaints = append(complaints, line)
		}
	}
	// The file that runSSH made is gone, and held no patterns.
	ans.files = slices.DeleteFunc(ans.files, func(f string) bool {
		return strings.HasPrefix(filepath.Base(f), wrapperPrefix)
	})
	if err == nil {
		ans.settings, err = parseSettings(stdout)
		ans.settings.target = t
		rules := readRules(ans)
		rules.markOrders(&ans.settings)
		rules.settlePaths(&ans.settings, c.account())
		if _, rest, ok := strings.Cut(stdout, "\ncontrolpath "); ok {
			ans.controlPath, _, _ = strings.Cut(rest, "\n")
		}
		if unused := ans.settings.unused; unused != nil {
			c.log.Debug("these settings of the ssh config are not for a daemon's link", "host", t.Host, "settings", unused)
		}
	}
	if err != nil {
		ans.failed = time.Now()
		ans.err = fmt.Errorf(`cannot read the ssh config%s; check it with "ssh -G %s": %w`,
			aside(strings.Join(complaints, "; ")), t.Host, err)
	}
	return ans
}

// runSSH runs "ssh -G". With -v it also names each config file that it reads,
// which spares us finding them and following their Includes.
func (c *Client) runSSH(ctx context.Context, t Target) (stdout, stderr string, err error) {
	program, err := exec.LookPath("ssh")
	if err != nil {
		c.log.Debug("no ssh program, so its config is not read")
		return "", "", err
	}
	select {
	case c.sshSlots <- struct{}{}:
		defer func() { <-c.sshSlots }()
	case <-ctx.Done():
		return "", "", context.Cause(ctx)
	}
	args := []string{"-G", "-v", "-T"}
	if a := c.account(); a.home != a.passwdHome {
		wrapper, err := writeWrapper(a.home)
		if err != nil {
			return "", "", err
		}
		defer func() { _ = os.Remove(wrapper) }()
		args = append(args, "-F", wrapper)
	}
	c.log.Debug("asking ssh -G", "host", t.Host)

	ctx, cancel := c.limit(ctx)
	defer cancel()
	out, log := tail.New(1<<20), tail.New(16<<20)
	cmd := exec.CommandContext(ctx, program, append(args, t.options()...)...)
	cmd.Stdout, cmd.Stderr = out, log
	detach(cmd) // a Match exec has children
	err = cmd.Run()
	switch {
	case cmd.ProcessState != nil && cmd.ProcessState.Success():
		err = nil // though something that it started kept the pipe, or the time ran out while we were suspended
	case err != nil && ctx.Err() != nil:
		err = context.Cause(ctx)
	}
	return out.Raw(), log.Raw(), err
}

// options returns the last arguments of ssh, for when no shell will see them.
func (t Target) options() []string {
	var args []string
	if t.User != "" {
		args = append(args, "-l", t.User)
	}
	if t.Port != 0 {
		args = append(args, "-p", strconv.Itoa(t.Port))
	}
	return append(args, "--", t.Host)
}

const wrapperPrefix = "golaunch-ssh-config-"

// writeWrapper makes a config that stands for the one in home followed by the
// system's, because -F alone would drop the latter.
func writeWrapper(home string) (path string, err error) {
	f, err := os.CreateTemp("", wrapperPrefix)
	if err != nil {
		return "", err
	}
	config := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(filepath.Join(home, ".ssh", "config"))
	_, err = fmt.Fprintf(f, "Include \"%s\"\nInclude /etc/ssh/ssh_config\n", config)
	if err = errors.Join(err, f.Close()); err != nil {
		_ = os.Remove(f.Name())
		return "", err
	}
	return f.Name(), nil
}
