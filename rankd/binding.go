package rankd

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/golaunch/golaunch/internal/binding"
	"github.com/golaunch/golaunch/internal/gpu"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/rankenv"
	"github.com/golaunch/golaunch/internal/setting"
	"github.com/golaunch/golaunch/internal/topology"
)

// readTopology returns the part of this host that the daemon may use, and its CPUs.
// The environment can mask GPUs.
func readTopology(withGPUs bool, env []string) (host *topology.Host, allowed []int, err error) {
	if allowed, err = topology.Allowed(); err != nil {
		return nil, nil, err
	}
	host, err = readTopologyWithin(allowed, withGPUs, env)
	return host, allowed, err
}

func readTopologyWithin(cpus []int, withGPUs bool, env []string) (_ *topology.Host, err error) {
	root := os.DirFS("/")
	var gpus []gpu.Device
	if withGPUs {
		visible, masked := rankenv.Lookup(env, "CUDA_VISIBLE_DEVICES")
		if gpus, err = gpu.List(root, visible, masked); err != nil {
			return nil, err
		}
	}
	return topology.Read(root, cpus, gpus)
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
		units, err := d.countUnits(m)
		if err != nil {
			return &proto.Surveyed{Err: prepareError(proto.CodeLauncher, "%v", err)}
		}
		return &proto.Surveyed{Units: units}
	})
	if !ok {
		return &proto.Surveyed{Err: hung("the host's CPUs and GPUs could not be counted", d.Timeout)}
	}
	return reply
}

func (d *daemon) countUnits(m *proto.Survey) ([]int, error) {
	asked := func(c proto.Count) bool { return !slices.Contains(c.Except, d.Host) }
	if !slices.ContainsFunc(m.Counts, asked) {
		return make([]int, len(m.Counts)), nil
	}
	gpus := slices.ContainsFunc(m.Counts, func(c proto.Count) bool { return proto.CountsGPUs(c.Unit) && asked(c) })
	env, err := d.localEnv(m.Env)
	if err != nil {
		return nil, err
	}
	host, _, err := readTopology(gpus, slices.Concat(env, m.AppEnv))
	if err != nil {
		return nil, err
	}
	return binding.Count(host, d.Host, m.Counts)
}

// assign works out the CPUs and GPUs of a job's ranks.
func (j *job) assign(p *plan, reply *proto.Prepared) error {
	if !slices.ContainsFunc(j.ranks, func(r *rank) bool { return j.BindingOf(r.self.App).NeedsTopology(j.CPUs) }) {
		j.warnOfPinnedThreads(p)
		return nil
	}
	if err := j.assignRanks(p); err != nil {
		if j.Job != 0 {
			err = fmt.Errorf("cannot obey the keys map_by and bind_to, which stand for %v and %v: %w", setting.MapBy, setting.BindTo, err)
		}
		return err
	}
	for i, b := range p.bindings {
		reply.Bindings = append(reply.Bindings, proto.RankBinding{Rank: j.ranks[i].Rank, CPUs: topology.Format(b.CPUs), GPUs: gpuIDs(b)})
	}
	return nil
}

// warnOfPinnedThreads is for ranks that are not bound. OpenMP pins the threads of each
// from the first allowed CPU on, which mpirun avoids by binding unasked. One host speaks for all.
func (j *job) warnOfPinnedThreads(p *plan) {
	first := j.ranks[0]
	if len(j.ranks) < 2 || first.Job != 0 || first.Rank != 0 || j.Restart > 0 || j.BindingOf(first.self.App).BindTo != "" {
		return
	}
	env := slices.Concat(p.env, first.app().Env)
	if own, _ := rankenv.Lookup(first.app().Env, "OMP_PLACES"); own != "" && j.ranks[1].self.App != first.self.App {
		return // each program may have places of its own
	}
	for _, name := range []string{"OMP_PROC_BIND", "OMP_PLACES"} {
		if value, _ := rankenv.Lookup(env, name); strings.EqualFold(value, "false") {
			return
		} else if value != "" {
			j.attempt.d.log.Warn(fmt.Sprintf("%s pins the threads of all ranks to the same first CPUs, since the ranks are not bound; give each its cores, as with %s, or end this warning with %s",
				name, setting.MapBy.With("slot:PE=4"), setting.BindTo.With("none")))
			return
		}
	}
}

// sharesCPUs reports whether the ranks that are bound outnumber their CPUs.
func sharesCPUs(bindings []topology.Binding) bool {
	bound := slices.DeleteFunc(slices.Clone(bindings), func(b topology.Binding) bool { return b.CPUs == nil })
	return len(bound) > len(binding.Uses(bound).CPUs)
}

func (j *job) assignRanks(p *plan) error {
	gpus := slices.ContainsFunc(j.ranks, func(r *rank) bool { return j.BindingOf(r.self.App).NeedsGPUs() })
	host, allowed, err := readTopology(gpus, j.gpuEnv(p.env))
	if err != nil {
		return err
	}

	// Jobs are prepared at the same time, and each must see what the others have taken.
	a := j.attempt
	assigning.Lock()
	defer assigning.Unlock()
	var held [][]int
	a.d.locked(func() { held = a.heldCPUs() })

	ranks := make([]binding.Rank, len(j.ranks))
	for i, r := range j.ranks {
		ranks[i] = binding.Rank{Rank: r.Rank, App: r.self.App}
	}
	bindings, err := binding.Assign(host, j.Prepare, ranks, held, binding.Allotted(a.d.Allotment))
	if errors.Is(err, binding.ErrNoRoom) && j.Job == 0 {
		err = errors.New("its CPUs or GPUs have changed since the pool listed them; run the job again")
	} else if errors.Is(err, binding.ErrNoRoom) {
		err = fmt.Errorf("%w; in a pool, a spawn has only those that its job was given, so bind the first ranks too, or take all the host's slots", err)
	}
	if err != nil {
		return err
	}
	a.d.locked(func() {
		for i, b := range bindings {
			j.ranks[i].cpus = b.CPUs
		}
	})
	p.allowed, p.bindings = allowed, bindings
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
