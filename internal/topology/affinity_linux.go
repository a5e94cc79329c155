package topology

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/topology/cpulist"
)

// Allowed returns the CPUs that the calling thread may run on, ascending.
func Allowed() ([]int, error) {
	// The kernel refuses a mask that is smaller than its own, and does not say
	// how large that is.
	for size := 1024; ; size *= 2 {
		set := unix.NewCPUSet(size)
		err := unix.SchedGetaffinityDynamic(0, set)
		if errors.Is(err, unix.EINVAL) && size < cpulist.Limit {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("cannot read the allowed CPUs: %w", err)
		}
		var cpus []int
		for cpu := range size {
			if set.IsSet(cpu) {
				cpus = append(cpus, cpu)
			}
		}
		return cpus, nil
	}
}

// Bind confines the calling thread to cpus, and so any process that the thread
// then starts. The caller must be locked to its thread.
func Bind(cpus []int) error {
	if len(cpus) == 0 || slices.Min(cpus) < 0 || slices.Max(cpus) >= cpulist.Limit {
		return fmt.Errorf("cannot bind to CPUs %v: %w", cpus, unix.EINVAL)
	}
	set := unix.NewCPUSet(slices.Max(cpus) + 1)
	for _, cpu := range cpus {
		set.Set(cpu)
	}
	if err := unix.SchedSetaffinityDynamic(0, set); err != nil {
		return fmt.Errorf("cannot bind to CPUs %s: %w", Format(cpus), err)
	}
	return nil
}
