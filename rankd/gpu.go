package rankd

import (
	"fmt"
	"os"
	"slices"

	"github.com/golaunch/golaunch/internal/gpu"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/rankenv"
	"github.com/golaunch/golaunch/internal/topology"
	"github.com/golaunch/golaunch/internal/words"
)

func gpuIDs(b topology.Binding) (ids []string) {
	for _, device := range b.GPUs {
		ids = append(ids, device.ID)
	}
	return ids
}

// gpuEnv returns the environment that says which GPUs the job may use, given that of all its ranks.
func (j *job) gpuEnv(env []string) []string {
	return slices.Concat(env, j.Apps[proto.GPUApp(j.AppBindings)].Env)
}

// gpuMask returns the variable that confines r to its GPUs, if it was asked for. It may block.
func gpuMask(r *rank) []string {
	if r.job.Binding.GPUs == 0 {
		return nil
	}
	devices := r.job.bindings[r.self.Local].GPUs
	if r.replaces { // a GPU may have failed, and left its index to another rank's
		devices = gpu.Renumber(devices, listGPUs(r.job.gpuEnv(r.job.env)))
	}
	order, _ := rankenv.Lookup(slices.Concat(r.job.env, r.app().Env), "CUDA_DEVICE_ORDER")
	return []string{"CUDA_VISIBLE_DEVICES=" + gpu.Mask(devices, order)}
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

// listGPUs returns those that a rank with this environment would see.
func listGPUs(env []string) []gpu.Device {
	if _, err := os.Stat("/proc/driver/nvidia"); err != nil {
		return nil
	}
	// The job may have no use for them, so a driver that fails or hangs must not stop it.
	gpus, _ := resultWithin(fileWait, func() []gpu.Device {
		visible, masked := rankenv.Lookup(env, "CUDA_VISIBLE_DEVICES")
		gpus, _ := gpu.List(os.DirFS("/"), visible, masked)
		return gpus
	})
	return gpus
}
