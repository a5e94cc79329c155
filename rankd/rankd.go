// Package rankd is the part of golaunch that runs on each host.
//
// It is two processes. The daemon talks to its parent over standard input and
// output. It checks the host, starts and reaps ranks, serves their PMI requests
// and forwards their output. It has no policy: it reports and obeys, except
// that it kills its ranks when the link is lost. The keeper is the daemon's
// parent, and only cleans up after it. On the head's own host the head mostly does that.
//
// The daemon has a session for each run, a session has one attempt at a time,
// and an attempt has jobs of ranks. One mutex guards them all, and the parent's
// messages, signals and PMI requests are each handled under it. Whatever may
// block, such as a file system or an exec, has another goroutine and a time limit.
//
// In a pool that is kept open, a host's daemon runs no ranks. It lends each job
// a keeper and a daemon, which serve one job at a time.
//
// Both are subreapers, so no descendant of a rank can get away by forking or
// by starting a session.
package rankd

import (
	"log/slog"
	"os"
	"slices"

	"github.com/golaunch/golaunch/internal/plainlog"
	"github.com/golaunch/golaunch/internal/proc"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/role"
	"github.com/golaunch/golaunch/internal/step"
)

// Main runs the keeper, the daemon or a Slurm task, and exits, if the process was started as
// one of them. Otherwise it returns at once. Programs call it through
// launcher.Init.
func Main() {
	var as, place string
	switch args := os.Args; {
	case len(args) == 2, len(args) == 5 && args[1] == role.Task:
		as = args[1]
	case len(args) == 3 && slices.Contains([]string{role.Local, role.Unkept, role.Step, role.Lent, role.LentInStep}, args[2]):
		as, place = args[1], args[2]
	}
	var err error
	switch {
	case as == role.Keeper:
		err = keep(place)
	case as == role.Daemon:
		err = serve(place)
	case as == role.Remover:
		err = removeNoted()
	case as == role.Attach:
		err = attach()
	case as == role.Task && len(os.Args) == 5:
		proc.Rename()
		err = step.Serve(os.Args[2], os.Args[3], os.Args[4])
	default:
		return
	}
	if err != nil {
		lastOutput().Error(err.Error())
		os.Exit(proto.CodeLauncher)
	}
	os.Exit(0)
}

// lastOutput logs to stderr, whose end the parent shows when the link ends too soon.
func lastOutput() *slog.Logger { return slog.New(plainlog.New(os.Stderr, slog.LevelError)) }
