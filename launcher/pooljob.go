package launcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/control"
	"github.com/golaunch/golaunch/internal/hostlist"
	"github.com/golaunch/golaunch/internal/lease"
	"github.com/golaunch/golaunch/internal/placement"
	"github.com/golaunch/golaunch/internal/pool"
	"github.com/golaunch/golaunch/internal/proc"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/rankenv"
	"github.com/golaunch/golaunch/internal/setting"
	"github.com/golaunch/golaunch/internal/topology"
)

// A poolJob is a job's place in a pool: first in its queue, and then on its hosts.
//
// Until the grant, the driver has a run that is planned on the empty pool and has
// not begun. That one answers for a job that is stopped or refused meanwhile.
type poolJob struct {
	*lease.Session
	hosts   *poolHosts
	request lease.Request
	spares  []control.Host // those that the pool lacks, to which the job logs in itself

	patience time.Duration // as in [pool.Loan]

	// These belong to the driver's loop.
	waiting bool
	grant   *lease.Grant // set before any host is dialed, and then constant
}

// joinPool is like runConfig, for a job that is to run in its pool.
func (j *Job) joinPool(programs []Program) (c control.Config, t *poolJob, err error) {
	c = j.baseConfig()
	if err := j.validate(); err != nil {
		return c, nil, err
	}
	set := newHostSet(j.Transport)
	defer set.names.Close()
	c.IsLocal = set.names.IsHead
	session, err := j.Pool.connect()
	if err != nil {
		return c, nil, err
	}
	t = &poolJob{Session: session, hosts: newPoolHosts(session.Hosts, set)}
	if err := t.plan(j, programs, &c); err != nil {
		_ = session.Close() // it has asked for nothing
		return c, nil, err
	}
	return c, t, nil
}

func (t *poolJob) plan(j *Job, programs []Program, c *control.Config) error {
	request, err := j.request(programs, t.hosts)
	if err != nil {
		return err
	}
	var others []Host
	for _, h := range j.SpareHosts {
		if index, ok := t.hosts.find(hostlist.Host(h)); !ok {
			others = append(others, h)
		} else if !slices.Contains(t.request.Spares, index) {
			t.request.Spares = append(t.request.Spares, index)
		}
	}
	if _, err := t.hosts.addSpares(others); err != nil {
		return err
	}
	t.spares = t.hosts.hostSet.all
	if len(request.Hosts) == len(t.Hosts) && len(t.request.Spares) < len(t.Hosts) { // it has not chosen among them
		request.Hosts = slices.DeleteFunc(slices.Clone(request.Hosts), func(h placement.Host) bool { return slices.Contains(t.request.Spares, h.Index) })
	}
	if c.Plan, err = placement.New(request); err != nil {
		return err
	}
	for _, index := range c.Plan.Hosts() {
		if slices.Contains(t.request.Spares, index) {
			return fmt.Errorf("%s cannot be a spare, since it is one of the job's hosts", t.Hosts[index].Name)
		}
	}
	c.Hosts, c.HostTimeout = t.Hosts, min(cmp.Or(j.HostTimeout, t.HostTimeout), forever)
	t.patience = t.Reconnect
	if t.Tree && c.HostTimeout >= t.HostTimeout { // the pool must notice a silence first, since only it can tell whose that is
		t.patience += t.HostTimeout / 2
	}
	if len(t.spares) == 0 || c.Reconnect < t.Reconnect { // the job's own is only for its own logins
		c.Reconnect = t.Reconnect
	}

	// The pool is told no more than it needs to place the ranks.
	r := &t.request
	r.Placement, r.Universe, r.Grace, r.HasSpares = *request, j.Universe, max(c.Grace, 0), len(j.SpareHosts) > 0
	r.Placement.Programs = slices.Clone(request.Programs)
	for i, p := range request.Programs {
		r.Placement.Programs[i].App = proto.App{Ranks: p.Ranks, Args: p.Args[:1]}
	}
	if bindings := append(slices.Clone(c.Plan.AppBindings), c.Plan.Binding); slices.ContainsFunc(bindings, proto.Binding.NeedsGPUs) {
		r.Topology = proto.TopologyRequest{GPUs: true, LoginEnv: j.LoginEnv, Env: gpuMask(c.Job.Env), AppEnv: gpuMask(c.Plan.Apps[proto.GPUApp(c.Plan.AppBindings)].Env)}
	}
	r.Topology.CPUs, _ = topology.Allowed() // without them, the pool's daemon looks at its own
	if t.Slurm {
		r.Limits, err = proc.Limits()
	}
	return err
}

func gpuMask(env []string) []string {
	if value, ok := rankenv.Lookup(env, "CUDA_VISIBLE_DEVICES"); ok {
		return []string{"CUDA_VISIBLE_DEVICES=" + value}
	}
	return nil
}

// ask puts the job in the pool's queue.
func (t *poolJob) ask(d *driver) {
	t.request.Verbose = d.run.Verbose
	if d.job.Timeout > 0 {
		d.clock.after(d.job.Timeout, func() {
			if !t.waiting && t.grant == nil && d.run.State() == control.Preparing {
				err := fmt.Errorf("%w after %v, while the pool logged in; look for a slow login, or raise %v", ErrTimeout, d.job.Timeout, setting.Timeout)
				d.step(control.Interrupt{Cause: err, Signal: syscall.SIGTERM})
			}
		})
	}
	go func() { // ends with the session
		t.Ask(&t.request, func(n lease.Notice) { d.post(func() { t.take(d, n) }) })
		d.post(func() { t.refused(d, lease.ErrDied) })
	}()
}

// take is called in the driver's loop.
func (t *poolJob) take(d *driver, n lease.Notice) {
	switch {
	case n.Waiting:
		t.waiting = true
		d.log.Debug("waiting for free slots in the pool")
		d.updateStatus()
	case n.Grant != nil && d.run.State() == control.Preparing:
		t.begin(d, n.Grant)
	case n.Refusal != nil && n.Refusal.Hosts != nil:
		var errs hostErrors
		for _, h := range n.Refusal.Hosts {
			errs = append(errs, &HostError{h.Name, printable(errors.New(h.Text))})
		}
		t.refused(d, errs)
	case n.Refusal != nil:
		t.refused(d, errors.New(n.Refusal.Text))
	case n.Link != nil && t.grant != nil:
		d.session.LinkChanged(n.Link.Share, n.Link.Broken, errors.New(n.Link.Cause))
	case n.Log != nil:
		args := make([]any, len(n.Log.Attrs))
		for i, a := range n.Log.Attrs {
			args[i] = a
		}
		d.log.Log(context.Background(), n.Log.Level, n.Log.Text, args...)
	case n.Stop:
		d.step(control.Interrupt{Cause: fmt.Errorf("%w, since its pool was stopped", &StopError{syscall.SIGTERM}), Signal: syscall.SIGTERM})
		if len(d.job.Collect) > 0 {
			go t.delayPool(d)
		}
	}
}

// delayPool keeps the pool open while hosts owe results. The run limits that wait, and
// a head that is stopped or stuck asks no more.
func (t *poolJob) delayPool(d *driver) {
	for {
		select {
		case <-d.done:
			return
		case <-time.After(lease.DelayInterval):
		}
		if d.transfer.owed() {
			t.Delay()
		}
	}
}

func (t *poolJob) refused(d *driver, err error) {
	if t.grant == nil && d.run.State() == control.Preparing {
		d.step(control.Fail{Err: err})
	}
}

// begin replaces the run with one on the hosts of a grant.
func (t *poolJob) begin(d *driver, g *lease.Grant) {
	c, slots := d.run.Config, 0
	c.Hosts, c.Spares = nil, g.Spares+len(t.spares)
	for i, s := range g.Shares {
		c.Hosts = append(c.Hosts, t.Hosts[s.Host])
		c.Hosts[i].Slots = s.Slots
		if i < len(g.Shares)-g.Spares {
			slots += s.Slots
		}
	}
	c.Hosts = append(c.Hosts, t.spares...)
	c.Plan.Pin(g.Ranks, g.HostOf)
	c.Job.Universe = cmp.Or(c.Job.Universe, max(slots, len(g.HostOf)))
	run, err := control.New(c)
	if err != nil {
		t.refused(d, err)
		return
	}
	suspended := d.suspended
	d.step(control.Resume{})
	d.run, t.grant = run, g
	for _, h := range c.Hosts {
		d.session.Do(control.AddHost{Host: h})
	}
	d.log.Debug("the pool has room for the job", "slots", slots, "hosts", len(g.Shares)-g.Spares)
	d.step(control.Begin{})
	if suspended {
		d.step(control.Suspend{})
	}
}

// loan says how one of the run's hosts gets its daemon.
func (t *poolJob) loan(index int, h control.Host) *pool.Loan {
	if index >= len(t.grant.Shares) {
		if !t.hosts.has(h) {
			return nil
		}
		return &pool.Loan{Open: func(context.Context, io.Writer) (io.ReadWriteCloser, error) {
			return nil, fmt.Errorf("the job holds none of the pool's slots there; ask for those that its spawns need with %v", setting.Universe)
		}}
	}
	share := t.grant.Shares[index]
	if share.Own {
		return &pool.Loan{Allotment: share.Allotment, Hold: t.Socket()}
	}
	return &pool.Loan{Allotment: share.Allotment, Patience: t.patience, Open: func(ctx context.Context, stderr io.Writer) (io.ReadWriteCloser, error) {
		return t.Open(ctx, t.grant, index, stderr)
	}}
}
