package topology

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/golaunch/golaunch/internal/testenv"
)

// withCaches adds to a machine an instruction cache that all its CPUs share, and
// then a data cache at each level, for so many cores each.
func (s shape) withCaches(cores ...int) fstest.MapFS {
	root, all := s.sysfs(), s.positions()
	for _, p := range all {
		for i, n := range append([]int{len(all)}, cores...) {
			var sharers []int
			for _, q := range all {
				if q.core/n == p.core/n {
					sharers = append(sharers, q.cpu)
				}
			}
			dir := fmt.Sprintf("%scpu%d/cache/index%d/", cpuDir, p.cpu, i)
			root[dir+"level"], root[dir+"shared_cpu_list"] = text(fmt.Sprint(max(i, 1))), text(Format(sharers))
			root[dir+"type"] = text([]string{"Instruction", "Data", "Unified", "Unified"}[i])
		}
	}
	return root
}

// sixteenCores has two sockets, each with two L3 caches of two L2 caches of two cores.
func sixteenCores() fstest.MapFS {
	return shape{sockets: 2, nodes: 1, cores: 8, threads: 1}.withCaches(1, 2, 4)
}

func TestRanksAreMappedByAndBoundToCaches(t *testing.T) {
	checkBindings(t, read(t, sixteenCores(), "0-15"), []assignment{
		{Request{Unit: l3cache, BindTo: core}, "0 4 8 12 1"},
		{Request{Unit: l3cache, BindTo: core, Fill: true}, "0 1 4 8 12"},
		{Request{Unit: l3cache, PerUnit: 1, Width: 3}, "0-2 4-6 8-10"},
		{Request{Unit: socket, BindTo: l3cache}, "0-3 8-11 4-7"},
		{Request{Unit: l2cache, BindTo: l3cache}, "0-3 0-3 4-7"},
		{Request{BindTo: l2cache}, "0-1 2-3"},
		{Request{BindTo: l1cache}, "0 1"},
	})
	checkBindings(t, read(t, sixteenCores(), "3-5,12"), []assignment{{Request{BindTo: l3cache}, "3 4-5 12 4-5"}})
}

func TestSocketsAndCoresStandInForUnknownCaches(t *testing.T) {
	checkBindings(t, read(t, twoSockets.sysfs(), "0-7"), []assignment{
		{Request{BindTo: l3cache}, "0-3 4-7"},
		{Request{BindTo: l2cache}, "0 1"},
	})
	// Some processors have cores outside any L3.
	root := change(change(sixteenCores(), "cpu6/cache/index3", nil), "cpu7/cache/index3", nil)
	root = change(change(root, "cpu4/cache/index3/shared", text("4-5")), "cpu5/cache/index3/shared", text("4-5"))
	checkBindings(t, read(t, root, "0-7"), []assignment{{Request{BindTo: l3cache}, "0-3 4-5 6-7"}})
}

func TestCPUSetConfinesAllThatFollows(t *testing.T) {
	checkBindings(t, fourGPUs(t, "0-15"), []assignment{
		{Request{CPUSet: "1,4"}, "1,4,9,12 1,4,9,12 1,4,9,12"},
		{Request{CPUSet: "1", BindTo: "none"}, "1,9"},
		{Request{CPUSet: "1-2", ThreadSet: true}, "1,8"},
		{Request{CPUSet: "5,2-3", BindTo: core}, "2,10 3,11 5,13"},
		{Request{CPUSet: "5,2-3", Ordered: true}, "5,13 2,10 3,11"},
		{Request{CPUSet: "5,2", Ordered: true, ThreadSet: true, Overload: true}, "10 1 10"},
		{Request{CPUSet: "2-5", BindTo: socket}, "2-3,10-11 4-5,12-13"},
		{Request{CPUSet: "3-4", BindTo: device, Unit: device, Overload: true}, "3,11/a 3,11/b 4,12/c"},
		{Request{CPUSet: "1-2", BindTo: userList, UserCPUs: "9"}, "9 1-2,9-10"},
	})
	checkBindings(t, read(t, twoSockets.sysfs(), "5-7"), []assignment{{Request{CPUSet: "0,2"}, "5,7"}})
}

func TestHydrasListsHaveTheKernelsNumbers(t *testing.T) {
	checkBindings(t, read(t, twoSockets.sysfs(), "1-2,8-9"), []assignment{
		{Request{BindTo: userList, UserCPUs: "9+2,1-2,8x2"}, "2,9 1-2 8 8 -"},
		{Request{BindTo: roundRobin}, "1 2 8 9 1"},
	})
}

func TestImpossibleCountsAndListsAreRefused(t *testing.T) {
	h := read(t, sixteenCores(), "0-7")
	for facts, r := range map[string]Request{
		"CPU list 2,8|core 8 where the last is 7":      {CPUSet: "2,8"},
		"3 ranks to 1 core each|allowed CPUs: 1-2":     {CPUSet: "1-2", BindTo: core},
		"more than 2 ranks|core:overload-allowed":      {CPUSet: "1-2", Ordered: true},
		"CPU 8 of user:0,8|kernel's numbers":           {BindTo: userList, UserCPUs: "0,8"},
		"3 L3 caches, of 2":                            {BindTo: l3cache, BindCount: 3},
		"map by 9 cores, of 8":                         {Unit: core, MapCount: 9, BindTo: core},
		"3 ranks at 1 per L3 cache|at most 2":          {Unit: l3cache, PerUnit: 1},
		`PE=2 binds to cores|Job.BindTo = "l2cache"`:   {Width: 2, BindTo: l2cache},
		"5 cores each, within one L3 cache|lower PE=5": {Unit: l3cache, Width: 5},
	} {
		_, err := h.Assign(r, 3)
		wantError(t, err, strings.Split(facts, "|")...)
	}
}

func TestProgramsOfAJobKeepOffEachOthersCPUsAndGPUs(t *testing.T) {
	h := fourGPUs(t, "0-7")
	for _, programs := range [][]assignment{
		{{Request{BindTo: core}, "0"}, {Request{Width: 3}, "1-3 4-6"}, {Request{BindTo: hwthread}, "7"}},
		{{Request{BindTo: socket}, "0-3"}, {Request{BindTo: core}, "4 5 6 7 0"}},
		{{Request{}, "- -"}, {Request{BindTo: core}, "0"}},
		{{Request{Unit: socket, BindTo: socket}, "0-3"}, {Request{Unit: socket, BindTo: core}, "4"}},
		{{Request{Unit: socket, PerUnit: 1, BindTo: core}, "0"}, {Request{Unit: socket, PerUnit: 1, Width: 2}, "4-5"}},
		{{Request{Unit: socket, PerUnit: 1, BindTo: core, Group: 1}, "0 4"}, {Request{Unit: socket, PerUnit: 1, BindTo: core, Group: 2}, "1 5"}},
		{{Request{Unit: socket, GPUs: 1}, "-/a -/c"}, {Request{Unit: device, GPUs: 1, BindTo: device}, "0-3/b 4-7/d"}},
		{{Request{Unit: device, PerUnit: 1}, "-/a"}, {Request{Unit: device, PerUnit: 1, BindTo: core}, "0/b 4/c"}},
		{{Request{Unit: core, PerUnit: 1, BindTo: core, Group: 1}, "0 1"}, {Request{Unit: core, PerUnit: 1, BindTo: core, Group: 2}, "2 3 4"}},
		{{Request{Width: 4}, "0-3"}, {Request{Unit: socket, PerUnit: 2, Width: 2, Group: 2}, "4-5 6-7"}},
		{{Request{BindTo: socket}, "0-3"}, {Request{Unit: socket, PerUnit: 1, BindTo: core, Group: 2}, "0 4"}},
		{{Request{GPUs: 1}, "-/a"}, {Request{Unit: device, PerUnit: 2, GPUs: 1, Group: 2}, "-/b -/b -/c -/c -/d -/d -/a"}},
		{{Request{BindTo: userList, UserCPUs: "5,3"}, "5"}, {Request{Unit: core, BindTo: userList, UserCPUs: "5,3"}, "3"}},
	} {
		earlier := NewUsage()
		for i := range programs {
			programs[i].r.Earlier = earlier
		}
		checkBindings(t, h, programs)
	}
	for facts, r := range map[string]Request{"beside the ranks of earlier programs": {Width: 2}, "earlier programs have 3": {GPUs: 1},
		"at 1 per socket": {Unit: socket, PerUnit: 1, BindTo: core}} {
		r.Earlier = NewUsage()
		checkBindings(t, h, []assignment{{Request{Width: 2, GPUs: 1, Earlier: r.Earlier}, "0-1/a 2-3/b 4-5/c"}})
		_, err := h.Assign(r, 2)
		wantError(t, err, facts)
	}
}

// hydraBinds returns the CPUs that Hydra would give each of some ranks on a made-up machine.
func hydraBinds(t *testing.T, machine string, ranks int, flags ...string) []string {
	t.Helper()
	cmd := exec.Command(testenv.Program(t, "mpiexec.hydra"), slices.Concat(flags, []string{"-launcher", "fork", "-n", fmt.Sprint(ranks), "true"})...)
	cmd.Env = []string{"PATH=/usr/bin:/bin", "HYDRA_TOPO_DEBUG=1", "HWLOC_SYNTHETIC=" + machine}
	out, err := cmd.CombinedOutput()
	lines := regexp.MustCompile(`process (\d+) binding: ([01]+)`).FindAllStringSubmatch(string(out), -1)
	if err != nil || len(lines) != ranks {
		t.Fatalf("%v: %v\n%s", cmd, err, out)
	}
	bindings := make([]string, ranks)
	for _, line := range lines {
		var cpus []int
		for cpu, bit := range line[2] {
			if bit == '1' {
				cpus = append(cpus, cpu)
			}
		}
		rank, _ := strconv.Atoi(line[1])
		bindings[rank] = Format(cpus)
	}
	return bindings
}

func TestCountsBindAsUnderHydra(t *testing.T) {
	testenv.Long(t, "Hydra")
	const machine, ranks = "package:2 l3cache:2 l2cache:2 core:2 pu:2", 10
	h := read(t, shape{sockets: 2, nodes: 1, cores: 8, threads: 2, adjacent: true}.withCaches(1, 2, 4), "0-31")
	random := rand.New(rand.NewPCG(1, 2))
	units := []string{hwthread, core, l2cache, l3cache, socket}
	for range 30 {
		r := Request{BindTo: units[random.IntN(len(units))]}
		r.BindCount = 1 + random.IntN(min(5, len(h.parts[r.BindTo])))
		flags := []string{"-bind-to", fmt.Sprint(r.BindTo, ":", r.BindCount)}
		if random.IntN(3) > 0 {
			r.Unit, r.MapCount = units[random.IntN(len(units))], random.IntN(3)
			flags = append(flags, "-map-by", fmt.Sprint(r.Unit, ":", cmp.Or(r.MapCount, 1)))
		}
		checkBindings(t, h, []assignment{{r, strings.Join(hydraBinds(t, machine, ranks, flags...), " ")}})
	}
}
