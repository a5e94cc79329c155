// Package topology decides which of a host's CPUs and GPUs each rank gets.
//
// [Read] describes the host as this process may use it: a CPU outside its
// affinity does not exist, and nor does a core, socket or NUMA node that is
// left with no CPU. [Host.Assign] then works in two steps, as Open MPI does.
// Mapping gives each rank a home, such as a socket. Binding chooses CPUs in or
// around that home. Neither touches the system; [Bind] does.
package topology

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/golaunch/golaunch/internal/gpu"
	"github.com/golaunch/golaunch/internal/topology/cpulist"
)

// The units that ranks are mapped by and bound to.
const (
	hwthread = "hwthread"
	core     = "core"
	socket   = "socket"
	numa     = "numa"
	device   = "gpu"
)

// A Host is the part of a machine that a job may use.
//
// Its parts have logical numbers: from 0 and without gaps, socket by socket,
// whatever order the kernel numbers the CPUs in.
type Host struct {
	cpus  []int
	gpus  []gpu.Device
	parts map[string][][]int     // by unit and logical number, the CPUs of each part
	owner map[string]map[int]int // by unit and CPU, the logical number of its part
}

// A position says where a CPU is. Its numbers only group and order CPUs.
type position struct{ socket, numa, core, cpu int }

// Read describes the machine whose sysfs is at sys in root, narrowed to the
// allowed CPUs. Sandboxes leave much of sysfs out, so where it is silent there
// is one socket and one NUMA node, and each CPU is a core.
func Read(root fs.FS, allowed []int, gpus []gpu.Device) (*Host, error) {
	positions, err := readPositions(root, union(allowed))
	if err != nil {
		return nil, fmt.Errorf("cannot read the layout of the CPUs: %w", err)
	}
	if len(positions) == 0 {
		return nil, fmt.Errorf("none of the allowed CPUs (%s) is online", Format(allowed))
	}
	slices.SortFunc(positions, func(a, b position) int {
		return cmp.Or(a.socket-b.socket, a.numa-b.numa, a.core-b.core, a.cpu-b.cpu)
	})

	h := &Host{gpus: gpus, parts: make(map[string][][]int), owner: make(map[string]map[int]int)}
	for _, p := range positions {
		h.cpus = append(h.cpus, p.cpu)
	}
	h.group(socket, positions, func(p position) int { return p.socket })
	h.group(numa, positions, func(p position) int { return p.numa })
	h.group(core, positions, func(p position) int { return p.core })
	h.group(hwthread, positions, func(p position) int { return p.cpu })
	return h, nil
}

// group makes a part of the CPUs that share each key.
func (h *Host) group(unit string, positions []position, key func(position) int) {
	var parts [][]int
	owner, numbers := make(map[int]int), make(map[int]int)
	for _, p := range positions {
		n, seen := numbers[key(p)]
		if !seen {
			n, parts = len(parts), append(parts, nil)
			numbers[key(p)] = n
		}
		parts[n], owner[p.cpu] = append(parts[n], p.cpu), n
	}
	h.parts[unit], h.owner[unit] = parts, owner
}

func readPositions(root fs.FS, cpus []int) ([]position, error) {
	online, err := readList(root, "sys/devices/system/cpu/online")
	if err != nil {
		return nil, err
	}
	nodes, err := readNodes(root)
	if err != nil {
		return nil, err
	}
	var positions []position
	for _, cpu := range cpus {
		if online != nil && !slices.Contains(online, cpu) {
			continue
		}
		dir := fmt.Sprintf("sys/devices/system/cpu/cpu%d/topology/", cpu)
		p := position{numa: nodes[cpu], cpu: cpu}
		// Not core_id, which repeats between the dies of one socket.
		p.core, err = readFirst(root, dir+"thread_siblings_list", cpu)
		if err != nil {
			return nil, err
		}
		// The id is -1 where the firmware does not say, as on some Arm and POWER machines.
		id, _ := fs.ReadFile(root, dir+"physical_package_id")
		p.socket, err = strconv.Atoi(strings.TrimSpace(string(id)))
		if err != nil || p.socket < 0 {
			p.socket, err = readFirst(root, dir+"core_siblings_list", 0)
			if err != nil {
				return nil, err
			}
		}
		positions = append(positions, p)
	}
	return positions, nil
}

// readNodes returns the NUMA node of each CPU.
func readNodes(root fs.FS) (map[int]int, error) {
	const dir = "sys/devices/system/node"
	entries, err := fs.ReadDir(root, dir)
	if err != nil && !absent(err) {
		return nil, err
	}
	nodes := make(map[int]int)
	for _, entry := range entries {
		node, err := strconv.Atoi(strings.TrimPrefix(entry.Name(), "node"))
		if err != nil {
			continue
		}
		cpus, err := readList(root, dir+"/"+entry.Name()+"/cpulist")
		if err != nil {
			return nil, err
		}
		for _, cpu := range cpus {
			nodes[cpu] = node
		}
	}
	return nodes, nil
}

// readFirst returns the lowest CPU in a file, or fallback if there is none.
func readFirst(root fs.FS, name string, fallback int) (int, error) {
	cpus, err := readList(root, name)
	if len(cpus) == 0 {
		return fallback, err
	}
	return cpus[0], nil
}

// readList returns the CPUs in a file, or nil if it is absent.
func readList(root fs.FS, name string) ([]int, error) {
	cpus, err := cpulist.ReadFile(root, name)
	if absent(err) {
		return nil, nil
	}
	return cpus, err
}

func absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission)
}

// Count returns how many the host has of a unit: "hwthread", "core", "socket",
// "numa" or "gpu". To have none is an error.
func (h *Host) Count(unit string) (int, error) {
	switch {
	case unit == device && len(h.gpus) == 0:
		return 0, h.refuse("place ranks by GPU", findGPUs)
	case unit == device:
		return len(h.gpus), nil
	case h.parts[unit] == nil:
		return 0, fmt.Errorf("unknown unit %q; use hwthread, core, socket, numa or gpu", unit)
	}
	return len(h.parts[unit]), nil
}

const findGPUs = "check nvidia-smi and CUDA_VISIBLE_DEVICES there, or leave the host out"

// touching returns the logical numbers of the parts that hold any of cpus.
func (h *Host) touching(unit string, cpus []int) []int {
	var numbers []int
	for _, cpu := range cpus {
		if n, ok := h.owner[unit][cpu]; ok {
			numbers = append(numbers, n)
		}
	}
	return union(numbers)
}

// cpusOf returns the CPUs of the parts with the given logical numbers.
func (h *Host) cpusOf(unit string, numbers []int) []int {
	var cpus []int
	for _, n := range numbers {
		cpus = append(cpus, h.parts[unit][n]...)
	}
	return union(cpus)
}
