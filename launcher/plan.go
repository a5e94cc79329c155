package launcher

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/rankenv"
)

const (
	defaultGrace       = 10 * time.Second
	defaultHostTimeout = 30 * time.Second

	// minHostTimeout keeps heartbeats from being most of the work.
	minHostTimeout = 100 * time.Millisecond
)

// newRun checks a job's settings and places its ranks. It starts nothing.
func newRun(j *Job) (*run, error) {
	switch {
	case j.ctx == nil:
		return nil, errors.New("the job has no context; make it with launcher.Command")
	case j.ctx.Err() != nil:
		return nil, contextError(j.ctx)
	case j.Universe < 0 || j.Universe > maxRanks:
		return nil, fmt.Errorf("a universe size of %d is not from 1 to %d", j.Universe, maxRanks)
	case j.HostTimeout != 0 && j.HostTimeout < minHostTimeout:
		return nil, fmt.Errorf("a host timeout of %v is too short; the least is %v", j.HostTimeout, minHostTimeout)
	}
	hosts, local, err := uniqueHosts(j.Hosts)
	if err != nil {
		return nil, err
	}
	r := &run{
		job:     j,
		id:      strings.ToLower(rand.Text()[:16]),
		log:     slog.New(slog.DiscardHandler),
		grace:   cmp.Or(j.Grace, defaultGrace),
		timeout: cmp.Or(j.HostTimeout, defaultHostTimeout),
		events:  make(chan func(), 64),
		done:    make(chan struct{}),
	}
	if j.Logger != nil {
		r.log = slog.New(courierHandler{j.Logger.Handler(), &r.courier})
	}
	r.listed = len(hosts)
	for i, h := range hosts {
		r.hosts = append(r.hosts, &host{Host: h, index: i, local: i == local})
	}

	app, err := j.app(cmp.Or(j.Ranks, totalSlots(hosts)))
	if err != nil {
		return nil, err
	}
	counts, err := share(hosts, make([]int, len(hosts)), app.Ranks)
	if err != nil {
		return nil, err
	}
	spec, err := j.spec([]proto.App{app}, inBlocks(counts))
	if err != nil {
		return nil, err
	}
	spec.Universe = cmp.Or(j.Universe, max(totalSlots(hosts), app.Ranks))
	w, err := r.addWorld(spec, inBlocks(counts))
	if err != nil {
		return nil, err
	}
	r.status.Hosts = len(w.hosts)
	return r, nil
}

func (j *Job) app(ranks int) (proto.App, error) {
	app := proto.App{Ranks: ranks, Args: j.Args, Env: j.ForceEnv}
	if err := checkApp(app, j.Env); err != nil {
		return app, err
	}
	var err error
	if app.Dir, err = filepath.Abs(j.Dir); err != nil {
		return app, fmt.Errorf("cannot tell the working directory: %w; choose one with -wdir", err)
	}
	return app, nil
}

func checkApp(app proto.App, env []string) error {
	switch {
	case len(app.Args) == 0 || app.Args[0] == "":
		return errors.New("the program's name is empty")
	case app.Ranks < 1 || app.Ranks > maxRanks:
		return fmt.Errorf("cannot run %d ranks; the number must be from 1 to %d", app.Ranks, maxRanks)
	case slices.ContainsFunc(slices.Concat(app.Args, app.Env, env), func(s string) bool { return strings.Contains(s, "\x00") }):
		return errors.New("an argument or a variable contains a NUL byte, which no program can receive")
	}
	return nil
}

// spec describes the first job of the run to the daemons.
func (j *Job) spec(apps []proto.App, hostOf []int) (*proto.Prepare, error) {
	spec := &proto.Prepare{Layout: proto.NewLayout(hostOf), Apps: apps, Env: j.Env, Families: j.RankEnv, Stdin: j.StdinRank}
	if j.Env == nil {
		spec.Env = os.Environ()
	}
	spec.Env = rankenv.Inherit(spec.Env)
	if j.RankEnv == nil {
		spec.Families = rankenv.Families
	}
	for _, f := range spec.Families {
		if !slices.Contains(rankenv.Families, f) {
			return nil, fmt.Errorf("%q is not a family of rank variables; choose from %s", f, strings.Join(rankenv.Families, ", "))
		}
	}
	if j.StdinRank < NoRank || j.StdinRank >= len(hostOf) {
		return nil, fmt.Errorf("stdin cannot go to rank %d, because the ranks are 0 to %d", j.StdinRank, len(hostOf)-1)
	}
	if j.Stdin == nil {
		spec.Stdin = NoRank
	}
	if t := j.Terminal; t != nil {
		spec.Terminal, spec.Rows, spec.Columns = true, t.Rows, t.Columns
	}
	return spec, nil
}

// contextError wraps both the context's error and its cause.
func contextError(ctx context.Context) error {
	if cause := context.Cause(ctx); !errors.Is(cause, ctx.Err()) {
		return fmt.Errorf("the job was stopped: %w: %w", ctx.Err(), cause)
	}
	return fmt.Errorf("the job was stopped: %w", context.Cause(ctx))
}
