package step

import (
	"encoding/json"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"

	"github.com/golaunch/golaunch/internal/proc"
	"github.com/golaunch/golaunch/internal/topology"
)

// An inheritance is what the daemon on the head's own node would have as the head's
// child. It keeps taskset, numactl, nice and ulimit in effect, which srun does not.
type inheritance struct {
	CPUs   []int
	Limits []string
	Thread threadSettings
}

// ownInheritance returns this process's, for [startWith]. What cannot be read is left out.
func (m *Manager) ownInheritance() []byte {
	in := inheritance{Thread: readThreadSettings()}
	in.Limits, _ = proc.Limits()
	if !m.config.Job.InStep { // or they may be one task's share
		in.CPUs, _ = topology.Allowed()
	}
	data, _ := json.Marshal(in) // numbers and strings
	return data
}

// startWith starts a keeper with an inheritance, if there is one, as far as the step allows.
func startWith(cmd *exec.Cmd, data []byte) error {
	if len(data) == 0 {
		return cmd.Start()
	}
	var in inheritance
	if err := json.Unmarshal(data, &in); err != nil {
		return err
	}
	cmd.Env = append(os.Environ(), proc.LimitsVar+"="+strings.Join(in.Limits, " "))
	started := make(chan error)
	go func() {
		runtime.LockOSThread() // for good, so that the changed thread ends with this goroutine
		cpus, _ := topology.Allowed()
		// This fails if the head runs on none of the step's CPUs, as it may under salloc.
		_ = topology.Bind(slices.DeleteFunc(cpus, func(cpu int) bool { return !slices.Contains(in.CPUs, cpu) }))
		in.Thread.apply()
		started <- cmd.Start()
	}()
	return <-started
}
