package rankd

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/golaunch/golaunch/internal/proc"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/rankenv"
	"github.com/golaunch/golaunch/internal/setting"
)

// localEnv returns the head's environment as it should be on this host. It may block.
func (d *daemon) localEnv(env []string) ([]string, error) {
	if d.LoginEnv {
		login, err := d.loginEnv()
		return slices.Concat(login, env), err
	}
	switch {
	case d.step != nil:
		env = rankenv.InStep(env, os.Environ(), d.Remote)
	case d.Remote || d.Relocated:
		env = rankenv.Relocate(env, os.Environ())
	}
	if dir, _ := rankenv.Lookup(env, "TMPDIR"); (d.Remote || d.Relocated) && dir != "" && !isFolder(dir) {
		env = slices.DeleteFunc(env, func(pair string) bool { return strings.HasPrefix(pair, "TMPDIR=") })
		if own := os.Getenv("TMPDIR"); isFolder(own) {
			env = append(env, "TMPDIR="+own)
		}
	}
	return env, nil
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// readLoginEnv returns what the user would have after logging in to this host.
func (d *daemon) readLoginEnv() ([]string, error) {
	env := os.Environ()
	if !d.Remote || d.step != nil { // ours is the head's
		env = rankenv.BeforeLogin(env)
	}
	// Within the time for all of a job's checks, so that the message is this one.
	ctx, cancel := context.WithTimeout(d.linked, d.Timeout*9/10)
	defer cancel()
	shell := cmp.Or(os.Getenv("SHELL"), "/bin/sh")
	env, err := proc.LoginEnv(ctx, shell, env)
	if err != nil {
		return nil, fmt.Errorf("cannot get a login's environment from %s: %w; see what its start-up files wait for or exec, or do without %v", shell, err, setting.LoginEnv)
	}
	return rankenv.Inherit(env), nil
}

// whosePath says where an app's PATH comes from, and what would give it another.
func (d *daemon) whosePath(app proto.App, env []string) pathOrigin {
	_, forced := rankenv.Lookup(app.Env, "PATH")
	_, inherited := rankenv.Lookup(env, "PATH")
	switch {
	case forced:
		return pathOrigin{name: "the PATH that was set for it"}
	case d.LoginEnv || !inherited:
		return pathOrigin{name: "the host's own PATH"}
	case d.Remote:
		return pathOrigin{"the head's PATH", fmt.Sprintf(", or add %v to search the host's own", setting.LoginEnv)}
	}
	return pathOrigin{name: "PATH"}
}

type pathOrigin struct{ name, advice string }
