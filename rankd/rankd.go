// Package rankd is the part of golaunch that runs on each host.
//
// It is two processes. The daemon talks to its parent over standard input and
// output. It checks the host, starts and reaps ranks, serves their PMI requests
// and forwards their output. It has no policy: it reports and obeys, except
// that it kills its ranks when the link is lost. The keeper is the daemon's
// parent, and only cleans up after it.
//
// The daemon has a session for each run, a session has one attempt at a time,
// and an attempt has jobs of ranks. One mutex guards them all, and the parent's
// messages, signals and PMI requests are each handled under it. Whatever may
// block, such as a file system or an exec, has another goroutine and a time limit.
//
// Both are subreapers, so no descendant of a rank can get away by forking or
// by starting a session.
package rankd

import (
	"log/slog"
	"os"

	"github.com/golaunch/golaunch/internal/plainlog"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/role"
)

// Main runs the keeper or the daemon, and exits, if the process was started as
// one of them. Otherwise it returns at once. Programs call it through
// launcher.Init.
func Main() {
	local := len(os.Args) == 3 && os.Args[2] == role.Local
	if len(os.Args) != 2 && !local {
		return
	}
	var err error
	switch os.Args[1] {
	case role.Keeper:
		err = keep(local)
	case role.Daemon:
		err = serve(local)
	case role.Attach:
		err = attach()
	default:
		return
	}
	if err != nil {
		// The parent shows the end of our stderr when the link ends too soon.
		slog.New(plainlog.New(os.Stderr, slog.LevelError)).Error(err.Error())
		os.Exit(proto.CodeLauncher)
	}
	os.Exit(0)
}
