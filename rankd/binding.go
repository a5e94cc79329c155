package rankd

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"

	"github.com/golaunch/golaunch/internal/gpu"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/rankenv"
	"github.com/golaunch/golaunch/internal/setting"
	"github.com/golaunch/golaunch/internal/topology"
)

// readTopology returns the part of this host that the daemon may use, and its CPUs.
// The environment can mask GPUs.
func readTopology(b proto.Binding, env []string) (host *topology.Host, allowed []int, err error) {
	root := os.DirFS("/")
	var gpus []gpu.Device
	if b.GPUs > 0 || b.Unit == "gpu" || b.BindTo == "gpu" {
		visible, masked := rankenv.Lookup(env, "CUDA_VISIBLE_DEVICES")
		if gpus, err = gpu.List(root, visible, masked); err != nil {
			return nil, nil, err
		}
	}
	if allowed, err = topology.Allowed(); err != nil {
		return nil, nil, err
	}
	host, err = topology.Read(root, allowed, gpus)
	return host, allowed, err
}

func (a *attempt) survey(m *proto.Survey) {
	go func() {
		<-a.clean
		reply := a.d.survey(m)
		a.d.locked(func() { a.send(reply) })
	}()
}

// survey returns the answer to m, also if a file system hangs.
func (d *daemon) survey(m *proto.Survey) *proto.Surveyed {
	reply, ok := resultWithin(d.Timeout, func() *proto.Surveyed {
		reply := new(proto.Surveyed)
		host, _, err := readTopology(m.Binding, slices.Concat(d.localEnv(m.Env), m.AppEnv))
		if err == nil {
			reply.Units, err = host.Count(m.Binding.Unit)
		}
		if err != nil {
			reply.Err = prepareError(proto.CodeLauncher, "%v", err)
		}
		return reply
	})
	if !ok {
		return &proto.Surveyed{Err: hung("the host's CPUs and GPUs could not be counted", d.Timeout)}
	}
	return reply
}

// assign works out the CPUs and GPUs of a job's ranks.
func (j *job) assign(p *plan, reply *proto.Prepared) error {
	for rest := j.ranks; len(rest) > 0; {
		b, n := j.BindingOf(rest[0].self.App), 1
		for n < len(rest) && j.BindingOf(rest[n].self.App) == b {
			n++
		}
		if err := j.assignAlike(p, b, rest[:n]); err != nil {
			if j.Job != 0 {
				err = fmt.Errorf("cannot obey the keys map_by and bind_to, which stand for %v and %v: %w", setting.MapBy, setting.BindTo, err)
			}
			return err
		}
		rest = rest[n:]
	}
	for i, b := range p.bindings {
		reply.Bindings = append(reply.Bindings, proto.RankBinding{Rank: j.ranks[i].Rank, CPUs: topology.Format(b.CPUs), GPUs: gpuIDs(b)})
	}
	return nil
}

// assignAlike is like assign, for consecutive ranks that have the same binding.
func (j *job) assignAlike(p *plan, b proto.Binding, ranks []*rank) error {
	if alone := (proto.Prepare{Binding: b, CPUs: j.CPUs}); !alone.NeedsTopology() {
		return nil
	}
	host, allowed, err := readTopology(b, slices.Concat(p.env, j.Apps[0].Env))
	if err != nil {
		return err
	}
	request := topology.Request{Unit: b.Unit, PerUnit: b.PerUnit, Width: b.Width, BindTo: b.BindTo, GPUs: b.GPUs, Overload: b.Overload}
	if len(j.CPUs) > 0 {
		for _, r := range ranks {
			request.Slots = append(request.Slots, j.CPUs[r.Rank])
		}
	}

	// Jobs are prepared at the same time, and each must see what the others have taken.
	a := j.attempt
	assigning.Lock()
	defer assigning.Unlock()
	a.d.locked(func() { request.Held = a.heldCPUs() })
	bindings, err := host.Assign(request, len(ranks))
	if err != nil {
		return err
	}
	a.d.locked(func() {
		for i, b := range bindings {
			ranks[i].cpus = b.CPUs
		}
	})
	if p.bindings == nil {
		p.allowed, p.bindings = allowed, make([]topology.Binding, len(j.ranks))
	}
	copy(p.bindings[ranks[0].self.Local:], bindings)
	return nil
}

// assigning is held while CPUs are handed out, and taken before daemon.mu. Like
// the CPUs, it is the whole process's.
var assigning sync.Mutex

// heldCPUs returns those of each bound rank that runs, or is about to.
func (a *attempt) heldCPUs() (held [][]int) {
	for _, j := range a.jobs {
		for _, r := range j.ranks {
			if r.cpus != nil && r.state != rankExited && j.state != jobRefused {
				held = append(held, r.cpus)
			}
		}
	}
	return held
}

// bound calls start on a thread that is bound to r's CPUs, which a child inherits.
func (r *rank) bound(start func() error) error {
	if r.cpus == nil {
		return start()
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := topology.Bind(r.cpus); err != nil {
		return fmt.Errorf("%w; try %s", err, setting.BindTo.With("none"))
	}
	defer func() {
		if err := topology.Bind(r.job.allowed); err != nil {
			r.job.attempt.d.log.Warn("cannot unbind the daemon", "error", err)
		}
	}()
	return start()
}
