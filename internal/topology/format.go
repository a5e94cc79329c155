package topology

import (
	"fmt"
	"slices"
	"strings"

	"github.com/golaunch/golaunch/internal/setting"
	"github.com/golaunch/golaunch/internal/words"
)

// Format writes a set of CPUs as the kernel does: "0-3,8".
func Format(cpus []int) string {
	var items []string
	for item := range words.Ranges(union(cpus)) {
		items = append(items, item)
	}
	return strings.Join(items, ",")
}

// union returns the members of sets in a new slice, ascending.
func union(sets ...[]int) []int {
	all := slices.Concat(sets...)
	slices.Sort(all)
	return slices.Compact(all)
}

// noun returns the word for a unit in a sentence.
func noun(unit string) string {
	switch unit {
	case hwthread:
		return "hardware thread"
	case numa:
		return "NUMA node"
	case l1cache, l2cache, l3cache:
		return "L" + unit[1:2] + " cache"
	case device:
		return "GPU"
	}
	return unit
}

// amount returns "1 core" or "2 cores".
func amount(n int, unit string) string {
	if n == 1 {
		return "1 " + noun(unit)
	}
	return fmt.Sprintf("%d %ss", n, noun(unit))
}

// String describes what the host offers a job.
func (h *Host) String() string {
	var counts []string
	for _, unit := range []string{socket, numa, core, hwthread} {
		counts = append(counts, amount(len(h.parts[unit]), unit))
	}
	return fmt.Sprintf("%s and %s (allowed CPUs: %s)", strings.Join(counts, ", "), amount(len(h.gpus), device), Format(h.cpus))
}

// refuse returns the error for a request that the host cannot meet.
func (h *Host) refuse(asked, advice string) error {
	return fmt.Errorf("cannot %s: the host has %v; %s", asked, h, advice)
}

// unbound names the setting that leaves ranks unbound, for advice.
func unbound() string { return setting.BindTo.With("none") }
