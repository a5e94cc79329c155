package hwloc

import (
	"cmp"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/golaunch/golaunch/internal/topology/cpulist"
	"github.com/golaunch/golaunch/internal/words"
)

// levels names the kinds of parts, in the order of a locality string: socket,
// three caches, core, hardware thread and NUMA node.
var levels = [...]string{"SK", "L3", "L2", "L1", "CR", "HT", "NM"}

const (
	socket = iota
	cache3
	cache2
	cache1
	core
	thread
	numa
)

// A Layout says which parts of a host each CPU is in, by hwloc's logical numbers.
type Layout struct {
	numbers [len(levels)]map[int]int // by level and CPU
}

// A Locality says where a rank is bound. It is zero for one that is not.
type Locality struct {
	CPUs       string // the kernel's numbers, as in "0-1"
	Parts      string // all that hold any of those, as in "SK0:L30:L20-1:L10-1:CR0-1:HT0-1:NM0"
	SocketRank int    // how many earlier ranks are on its first socket
}

// ReadLayout describes the given CPUs, ascending, of the machine whose sysfs is at
// sys in root. Where sysfs is silent there is one socket and one NUMA node, each
// CPU is a core, and there are no caches.
func ReadLayout(root fs.FS, cpus []int) *Layout {
	var parts [len(levels)]map[int][]int // by level and CPU, the CPUs of its part
	for level := range parts {
		parts[level] = make(map[int][]int)
	}
	add := func(level int, part []int) {
		for _, cpu := range part {
			parts[level][cpu] = part
		}
	}
	add(numa, cpus)
	nodes, _ := fs.Glob(root, "sys/devices/system/node/node[0-9]*") // the pattern is valid
	for _, node := range nodes {
		part, _ := cpulist.ReadFile(root, node+"/cpulist")
		add(numa, part)
	}
	files := partFiles(root, cpus[0])
	for _, cpu := range cpus {
		for level, file := range files {
			if parts[level][cpu] == nil {
				part, _ := cpulist.ReadFile(root, cpulist.Dir(cpu)+file)
				add(level, part)
			}
		}
		if parts[socket][cpu] == nil {
			parts[socket][cpu] = cpus
		}
		if parts[core][cpu] == nil {
			add(core, []int{cpu})
		}
		add(thread, []int{cpu})
	}
	return number(parts, cpus)
}

// partFiles returns, by level, the file in a CPU's folder that lists the CPUs of its part.
func partFiles(root fs.FS, cpu int) map[int]string {
	files := map[int]string{socket: "topology/core_siblings_list", core: "topology/thread_siblings_list"}
	for depth, file := range cpulist.CacheFiles(root, cpu) {
		if level := slices.Index(levels[:], fmt.Sprint("L", depth)); level >= 0 {
			files[level] = file
		}
	}
	return files
}

// number numbers the parts as hwloc does. It nests them by size, since a NUMA node
// may be larger or smaller than a cache, and orders siblings by their first CPU.
func number(parts [len(levels)]map[int][]int, cpus []int) *Layout {
	paths := make(map[int][]int) // by CPU, the first CPU of each of its parts, from the outside in
	for _, cpu := range cpus {
		var around [][]int
		for _, byCPU := range parts {
			if part := byCPU[cpu]; part != nil {
				around = append(around, part)
			}
		}
		slices.SortFunc(around, func(a, b []int) int { return cmp.Compare(len(b), len(a)) })
		for _, part := range around {
			paths[cpu] = append(paths[cpu], part[0])
		}
	}
	ordered := slices.SortedFunc(slices.Values(cpus), func(a, b int) int { return slices.Compare(paths[a], paths[b]) })

	l := new(Layout)
	for level, byCPU := range parts {
		l.numbers[level] = make(map[int]int)
		byFirst := make(map[int]int)
		for _, cpu := range ordered {
			if part := byCPU[cpu]; part != nil {
				if _, ok := byFirst[part[0]]; !ok {
					byFirst[part[0]] = len(byFirst)
				}
				l.numbers[level][cpu] = byFirst[part[0]]
			}
		}
	}
	return l
}

// Locate returns the localities of a job's ranks, given each one's CPUs in
// ascending order, or nil if it is not bound.
func (l *Layout) Locate(bindings [][]int) []Locality {
	located := make([]Locality, len(bindings))
	onSocket := make(map[int]int)
	for i, cpus := range bindings {
		sockets := l.touching(socket, cpus)
		if len(sockets) == 0 {
			continue
		}
		var parts []string
		for level, name := range levels {
			if numbers := l.touching(level, cpus); len(numbers) > 0 {
				parts = append(parts, name+list(numbers))
			}
		}
		located[i] = Locality{CPUs: list(cpus), Parts: strings.Join(parts, ":"), SocketRank: onSocket[sockets[0]]}
		onSocket[sockets[0]]++
	}
	return located
}

// touching returns the numbers of the parts that hold any of cpus, ascending.
func (l *Layout) touching(level int, cpus []int) (numbers []int) {
	for _, cpu := range cpus {
		if n, ok := l.numbers[level][cpu]; ok {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return slices.Compact(numbers)
}

func list(ascending []int) string {
	var items []string
	for item := range words.Ranges(ascending) {
		items = append(items, item)
	}
	return strings.Join(items, ",")
}
