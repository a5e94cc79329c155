package scheduler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/golaunch/golaunch/internal/hostlist"
	"github.com/golaunch/golaunch/internal/rankenv"
	"github.com/golaunch/golaunch/internal/tail"
)

// A SlurmJob makes the command lines that start steps of a running job.
// Its methods may be called from many goroutines.
type SlurmJob struct {
	ID  string
	Env []string // for Slurm's commands

	// A step inherits the job's request for GPUs. One made for the whole job
	// or for each task is wrong for a lone daemon, so each step needs its own.
	countGPUs bool

	mu   sync.Mutex
	gpus map[string]int // by node; nil until the controller has told us
}

// NewSlurmJob returns the job that env describes, or nil if there is none.
func NewSlurmJob(env []string) *SlurmJob {
	getenv := func(name string) string {
		value, _ := rankenv.Lookup(env, name)
		return value
	}
	id := cmp.Or(getenv("SLURM_JOB_ID"), getenv("SLURM_JOBID"))
	if id == "" || nodeListVariable(getenv) == "" {
		return nil
	}
	requests := []string{"SLURM_GPUS", "SLURM_GPUS_PER_TASK", "SLURM_GPUS_PER_SOCKET", "SLURM_NTASKS_PER_GPU"}
	asked := slices.ContainsFunc(requests, func(name string) bool { return getenv(name) != "" && getenv(name) != "0" })
	return &SlurmJob{
		ID:        id,
		Env:       slices.DeleteFunc(slices.Clone(env), misleadsSrun),
		countGPUs: asked || strings.Contains(getenv("SLURM_TRES_PER_TASK"), "gpu"),
	}
}

// misleadsSrun reports whether a variable must be kept from srun.
//
// It takes dozens of options from variables that the job has set for its own
// tasks, and a daemon is none of those. So of Slurm's variables only the ones
// that lead to the controller stay. Srun also hands its environment to the
// daemon, which must not take this host's settings for its own.
func misleadsSrun(pair string) bool {
	switch name, _, _ := strings.Cut(pair, "="); name {
	case "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTER_NAME", "SLURM_WORKING_CLUSTER", "SLURM_JWT", "SLURM_NETWORK":
		return false
	case "HOSTNAME", "DISPLAY", "XDG_RUNTIME_DIR", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL":
		return true
	}
	return slices.ContainsFunc([]string{"SLURM_", "SRUN_", "SSH_"}, func(p string) bool { return strings.HasPrefix(pair, p) })
}

// Srun returns the command line that runs the program appended to it on node,
// with all that the job has there. It needs Slurm 20.11 or later.
func (j *SlurmJob) Srun(ctx context.Context, node string) ([]string, error) {
	argv := []string{
		"srun", "--jobid=" + j.ID, "--nodelist=" + node, "--nodes=1", "--ntasks=1", "--job-name=golaunch",
		"--whole", "--cpu-bind=none", // the daemon shares the node out among its ranks
		"--overlap",    // or it would wait for the job's other steps, among them a shell's
		"--mpi=none",   // the daemon is the ranks' PMI server
		"--unbuffered", // or Slurm holds output back until a newline
		"--chdir=/",    // the daemon checks the working directory, and has better words
		"--export=ALL", "--quiet",
	}
	if !j.countGPUs {
		return argv, nil
	}
	gpus, err := j.gpusByNode(ctx)
	switch {
	case err != nil:
		return nil, fmt.Errorf("cannot learn the job's GPUs from scontrol: %w", err)
	case gpus[node] == 0:
		return append(argv, "--gres=none"), nil
	}
	return append(argv, "--gres=gpu:"+strconv.Itoa(gpus[node])), nil
}

// gpusByNode asks the controller, once if it answers.
func (j *SlurmJob) gpusByNode(ctx context.Context) (map[string]int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.gpus != nil {
		return j.gpus, nil
	}
	cmd := exec.CommandContext(ctx, "scontrol", "--details", "show", "job", j.ID)
	cmd.Env, cmd.WaitDelay = j.Env, time.Second
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		said := strings.Join(tail.Lines(tail.Clean(string(exit.Stderr)), 2), " ")
		return nil, fmt.Errorf("%w (%.300s)", cmp.Or(ctx.Err(), err), said)
	} else if err != nil {
		return nil, err
	}
	j.gpus, err = parseGPUs(string(out))
	return j.gpus, err
}

// parseGPUs reads those lines of a job's details that look like
//
//	Nodes=g[1-2] CPU_IDs=0-7 Mem=0 GRES=gpu:a100:2(IDX:0,3),nic:1(IDX:0)
func parseGPUs(details string) (map[string]int, error) {
	gpus, found := make(map[string]int), false
	for line := range strings.Lines(details) {
		rest, ok := strings.CutPrefix(strings.TrimSpace(line), "Nodes=")
		if !ok {
			continue
		}
		list, rest, _ := strings.Cut(rest, " ")
		nodes, err := hostlist.Expand(list)
		if err != nil {
			return nil, fmt.Errorf("its node list %.80q: %w", list, err)
		}
		_, resources, _ := strings.Cut(rest, "GRES=")
		for item := range strings.SplitSeq(resources, ",") {
			item, _, _ = strings.Cut(item, "(")
			n, ok := number(item[strings.LastIndexByte(item, ':')+1:], hostlist.MaxSlots)
			if !ok || !strings.HasPrefix(item, "gpu:") {
				continue
			}
			found = true
			for _, node := range nodes {
				gpus[node] += n
			}
		}
	}
	if !found {
		return nil, errors.New("it lists none in a form that golaunch knows; ask for them with --gpus-per-node")
	}
	return gpus, nil
}
