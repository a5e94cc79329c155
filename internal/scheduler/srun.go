package scheduler

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/golaunch/golaunch/internal/hostlist"
	"github.com/golaunch/golaunch/internal/rankenv"
	"github.com/golaunch/golaunch/internal/setting"
)

// A SlurmJob makes the command lines that start steps of a running job.
// Its methods may be called from many goroutines.
type SlurmJob struct {
	ID  string
	Env []string // for Slurm's commands

	// Own is the node that this process runs on, if Slurm has started it there.
	Own string

	// InStep says that this process is a task of a step already, or a rank.
	InStep bool

	nodes     map[string]string // by their names in lower case
	script    string            // the id of the process that Slurm has started, if any
	arrayTask string            // such as _7, if ID stands for a whole array as well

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
	names, _ := hostlist.Expand(getenv(nodeListVariable(getenv))) // Hosts reports a bad list
	nodes := make(map[string]string, len(names))
	for _, name := range names {
		nodes[strings.ToLower(name)] = name
	}
	// The batch script and salloc's shell have step ids too, just below 1<<32.
	_, err := strconv.ParseUint(getenv("SLURM_STEP_ID"), 10, 31)
	var arrayTask string
	if getenv("SLURM_ARRAY_JOB_ID") == id {
		arrayTask = "_" + getenv("SLURM_ARRAY_TASK_ID")
	}
	return &SlurmJob{
		arrayTask: arrayTask,
		ID:        id,
		Own:       getenv("SLURMD_NODENAME"),
		InStep:    err == nil || getenv("GOLAUNCH_RANK") != "",
		nodes:     nodes,
		script:    getenv("SLURM_TASK_PID"),
		Env:       slices.DeleteFunc(slices.Clone(env), misleadsSrun),
		countGPUs: asked || strings.Contains(getenv("SLURM_TRES_PER_TASK"), "gpu"),
	}
}

// Node returns the job's node that has the first of these names, or "".
func (j *SlurmJob) Node(names ...string) string {
	for _, name := range names {
		if node := j.nodes[strings.ToLower(name)]; node != "" {
			return node
		}
	}
	return ""
}

// Advice says what to try when a step fails.
func (j *SlurmJob) Advice() string {
	return "check that Slurm job " + j.ID + " still runs and has this node, or log in with " + setting.RemoteShellSSH.String()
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
	case "SLURM_HET_SIZE": // without it, srun finds no part of a heterogeneous job to run on
		return false
	case "HOSTNAME", "DISPLAY", "XDG_RUNTIME_DIR", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL":
		return true
	}
	return slices.ContainsFunc([]string{"SLURM_", "SRUN_", "SSH_"}, func(p string) bool { return strings.HasPrefix(pair, p) })
}

// Srun returns the command line that runs the program appended to it once on
// each of the nodes, with all that the job has there. It needs Slurm 20.11 or later.
func (j *SlurmJob) Srun(ctx context.Context, nodes ...string) ([]string, error) {
	n := strconv.Itoa(len(nodes))
	argv := []string{
		"srun", "--jobid=" + j.ID, "--nodelist=" + nodeList(nodes), "--job-name=golaunch",
		"--nodes=" + n, "--ntasks=" + n, "--ntasks-per-node=1",
		"--whole", "--cpu-bind=none", // the daemon shares the node out among its ranks
		"--overlap",                                     // or it would wait for the job's other steps, among them a shell's
		"--mpi=none",                                    // the daemon is the ranks' PMI server
		"--chdir=/",                                     // the daemon checks the working directory, and has better words
		"--no-kill", "--kill-on-bad-exit=0", "--wait=0", // the head decides what the loss of a node means
		"--export=ALL", "--quiet",
	}
	if !j.countGPUs {
		return argv, nil
	}
	gpus, err := j.gpusByNode(ctx)
	if err != nil {
		return nil, fmt.Errorf("cannot learn the job's GPUs from scontrol: %w", err)
	}
	total, even := 0, true
	for _, node := range nodes {
		total, even = total+gpus[node], even && gpus[node] == gpus[nodes[0]]
	}
	switch {
	case total == 0:
		return append(argv, "--gres=none"), nil
	case even:
		return append(argv, "--gres=gpu:"+strconv.Itoa(gpus[nodes[0]])), nil
	}
	// With --overlap, --gpus would take one on each node but the last. Slurm does not
	// count a step's GPUs by socket, and gives all that the job has on each node.
	return append(argv, "--gpus-per-socket=1", "--sockets-per-node=1"), nil
}

// CancelStep kills the job's step of that number.
func (j *SlurmJob) CancelStep(ctx context.Context, number string) error {
	cmd := exec.CommandContext(ctx, "scancel", j.ID+j.arrayTask+"."+number)
	cmd.Env = j.Env
	return cmd.Run()
}

// nodeList writes g08, g09 and g10 as g[08-10], since one argument cannot hold
// the names of many thousand nodes.
func nodeList(nodes []string) string {
	var items []string
	for len(nodes) > 0 {
		prefix := strings.TrimRight(nodes[0], "0123456789")
		digits := nodes[0][len(prefix):]
		first, err := strconv.ParseInt(digits, 10, 32)
		n := 1
		for err == nil && n < len(nodes) && nodes[n] == fmt.Sprintf("%s%0*d", prefix, len(digits), first+int64(n)) {
			n++
		}
		if n == 1 {
			items = append(items, nodes[0])
		} else {
			items = append(items, prefix+"["+digits+"-"+nodes[n-1][len(prefix):]+"]")
		}
		nodes = nodes[n:]
	}
	return strings.Join(items, ",")
}
