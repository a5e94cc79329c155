package rankd

import (
	"fmt"
	"os"
	"runtime"
	"slices"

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
	b := j.Binding
	if !j.NeedsTopology() {
		return nil
	}
	host, allowed, err := readTopology(b, slices.Concat(p.env, j.Apps[0].Env))
	if err != nil {
		return err
	}
	request := topology.Request{Unit: b.Unit, PerUnit: b.PerUnit, Width: b.Width, BindTo: b.BindTo, GPUs: b.GPUs, Overload: b.Overload}
	if len(j.CPUs) > 0 {
		for _, r := range j.ranks {
			request.Slots = append(request.Slots, j.CPUs[r.Rank])
		}
	}
	p.allowed = allowed
	p.bindings, err = host.Assign(request, len(j.ranks))
	for i, b := range p.bindings {
		reply.Bindings = append(reply.Bindings, proto.RankBinding{Rank: j.ranks[i].Rank, CPUs: topology.Format(b.CPUs), GPUs: gpuIDs(b)})
	}
	return err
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
