package scheduler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os/exec"
	"strings"
	"time"

	"github.com/golaunch/golaunch/internal/hostlist"
	"github.com/golaunch/golaunch/internal/tail"
)

// This file asks Slurm's controller what a job's variables do not tell.

func (j *SlurmJob) scontrol(ctx context.Context, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "scontrol", args...)
	cmd.Env, cmd.WaitDelay = j.Env, time.Second
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		said := strings.Join(tail.Lines(tail.Clean(string(exit.Stderr)), 2), " ")
		return "", fmt.Errorf("%w (%.300s)", cmp.Or(ctx.Err(), err), said)
	}
	return string(out), err
}

// PortRange returns the ports on which srun listens, and so those that a site's
// firewall lets nodes reach. They are zero if any port will do.
func (j *SlurmJob) PortRange(ctx context.Context) (first, last int, err error) {
	config, err := j.scontrol(ctx, "show", "config")
	first, last = parsePortRange(config)
	return first, last, err
}

func parsePortRange(config string) (first, last int) {
	for line := range strings.Lines(config) {
		n, _ := fmt.Sscanf(line, "SrunPortRange = %d-%d", &first, &last)
		if n == 2 && 0 < first && first <= last && last <= math.MaxUint16 {
			return first, last
		}
	}
	return 0, 0
}

// CurrentNodes returns the nodes that the job has now. Its variables still name
// those that it has lost.
func (j *SlurmJob) CurrentNodes(ctx context.Context) (map[string]bool, error) {
	details, err := j.scontrol(ctx, "--details", "show", "job", j.ID)
	if err != nil {
		return nil, err
	}
	current := make(map[string]bool)
	return current, eachNodeSet(j.ID, details, func(nodes []string, _ string) {
		for _, node := range nodes {
			current[node] = true
		}
	})
}

// IsPaused reports whether the controller says that it has suspended or stopped the job.
func (j *SlurmJob) IsPaused(ctx context.Context) bool {
	details, _ := j.scontrol(ctx, "--oneliner", "show", "job", j.ID)
	for line := range strings.Lines(details) { // an array has one for each task
		if strings.HasPrefix(line, "JobId="+j.ID+" ") {
			return strings.Contains(line, " JobState=SUSPENDED ") || strings.Contains(line, " JobState=STOPPED ")
		}
	}
	return false
}

// gpusByNode asks the controller, once if it answers.
func (j *SlurmJob) gpusByNode(ctx context.Context) (map[string]int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.gpus != nil {
		return j.gpus, nil
	}
	details, err := j.scontrol(ctx, "--details", "show", "job", j.ID)
	if err == nil {
		j.gpus, err = parseGPUs(j.ID, details)
	}
	return j.gpus, err
}

func parseGPUs(id, details string) (map[string]int, error) {
	gpus, found := make(map[string]int), false
	err := eachNodeSet(id, details, func(nodes []string, rest string) {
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
	})
	if err != nil {
		return nil, err
	} else if !found {
		return nil, errors.New("it lists none in a form that golaunch knows; ask for them with --gpus-per-node")
	}
	return gpus, nil
}

// eachNodeSet calls f for those lines of a job's details that look like
//
//	Nodes=g[1-2] CPU_IDs=0-7 Mem=0 GRES=gpu:a100:2(IDX:0,3),nic:1(IDX:0)
//
// The last task of an array has the array's id, for which scontrol prints the
// other tasks too.
func eachNodeSet(id, details string, f func(nodes []string, rest string)) error {
	ours := false
	for line := range strings.Lines(details) {
		word, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
		if strings.HasPrefix(line, "JobId=") {
			ours = word == "JobId="+id
		}
		if list, ok := strings.CutPrefix(word, "Nodes="); ok && ours {
			nodes, err := hostlist.Expand(list)
			if err != nil {
				return fmt.Errorf("its node list %.80q: %w", list, err)
			}
			f(nodes, rest)
		}
	}
	return nil
}
