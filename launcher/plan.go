package launcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/golaunch/golaunch/internal/control"
	"github.com/golaunch/golaunch/internal/hook"
	"github.com/golaunch/golaunch/internal/placement"
	"github.com/golaunch/golaunch/internal/pool"
	"github.com/golaunch/golaunch/internal/proc"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/rankenv"
	"github.com/golaunch/golaunch/internal/setting"
)

// This file turns a Job into the settings of its run and its pool.

const (
	defaultGrace       = 10 * time.Second
	defaultHostTimeout = 30 * time.Second

	// minHostTimeout keeps heartbeats from being most of the work.
	minHostTimeout = 100 * time.Millisecond

	// session is the run's number in its pool, which it has to itself.
	session = 1
)

func (j *Job) validate() error {
	switch {
	case !initialized.Load() && len(j.daemons()) == 0:
		return errors.New("this program cannot act as its own daemon: call launcher.Init at the start of main, or name a golaunch binary in Job.Daemons")
	case j.ctx == nil:
		return errors.New("the job has no context; make it with launcher.Command")
	case j.ctx.Err() != nil:
		return contextError(j.ctx)
	case j.Universe < 0 || j.Universe > placement.MaxRanks:
		return fmt.Errorf("a universe size of %d is not from 1 to %d", j.Universe, placement.MaxRanks)
	case j.FanOut < 0 || j.FanOut == 1:
		return fmt.Errorf("a fan-out of %d is too small; the least is 2", j.FanOut)
	case len(j.SpareHosts) > 0 && j.MaxRestarts < 1 && j.ReplaceRanks < 1:
		return fmt.Errorf("spare hosts are used only in a restart; allow some with %v or %v", setting.MaxRestarts, setting.ReplaceRanks)
	case j.MinHosts > 0 && j.MaxRestarts < 1:
		return fmt.Errorf("%v applies only to a restart; allow some with %v", setting.MinHosts, setting.MaxRestarts)
	case j.RestartDelay > 0 && j.MaxRestarts < 1:
		return fmt.Errorf("%v applies only to a restart of all ranks after a failure; allow some with %v, or leave it out", setting.RestartDelay, setting.MaxRestarts)
	case j.MinHosts > 0 && j.Pool != nil:
		return fmt.Errorf("a job in a pool keeps the slots that it was given; leave out %v, or the pool", setting.MinHosts)
	case j.HostTimeout != 0 && j.HostTimeout < minHostTimeout:
		return fmt.Errorf("a host timeout of %v is too short; the least is %v", j.HostTimeout, minHostTimeout)
	}
	for _, f := range j.RankEnv {
		if !slices.Contains(rankenv.Families, f) {
			return fmt.Errorf("%q is not a family of rank variables; choose from %s", f, strings.Join(rankenv.Families, ", "))
		}
	}
	return nil
}

// programs returns the job's own list, or else a new one.
func (j *Job) programs() []Program {
	if len(j.Programs) > 0 {
		return j.Programs
	}
	return []Program{{Args: j.Args, Ranks: j.Ranks}}
}

// forever stands for any longer time, such as math.MaxInt64, to which nothing could be added.
const forever = 5 * 365 * 24 * time.Hour

// baseConfig returns those settings of a run that do not depend on its hosts.
func (j *Job) baseConfig() control.Config {
	return control.Config{
		ID: newID(), Session: session, Job: j.describe(), HasInput: j.Stdin != nil,
		Grace: min(cmp.Or(j.Grace, defaultGrace), forever), HostTimeout: min(cmp.Or(j.HostTimeout, defaultHostTimeout), forever),
		Timeout: min(j.Timeout, forever), StallTimeout: min(j.StallTimeout, forever), Reconnect: min(max(j.Reconnect, 0), forever), MaxRestarts: j.MaxRestarts,
		KeepGoing: j.KeepGoing, AllowEarlyExit: j.AllowEarlyExit, ListedHostsOnly: j.ListedHostsOnly, Stacks: j.Stacks,
		FaultTolerant: j.FaultTolerant, Verbose: j.Logger != nil, Notify: j.Notify != nil, Preview: j.Placed != nil,
		MinHosts: max(j.MinHosts, 0), RestartDelay: min(j.RestartDelay, forever), ReplaceRanks: max(j.ReplaceRanks, 0), Ships: j.ships(),
		NamesSources: j.Label != nil && !hook.From(j.ctx).LabelsLackHosts || j.Output != nil,
	}
}

// runConfig checks the job's settings, for a run of the given programs.
func (j *Job) runConfig(programs []Program) (control.Config, error) {
	c := j.baseConfig()
	if err := j.validate(); err != nil {
		return c, err
	}
	hosts := newHostSet(j.Transport)
	defer hosts.names.Close()
	request, err := j.request(programs, hosts)
	if err != nil {
		return c, err
	}
	if c.Plan, err = placement.New(request); err != nil {
		return c, err
	}
	switch {
	case c.MinHosts > 0 && !c.Plan.Resizable():
		return c, fmt.Errorf("%v is for one program on one host list; leave it out, or use %v", setting.MinHosts, setting.SpareHosts)
	case c.MinHosts > len(hosts.all):
		return c, fmt.Errorf("%v asks for %d hosts, and the job has %d; add some", setting.MinHosts, c.MinHosts, len(hosts.all))
	case j.ReadHosts != nil:
		c.Listed, c.MaxHosts = slices.Clone(hosts.all), hook.From(j.ctx).MaxHosts
	}
	c.FewestHosts = hook.From(j.ctx).FewestHosts
	if c.Spares, err = hosts.addSpares(j.SpareHosts); err != nil {
		return c, err
	}
	for _, h := range hosts.all[len(hosts.all)-c.Spares:] {
		if h.Local && c.Plan.AvoidsHead() {
			return c, fmt.Errorf("%s cannot be a spare, since %v keeps ranks off this host; name another", h.Name, setting.NoLocal)
		}
	}
	c.Hosts, c.IsLocal = hosts.all, hosts.names.IsHead
	return c, nil
}

// readHosts returns the job's host list as it is now.
func (j *Job) readHosts() ([]control.Host, error) {
	given, err := j.ReadHosts()
	if err != nil {
		return nil, err
	} else if len(given) == 0 {
		return nil, errors.New("it names no host")
	}
	hosts := newHostSet(j.Transport)
	defer hosts.names.Close()
	_, err = hosts.add(given)
	return hosts.all, err
}

// describe returns what daemons are told of the job, but for where its ranks run.
func (j *Job) describe() proto.Prepare {
	spec := proto.Prepare{Universe: j.Universe, Env: j.Env, Families: j.RankEnv, Stdin: j.StdinRank, MaxRestarts: max(j.MaxRestarts, 0)}
	if j.Env == nil && !j.LoginEnv {
		spec.Env = os.Environ()
	}
	spec.Env = rankenv.Inherit(spec.Env)
	if j.FaultTolerant {
		spec.Env = append(spec.Env, "OMPI_MCA_mpi_ft_enable=1")
	}
	if j.RankEnv == nil {
		spec.Families = rankenv.Families
	}
	if t := j.Terminal; t != nil {
		spec.Terminal, spec.Rows, spec.Columns = true, t.Rows, t.Columns
		spec.OnlyOpenMPI = j.ctx != nil && hook.From(j.ctx).OnlyOpenMPI
	}
	if j.ctx != nil && hook.From(j.ctx).Interactive != nil {
		spec.Interactive, spec.InteractiveRank = true, hook.From(j.ctx).Interactive.Rank
	}
	return spec
}

// A numbering gives the hosts of a job's lists their numbers.
type numbering interface {
	add(list []Host) ([]placement.Host, error)
	isHead(index int) bool
}

func (j *Job) daemons() []string {
	if len(j.Daemons) == 0 && j.Pool != nil {
		return j.Pool.Daemons
	}
	return j.Daemons
}

// request says where the job's ranks may run, and adds those hosts to a set.
func (j *Job) request(programs []Program, hosts numbering) (r *placement.Request, err error) {
	r = &placement.Request{MapBy: j.MapBy, BindTo: j.BindTo, GPUsPerRank: j.GPUsPerRank, IsLocal: hosts.isHead}
	if len(j.Hosts) > 0 || len(j.Pins) == 0 && slices.ContainsFunc(programs, func(p Program) bool { return len(p.Hosts) == 0 }) {
		if r.Hosts, err = hosts.add(j.Hosts); err != nil {
			return nil, err
		}
	}
	env := j.Env
	for _, p := range programs {
		program := placement.Program{App: proto.App{Ranks: cmp.Or(p.Ranks, 1), Args: p.Args, Env: slices.Concat(j.ForceEnv, p.ForceEnv)}}
		if err := placement.CheckApp(program.App, env); err != nil {
			return nil, err
		}
		env = nil // once is enough
		program.Ranks, program.MapBy, program.BindTo = p.Ranks, p.MapBy, p.BindTo
		if program.Dir, err = j.workDir(p); err != nil {
			return nil, err
		}
		if len(p.Hosts) > 0 && len(j.Pins) == 0 {
			if program.Hosts, err = hosts.add(p.Hosts); err != nil {
				return nil, err
			}
		}
		r.Programs = append(r.Programs, program)
	}
	index := make(map[Host]int)
	for _, pin := range j.Pins {
		if _, ok := index[pin.Host]; !ok {
			added, err := hosts.add([]Host{pin.Host})
			if err != nil {
				return nil, err
			}
			index[pin.Host] = added[0].Index
		}
		r.Pins = append(r.Pins, placement.Pin{Host: index[pin.Host], CPUs: pin.CPUs})
	}
	return r, nil
}

// poolConfig says how the hosts of a run are reached. The caller adds where
// their output and log records go.
func (j *Job) poolConfig(run *control.Config) pool.Config {
	c := pool.Config{
		ID: run.ID, Hosts: run.Hosts, Self: initialized.Load(),
		HostTimeout: run.HostTimeout, Reconnect: run.Reconnect, WaitForHosts: j.WaitForHosts,
		LoginEnv: j.LoginEnv, Hooks: hook.From(j.ctx), Limits: sync.OnceValue(proc.ChildLimits),
	}
	for _, path := range j.daemons() { // a login may come after a change of directory
		resolved, _ := absolute(path)
		c.Daemons = append(c.Daemons, cmp.Or(resolved, path))
	}
	if j.Transport == nil { // daemons can log in only with SSH
		c.FanOut = cmp.Or(j.FanOut, pool.DefaultFanOut)
		return c
	}
	_, isSSH := j.Transport.(sshTransport)
	c.Login, c.OpaqueErrors = login(j.Transport), !isSSH
	c.Slurm = slurmJob(j.Transport)
	return c
}

// contextError wraps both the context's error and its cause.
func contextError(ctx context.Context) error {
	if cause := context.Cause(ctx); !errors.Is(cause, ctx.Err()) {
		return fmt.Errorf("the job was stopped: %w: %w", ctx.Err(), cause)
	}
	return fmt.Errorf("the job was stopped: %w", context.Cause(ctx))
}
