// Package topology decides which of a host's CPUs and GPUs each rank gets.
//
// [Read] describes the host as this process may use it: a CPU outside its
// affinity does not exist, and nor does a core, socket or NUMA node that is
// left with no CPU. [Host.Assign] then works in two steps, as Open MPI does.
// Mapping gives each rank a home, such as a socket. Binding chooses CPUs in or
// around that home. Neither touches the system; [Bind] does.
package topology

import (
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
	l1cache  = "l1cache"
	l2cache  = "l2cache"
	l3cache  = "l3cache"
	socket   = "socket"
	numa     = "numa"
	device   = "gpu"
)

// A Host is the part of a machine that a job may use.
//
// Its parts have logical numbers: from 0 and without gaps, socket by socket,
// whatever order the kernel numbers the CPUs in.
type Host struct {
	positions []position

	cpus  []int
	gpus  []gpu.Device
	parts map[string][][]int     // by unit and logical number, the CPUs of each part
	owner map[string]map[int]int // by unit and CPU, the logical number of its part
}

// A position says where a CPU is. It knows each part by its first CPU.
type position struct {
	socket, numa, core, cpu int
	caches                  [3]int // from level 1
}

// Read describes the machine whose sysfs is at sys in root, narrowed to the
// allowed CPUs. Sandboxes leave much of sysfs out, so where it is silent there
// is one socket and one NUMA node, each CPU is a core, and each core has its own
// L1 and L2 caches, and each socket an L3.
func Read(root fs.FS, allowed []int, gpus []gpu.Device) (*Host, error) {
	positions, err := readPositions(root, union(allowed))
	if err != nil {
		return nil, fmt.Errorf("cannot read the layout of the CPUs: %w", err)
	}
	if len(positions) == 0 {
		return nil, fmt.Errorf("none of the allowed CPUs (%s) is online", Format(allowed))
	}
	if err := readCaches(root, positions); err != nil {
		return nil, fmt.Errorf("cannot read the layout of the caches: %w", err)
	}
	sortPositions(positions)
	return newHost(positions, gpus), nil
}

// parts returns the first CPU of each part that holds p, as a rule from the outside in.
func (p position) parts() [7]int {
	cache := func(level int) int {
		if first := p.caches[level-1]; first >= 0 {
			return first
		}
		return p.core // a stand-in must not group cores
	}
	return [...]int{p.socket, p.numa, cache(3), cache(2), cache(1), p.core, p.cpu}
}

// sortPositions gives CPUs hwloc's order, which the peers' numbers follow: each part's
// together, and parts by their first CPU. A NUMA node may be larger or smaller than a cache.
func sortPositions(positions []position) {
	var levels, count []int
	for level := range len(position{}.parts()) {
		distinct := make(map[int]bool)
		for _, p := range positions {
			distinct[p.parts()[level]] = true
		}
		levels, count = append(levels, level), append(count, len(distinct))
	}
	slices.SortStableFunc(levels, func(a, b int) int { return count[a] - count[b] })
	slices.SortFunc(positions, func(a, b position) int {
		ofA, ofB := a.parts(), b.parts()
		for _, level := range levels {
			if ofA[level] != ofB[level] {
				return ofA[level] - ofB[level]
			}
		}
		return 0
	})
}

func newHost(positions []position, gpus []gpu.Device) *Host {
	h := &Host{positions: positions, gpus: gpus, parts: make(map[string][][]int), owner: make(map[string]map[int]int)}
	for _, p := range positions {
		h.cpus = append(h.cpus, p.cpu)
	}
	h.group(socket, positions, func(p position) int { return p.socket })
	h.group(numa, positions, func(p position) int { return p.numa })
	h.group(core, positions, func(p position) int { return p.core })
	h.group(hwthread, positions, func(p position) int { return p.cpu })
	for i, unit := range []string{l1cache, l2cache, l3cache} {
		h.group(unit, positions, func(p position) int { return p.caches[i] })
	}
	return h
}

// Within returns what is left of the host for a job that keeps to a list of
// cores, or of hardware threads, by their logical numbers. An empty list is all.
func (h *Host) Within(list string, threads bool) (*Host, error) {
	if list == "" {
		return h, nil
	}
	sets, err := h.listed(list, leafOf(threads))
	if err != nil {
		return nil, err
	}
	cpus := union(sets...)
	kept := slices.DeleteFunc(slices.Clone(h.positions), func(p position) bool {
		_, found := slices.BinarySearch(cpus, p.cpu)
		return !found
	})
	return newHost(kept, h.gpus), nil
}

func leafOf(threads bool) string {
	if threads {
		return hwthread
	}
	return core
}

// listed returns the CPUs of each part in a list of logical numbers, in its order.
func (h *Host) listed(list, unit string) ([][]int, error) {
	numbers, err := cpulist.ParseOrdered(list)
	if err != nil || numbers == nil {
		return nil, fmt.Errorf("cannot read the CPU list %.80q; write it as in 0-3,8", list)
	}
	sets := make([][]int, len(numbers))
	for i, n := range numbers {
		if last := len(h.parts[unit]) - 1; n > last {
			asked := fmt.Sprintf("keep to the CPU list %.80s, which names %s %d where the last is %d", list, noun(unit), n, last)
			return nil, h.refuse(asked, "the list counts from 0 within the allowed CPUs")
		}
		sets[i] = union(h.parts[unit][n])
	}
	return sets, nil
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
	sockets := make(map[int]int) // by id, the first CPU
	for _, cpu := range cpus {
		if online != nil && !slices.Contains(online, cpu) {
			continue
		}
		dir := cpulist.Dir(cpu) + "topology/"
		p := position{numa: nodes[cpu], cpu: cpu}
		// Not core_id, which repeats between the dies of one socket.
		p.core, err = readFirst(root, dir+"thread_siblings_list", cpu)
		if err != nil {
			return nil, err
		}
		// The id is -1 where the firmware does not say, as on some Arm and POWER machines.
		id, _ := fs.ReadFile(root, dir+"physical_package_id")
		n, err := strconv.Atoi(strings.TrimSpace(string(id)))
		if first, known := sockets[n]; err == nil && known {
			p.socket = first
		} else if err == nil && n >= 0 {
			p.socket, err = readFirst(root, dir+"core_siblings_list", cpu)
			sockets[n] = p.socket
		} else {
			p.socket, err = readFirst(root, dir+"core_siblings_list", 0)
		}
		if err != nil {
			return nil, err
		}
		positions = append(positions, p)
	}
	return positions, nil
}

// readCaches adds the caches to positions.
func readCaches(root fs.FS, positions []position) error {
	files := cpulist.CacheFiles(root, positions[0].cpu)
	for level := range len(position{}.caches) {
		first := make(map[int]int) // by CPU, the lowest that shares its cache
		for i := range positions {
			p := &positions[i]
			if _, known := first[p.cpu]; !known && files[level+1] != "" {
				sharers, err := readList(root, cpulist.Dir(p.cpu)+files[level+1])
				if err != nil {
					return err
				}
				for _, cpu := range sharers {
					first[cpu] = sharers[0]
				}
			}
			// What stands in for a cache is negative, so as not to be taken for one.
			if n, known := first[p.cpu]; known {
				p.caches[level] = n
			} else if level+1 == 3 {
				p.caches[level] = -1 - p.socket
			} else {
				p.caches[level] = -1 - p.core
			}
		}
	}
	return nil
}

// readNodes returns, by CPU, the first of its NUMA node.
func readNodes(root fs.FS) (map[int]int, error) {
	const dir = "sys/devices/system/node"
	entries, err := fs.ReadDir(root, dir)
	if err != nil && !absent(err) {
		return nil, err
	}
	nodes := make(map[int]int)
	for _, entry := range entries {
		if _, err := strconv.Atoi(strings.TrimPrefix(entry.Name(), "node")); err != nil {
			continue
		}
		cpus, err := readList(root, dir+"/"+entry.Name()+"/cpulist")
		if err != nil {
			return nil, err
		}
		for _, cpu := range cpus {
			nodes[cpu] = cpus[0]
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

// Count returns how many the host has of a unit, such as "core", "l3cache" or
// "gpu". To have none is an error.
func (h *Host) Count(unit string) (int, error) {
	switch {
	case unit == device && len(h.gpus) == 0:
		return 0, h.refuse("place ranks by GPU", findGPUs)
	case unit == device:
		return len(h.gpus), nil
	case h.parts[unit] == nil:
		return 0, fmt.Errorf("unknown unit %q; use hwthread, core, l1cache, l2cache, l3cache, socket, numa or gpu", unit)
	}
	return len(h.parts[unit]), nil
}

// Choose returns the unit that "auto" stands for on this host, and any other as it is.
func (h *Host) Choose(unit string) string {
	switch {
	case unit != "auto":
		return unit
	case len(h.gpus) > 0:
		return device
	}
	return "hwthread"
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
