package scheduler

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/golaunch/golaunch/internal/hostlist"
)

const tasksVariable = "SLURM_TASKS_PER_NODE"

func nodeListVariable(getenv func(string) string) string {
	for _, variable := range []string{"SLURM_JOB_NODELIST", "SLURM_NODELIST"} {
		if getenv(variable) != "" {
			return variable
		}
	}
	return ""
}

// SlurmJob returns the id of the Slurm job that [Hosts] describes, if any.
func SlurmJob(getenv func(string) string) string {
	if nodeListVariable(getenv) == "" {
		return ""
	}
	return cmp.Or(getenv("SLURM_JOB_ID"), getenv("SLURM_JOBID"))
}

func slurmHosts(variable string, getenv func(string) string) ([]hostlist.Host, error) {
	list, tasks := getenv(variable), getenv(tasksVariable)
	names, err := hostlist.Expand(list)
	if err != nil {
		return nil, unreadable(variable, list, err)
	}
	slots := slices.Repeat([]int{1}, len(names))
	// Inside a step, as under "srun --pty bash", the tasks are those of the
	// step. If that has fewer nodes than the job, the job's CPUs are all we have.
	slotsVariable := tasksVariable
	if step := getenv("SLURM_STEP_NODELIST"); step != "" && step != list {
		slotsVariable = "SLURM_JOB_CPUS_PER_NODE"
		tasks = getenv(slotsVariable)
	}
	if tasks != "" {
		if slots, err = counts(tasks); err == nil && len(slots) != len(names) {
			err = fmt.Errorf("it describes %d nodes, but %s names %d", len(slots), variable, len(names))
		}
		if err != nil {
			return nil, unreadable(slotsVariable, tasks, err)
		}
	}
	return read(variable, list, func(l *hostlist.List, _ string) error {
		for i, name := range names {
			if err := l.Add(hostlist.Host{Name: name, Slots: slots[i]}); err != nil {
				return err
			}
		}
		return nil
	})
}

// counts reads "4(x2),1" as 4, 4, 1.
func counts(text string) ([]int, error) {
	var all []int
	for item := range strings.SplitSeq(text, ",") {
		count, times, repeated := strings.Cut(item, "(x")
		times, closed := strings.CutSuffix(times, ")")
		if !repeated {
			times = "1"
		}
		n, ok := number(count, hostlist.MaxSlots)
		nodes, fits := number(times, hostlist.MaxHosts-len(all))
		if !ok || !fits || repeated != closed {
			return nil, fmt.Errorf("%.40q is not a count such as 4 or 4(x2), or is too large", item)
		}
		all = append(all, slices.Repeat([]int{n}, nodes)...)
	}
	return all, nil
}

// SrunArgs returns the command line that runs script on one node of a job.
// It needs Slurm 20.11 or later.
func SrunArgs(job, node, script string) []string {
	return []string{
		"srun", "--jobid=" + job, "--nodelist=" + node, "--nodes=1", "--ntasks=1", "--job-name=golaunch",
		"--whole", "--cpu-bind=none", // the daemon shares the node out among its ranks
		"--overlap",    // or it would wait for the job's other steps, among them a shell's
		"--mpi=none",   // the daemon is the ranks' PMI server
		"--unbuffered", // or Slurm holds output back until a newline
		"--chdir=/",    // the daemon checks the working directory, and has better words
		"--export=ALL", "--quiet",
		"/bin/sh", "-c", script,
	}
}

// SrunEnv returns the part of env that srun should have.
//
// Srun takes dozens of options from variables that the job has set for its own
// tasks, and a daemon is none of those. So of Slurm's variables only the ones
// that lead to the controller stay. Srun also hands its environment to the
// daemon, which must not take this host's settings for its own.
func SrunEnv(env []string) []string {
	return slices.DeleteFunc(slices.Clone(env), func(pair string) bool {
		switch name, _, _ := strings.Cut(pair, "="); name {
		case "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTER_NAME", "SLURM_WORKING_CLUSTER", "SLURM_JWT", "SLURM_NETWORK":
			return false
		case "HOSTNAME", "DISPLAY", "XDG_RUNTIME_DIR", "CUDA_VISIBLE_DEVICES":
			return true
		}
		return slices.ContainsFunc([]string{"SLURM_", "SRUN_", "SSH_"}, func(p string) bool { return strings.HasPrefix(pair, p) })
	})
}
