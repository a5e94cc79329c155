package rankd

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/golaunch/golaunch/internal/gpu"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/rankenv"
	"github.com/golaunch/golaunch/internal/topology"
	"github.com/golaunch/golaunch/internal/words"
)

// assign works out the CPUs and GPUs of a job's ranks, from this host's own
// topology and the CPUs that this daemon may use. For a survey it only counts.
func (d *daemon) assign(j *job, reply *proto.Prepared) error {
	b := j.Binding
	if !j.NeedsTopology() {
		return nil
	}
	root := os.DirFS("/")
	var gpus []gpu.Device
	var err error
	if b.GPUs > 0 || b.Unit == "gpu" || b.BindTo == "gpu" {
		visible, masked := rankenv.Lookup(slices.Concat(j.env, j.Apps[0].Env), "CUDA_VISIBLE_DEVICES")
		if gpus, err = gpu.List(root, visible, masked); err != nil {
			return err
		}
	}
	if d.allowed, err = topology.Allowed(); err != nil {
		return err
	}
	host, err := topology.Read(root, d.allowed, gpus)
	if err != nil {
		return err
	}
	if j.Survey {
		reply.Units, err = host.Count(b.Unit)
		return err
	}

	request := topology.Request{Unit: b.Unit, PerUnit: b.PerUnit, Width: b.Width, BindTo: b.BindTo, GPUs: b.GPUs, Overload: b.Overload}
	if len(j.CPUs) > 0 {
		for _, r := range j.ranks {
			request.Slots = append(request.Slots, j.CPUs[r.Rank])
		}
	}
	bindings, err := host.Assign(request, len(j.ranks))
	for i, s := range bindings {
		r := j.ranks[i]
		r.cpus = s.CPUs
		for _, device := range s.GPUs {
			r.gpus = append(r.gpus, device.ID)
		}
		reply.Bindings = append(reply.Bindings, proto.RankBinding{Rank: r.Rank, CPUs: topology.Format(r.cpus), GPUs: r.gpus})
	}
	return err
}

// bound calls start with this thread bound to r's CPUs, which a child inherits.
func (d *daemon) bound(r *rank, start func() error) error {
	if r.cpus == nil {
		return start()
	}
	if err := topology.Bind(r.cpus); err != nil {
		return fmt.Errorf("%w; try --bind-to none", err)
	}
	defer func() {
		if err := topology.Bind(d.allowed); err != nil {
			d.log.Warn("cannot unbind the daemon", "error", err)
		}
	}()
	return start()
}

// gpuMask returns the variable that confines r to its GPUs, if it was asked for.
func gpuMask(r *rank) []string {
	if r.job.Binding.GPUs == 0 {
		return nil
	}
	return []string{"CUDA_VISIBLE_DEVICES=" + strings.Join(r.gpus, ",")}
}

// describeXids adds to each GPU error the ranks that use its GPU, and puts
// those of the failed rank's own GPUs first. The driver names no process.
func describeXids(xids []gpu.Xid, failed *rank) []string {
	var own, others []string
	for _, x := range xids {
		var users []int
		for _, r := range failed.job.ranks {
			if len(r.gpus) == 0 || slices.Contains(r.gpus, x.GPU) {
				users = append(users, r.Rank)
			}
		}
		switch {
		case len(users) == 0:
			others = append(others, x.Text+" (no rank was given that GPU)")
		case len(failed.gpus) == 0:
			own = append(own, fmt.Sprintf("%s (visible to %s)", x.Text, words.Ranks(users)))
		case slices.Contains(users, failed.Rank):
			own = append(own, fmt.Sprintf("%s (used by %s)", x.Text, words.Ranks(users)))
		default:
			others = append(others, fmt.Sprintf("%s (used by %s)", x.Text, words.Ranks(users)))
		}
	}
	return append(own, others...)
}
