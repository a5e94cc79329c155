package topology

import (
	"encoding/json"
	"errors"
	"slices"

	"github.com/golaunch/golaunch/internal/gpu"
)

// This file has what a pool needs to share a host between jobs.

// Only returns the part of the host that has some CPUs and GPUs, as if they were
// all that is allowed. It reports whether any CPU is left.
func (h *Host) Only(cpu func(int) bool, device func(gpu.Device) bool) (*Host, bool) {
	positions := slices.DeleteFunc(slices.Clone(h.positions), func(p position) bool { return !cpu(p.cpu) })
	gpus := slices.DeleteFunc(slices.Clone(h.gpus), func(d gpu.Device) bool { return !device(d) })
	return newHost(positions, gpus), len(positions) > 0
}

type hostJSON struct {
	Positions [][7]int
	GPUs      []gpu.Device
}

// MarshalJSON describes the host to another process of the same build. That can
// assign its GPUs, but cannot mask them.
func (h *Host) MarshalJSON() ([]byte, error) {
	j := hostJSON{GPUs: h.gpus}
	for _, p := range h.positions {
		j.Positions = append(j.Positions, [...]int{p.socket, p.numa, p.core, p.cpu, p.caches[0], p.caches[1], p.caches[2]})
	}
	return json.Marshal(j)
}

// UnmarshalJSON reads what MarshalJSON has written.
func (h *Host) UnmarshalJSON(data []byte) error {
	var j hostJSON
	if err := json.Unmarshal(data, &j); err != nil {
		return err
	} else if len(j.Positions) == 0 {
		return errors.New("the host has no CPU")
	}
	var positions []position
	for _, p := range j.Positions {
		positions = append(positions, position{socket: p[0], numa: p[1], core: p[2], cpu: p[3], caches: [3]int(p[4:])})
	}
	*h = *newHost(positions, j.GPUs)
	return nil
}
