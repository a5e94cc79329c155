package scheduler

import (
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
		slots, err = counts(tasks)
		if err == nil && len(slots) != len(names) {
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
