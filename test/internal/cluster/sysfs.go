//go:build linux

package cluster

import (
	"errors"
	"fmt"
	"math/big"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/golaunch/golaunch/internal/topology"
	"github.com/golaunch/golaunch/test/internal/tools"
)

// Card is the name of a made-up machine's network card.
const Card = "card0"

// A Machine is made-up hardware. Each count is within the one before: sockets,
// NUMA nodes, L3 caches, cores and hardware threads.
type Machine struct {
	Sockets, Nodes, Caches, Cores, Threads int

	// Second is the core that holds CPU 1, counted through the whole machine.
	// CPU 0 is in core 0. Ranks can only be bound to CPUs that really exist, so
	// this chooses what two ranks have in common.
	Second int
}

// Imitate covers the CPUs and NUMA nodes in h's sysfs with those of m, and adds a [Card].
func (h *Host) Imitate(m Machine) error {
	const system, interfaces = "/sys/devices/system", "/sys/class/net"
	const card = "pci0000:80/0000:80:00.0/net/" + Card
	links := map[string]string{interfaces + "/" + Card: "../../devices/system/" + card}
	real, err := os.ReadDir(h.Path(interfaces))
	if err != nil {
		return err
	}
	for _, entry := range real {
		name := interfaces + "/" + entry.Name()
		if entry.Type() == os.ModeSymlink {
			if links[name], err = os.Readlink(h.Path(name)); err != nil {
				return err
			}
		}
	}
	// The real PCI devices go, since they claim to be near CPUs of another machine.
	for _, dir := range []string{system, interfaces, "/sys/bus/pci/devices"} {
		if _, err := os.Stat(h.Path(dir)); err != nil {
			continue
		}
		if err := tools.Run(h.Command("mount", "-t", "tmpfs", "-o", "mode=755", "sysfs", dir)); err != nil {
			return err
		}
	}
	files := m.files()
	files[card+"/address"] = "02:00:00:00:00:01"
	for name, text := range files {
		path := h.Path(system + "/" + name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text+"\n"), 0o644)); err != nil {
			return err
		}
	}
	for name, target := range links {
		if err := os.Symlink(target, h.Path(name)); err != nil {
			return err
		}
	}
	return nil
}

// files returns what Linux would have in /sys/devices/system, by name.
func (m Machine) files() map[string]string {
	perNode := m.Caches * m.Cores
	perSocket := m.Nodes * perNode
	cores, nodes := m.Sockets*perSocket, m.Sockets*m.Nodes
	// around returns the CPUs of the part of so many cores that holds a core.
	around := func(core, size int) (cpus []int) {
		for c := core / size * size; c < (core/size+1)*size; c++ {
			first := c
			if second := max(m.Second, 1); c == second {
				first = 1
			} else if c == 1 {
				first = second
			}
			for thread := range m.Threads {
				cpus = append(cpus, first+thread*cores)
			}
		}
		return cpus
	}
	files := make(map[string]string)
	set := func(mask, list string, cpus []int) {
		files[mask], files[list] = cpuMask(cpus, cores*m.Threads), topology.Format(cpus)
	}
	number := func(name string, n int) { files[name] = strconv.Itoa(n) }

	for _, name := range []string{"online", "possible", "present"} {
		files["cpu/"+name] = topology.Format(around(0, cores))
	}
	for core := range cores {
		for _, cpu := range around(core, 1) {
			dir := fmt.Sprintf("cpu/cpu%d/", cpu)
			number(dir+"online", 1)
			number(dir+"topology/physical_package_id", core/perSocket)
			number(dir+"topology/core_id", core%perSocket)
			number(dir+"topology/die_id", 0)
			number(dir+"topology/cluster_id", core)
			for name, size := range map[string]int{
				"thread_siblings": 1, "core_cpus": 1, "cluster_cpus": 1,
				"core_siblings": perSocket, "package_cpus": perSocket, "die_cpus": perSocket,
			} {
				set(dir+"topology/"+name, dir+"topology/"+name+"_list", around(core, size))
			}
			for i, c := range []struct {
				kind              string
				level, kib, cores int
			}{{"Data", 1, 32, 1}, {"Instruction", 1, 32, 1}, {"Unified", 2, 1024, 1}, {"Unified", 3, 32768, m.Cores}} {
				dir := fmt.Sprintf("%scache/index%d/", dir, i)
				files[dir+"type"], files[dir+"size"] = c.kind, fmt.Sprint(c.kib, "K")
				number(dir+"id", core/c.cores)
				number(dir+"level", c.level)
				number(dir+"coherency_line_size", 64)
				number(dir+"physical_line_partition", 1)
				number(dir+"ways_of_associativity", 8)
				number(dir+"number_of_sets", 2*c.kib)
				set(dir+"shared_cpu_map", dir+"shared_cpu_list", around(core, c.cores))
			}
		}
	}
	for _, name := range []string{"online", "possible", "has_cpu", "has_memory"} {
		files["node/"+name] = fmt.Sprint("0-", nodes-1)
	}
	for node := range nodes {
		dir := fmt.Sprintf("node/node%d/", node)
		set(dir+"cpumap", dir+"cpulist", around(node*perNode, perNode))
		files[dir+"meminfo"] = fmt.Sprintf("Node %d MemTotal: 16777216 kB\nNode %[1]d MemFree: 8388608 kB", node)
		distances := slices.Repeat([]string{"32"}, nodes)
		copy(distances[node/m.Nodes*m.Nodes:], slices.Repeat([]string{"12"}, m.Nodes))
		distances[node] = "10"
		files[dir+"distance"] = strings.Join(distances, " ")
	}
	return files
}

// cpuMask writes cpus as the kernel of a machine with so many does: "00000000,00000003".
func cpuMask(cpus []int, all int) string {
	bits := new(big.Int)
	for _, cpu := range cpus {
		bits.SetBit(bits, cpu, 1)
	}
	var words []string
	for word := range slices.Chunk(bits.FillBytes(make([]byte, (all+31)/32*4)), 4) {
		words = append(words, fmt.Sprintf("%x", word))
	}
	return strings.Join(words, ",")
}
