package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/golaunch/golaunch/internal/control"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/launcher"
)

// A trial is of the settings that have changed a job's placement. Releases ran a job
// without them, so they must not now keep it from running.
type trial struct {
	names  []string
	byHead bool // another process will plan the job
	failed bool // this is the job without them
}

// endTrial plans the job. If that fails, or preparing it has, the settings are dropped.
// No release had pools, and a plan would cost each of their jobs a login.
func (o *Options) endTrial(err error) error {
	if err == nil && !o.trial.byHead && o.Pool == "" {
		err = o.tryPlacement()
	}
	if err == nil {
		return nil
	}
	if o.Session != nil {
		o.Session.Close()
	}
	plain, parseErr := Parse(o.args, o.environ)
	plain.trial.failed, plain.PoolIsElsewhere = true, o.PoolIsElsewhere
	if err := cmp.Or(parseErr, plain.prepare()); err != nil {
		return err
	}
	plain.Warnings = append(plain.Warnings, fmt.Sprintf("going on without %s, since the job could not be planned: %v", strings.Join(o.trial.names, " and "), err))
	plain.Hooks.Relocated = o.Hooks.Relocated
	*o = *plain
	return nil
}

// tryPlacement returns why the ranks cannot be placed. A bad program and a host
// that is down are for the launch to report, or to make up for with a spare.
func (o *Options) tryPlacement() error {
	if first := &o.Job.Programs[0]; o.Check && first.Args[0] == "" {
		defer func(args []string) { first.Args = args }(first.Args)
		first.Args = []string{"/bin/sh"} // which a daemon needs too
	}
	_, err := o.Job.Plan()
	if _, ofHost := errors.AsType[*launcher.HostError](err); ofHost {
		if unfit, ok := errors.AsType[control.UnfitError](err); !ok || unfit.Code != proto.CodeLauncher {
			return nil
		}
	}
	return err
}
