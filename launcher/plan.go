package launcher

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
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
	case !initialized.Load() && len(j.Daemons) == 0:
		return nil, errors.New("this program cannot act as its own daemon: call launcher.Init at the start of main, or name a golaunch binary in Job.Daemons")
	case j.ctx == nil:
		return nil, errors.New("the job has no context; make it with launcher.Command")
	case j.ctx.Err() != nil:
		return nil, contextError(j.ctx)
	case j.Universe < 0 || j.Universe > maxRanks:
		return nil, fmt.Errorf("a universe size of %d is not from 1 to %d", j.Universe, maxRanks)
	case j.FanOut < 0 || j.FanOut == 1:
		return nil, fmt.Errorf("a fan-out of %d is too small; the least is 2", j.FanOut)
	case len(j.SpareHosts) > 0 && j.MaxRestarts < 1:
		return nil, errors.New("spare hosts are used only in a restart; allow some with --max-restarts")
	case j.HostTimeout != 0 && j.HostTimeout < minHostTimeout:
		return nil, fmt.Errorf("a host timeout of %v is too short; the least is %v", j.HostTimeout, minHostTimeout)
	}
	r := &run{
		job:     j,
		id:      strings.ToLower(rand.Text()[:16]),
		secret:  rand.Text(),
		log:     slog.New(slog.DiscardHandler),
		grace:   cmp.Or(j.Grace, defaultGrace),
		timeout: cmp.Or(j.HostTimeout, defaultHostTimeout),
		events:  make(chan func(), 64),
		done:    make(chan struct{}),
	}
	if j.Logger != nil {
		r.logQueue.limit = maxBacklog
		r.log = slog.New(queuedHandler{j.Logger.Handler(), &r.logQueue})
	}
	r.status.State = Starting
	var err error
	if r.layout, err = r.newLayout(); err != nil {
		return nil, err
	}
	for _, h := range r.hosts {
		h.listed = true
	}
	local := -1
	if len(j.SpareHosts) > 0 {
		if r.restart.spares, local, err = uniqueHosts(j.SpareHosts); err != nil {
			return nil, err
		}
	}
	for i, spare := range r.restart.spares {
		if slices.ContainsFunc(r.hosts, func(h *host) bool { return strings.EqualFold(h.Name, spare.Name) || h.local && i == local }) {
			return nil, fmt.Errorf("%s cannot be a spare, since it is one of the job's hosts", spare.Name)
		}
	}
	return r, r.addFirstJob()
}

func (r *run) addFirstJob() error {
	if r.layout.PerUnit > 0 {
		return r.addSurvey()
	}
	return r.addFirstWorld(nil)
}

// addSurvey stands in for the first job until every host has counted its
// sockets or GPUs, which decide how many ranks it gets.
func (r *run) addSurvey() error {
	var hostOf []int
	for _, h := range r.hosts {
		if h.listed {
			hostOf = append(hostOf, h.index)
		}
	}
	app := r.layout.apps[0]
	app.Ranks = len(hostOf)
	spec, err := r.spec([]proto.App{app}, hostOf)
	if err != nil {
		return err
	}
	spec.Survey = true
	w, err := r.addWorld(spec, hostOf)
	if err == nil {
		w.ranks = nil
		r.updateStatus(func(s *Status) { s.Hosts, s.HostsReady = len(w.hosts), 0 })
	}
	return err
}

// surveyed replaces the survey with the real job.
func (r *run) surveyed(w *world) {
	units := make(map[*host]int)
	for _, reply := range w.replies {
		h := r.hosts[reply.Host]
		units[h], h.load = reply.Units, 0
	}
	r.worlds = nil
	if err := r.addFirstWorld(units); err != nil {
		r.worlds = []*world{w}
		r.fail(err)
		return
	}
	r.launch(r.worlds[0])
}

func (r *run) addFirstWorld(units map[*host]int) error {
	apps, hostOf, err := r.layout.place(units)
	if err != nil {
		return err
	}
	if rank := r.job.StdinRank; rank < NoRank || rank >= len(hostOf) {
		return fmt.Errorf("stdin cannot go to rank %d, because the ranks are 0 to %d", rank, len(hostOf)-1)
	}
	spec, err := r.spec(apps, hostOf)
	if err != nil {
		return err
	}
	w, err := r.addWorld(spec, hostOf)
	if err == nil {
		r.updateStatus(func(s *Status) { s.Hosts, s.HostsReady, s.Ranks = len(w.hosts), 0, len(hostOf) })
	}
	return err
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
func (r *run) spec(apps []proto.App, hostOf []int) (*proto.Prepare, error) {
	j := r.job
	spec := &proto.Prepare{
		Layout: proto.NewLayout(hostOf), Apps: apps, Universe: cmp.Or(j.Universe, max(r.layout.slots, len(hostOf))),
		Env: j.Env, Families: j.RankEnv, Stdin: j.StdinRank, Binding: r.layout.Binding, Restart: len(r.restart.causes),
	}
	if slices.ContainsFunc(r.layout.cpus, func(list string) bool { return list != "" }) {
		spec.CPUs = r.layout.cpus
	}
	if err := checkApp(apps[0], j.Env); err != nil {
		return nil, err
	}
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
	if j.Stdin == nil || r.restart.ran { // what an earlier attempt read is gone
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
