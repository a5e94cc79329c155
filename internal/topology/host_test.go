package topology

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/golaunch/golaunch/internal/gpu"
	"github.com/golaunch/golaunch/internal/topology/cpulist"
)

const (
	cpuDir  = "sys/devices/system/cpu/"
	nodeDir = "sys/devices/system/node/"
)

// A shape is a kind of machine. Each count is per item of the one before.
type shape struct {
	sockets, nodes, cores, threads int

	interleaved bool // consecutive CPUs alternate between the sockets
	adjacent    bool // a core's threads have consecutive numbers
}

// twoSockets has cores 0,8 1,9 2,10 3,11 in one socket, and 4,12 to 7,15 in the other.
var twoSockets = shape{sockets: 2, nodes: 1, cores: 4, threads: 2}

func (s shape) positions() []position {
	var all []position
	perSocket := s.nodes * s.cores
	for c := range s.sockets * perSocket {
		n := c
		if s.interleaved {
			n = c%perSocket*s.sockets + c/perSocket
		}
		for thread := range s.threads {
			cpu := thread*s.sockets*perSocket + n
			if s.adjacent {
				cpu = n*s.threads + thread
			}
			all = append(all, position{socket: c / perSocket, numa: c / s.cores, core: c, cpu: cpu})
		}
	}
	return all
}

func text(s string) *fstest.MapFile { return &fstest.MapFile{Data: []byte(s + "\n")} }

func (s shape) sysfs() fstest.MapFS {
	all := s.positions()
	list := func(match func(position) bool) *fstest.MapFile {
		var cpus []int
		for _, p := range all {
			if match(p) {
				cpus = append(cpus, p.cpu)
			}
		}
		return text(Format(cpus))
	}
	root := fstest.MapFS{cpuDir + "online": list(func(position) bool { return true }), nodeDir + "possible": text("0-63")}
	for _, p := range all {
		dir := fmt.Sprintf("%scpu%d/topology/", cpuDir, p.cpu)
		root[dir+"physical_package_id"] = text(fmt.Sprint(p.socket))
		root[dir+"core_siblings_list"] = list(func(q position) bool { return q.socket == p.socket })
		root[dir+"thread_siblings_list"] = list(func(q position) bool { return q.core == p.core })
		root[fmt.Sprintf("%snode%d/cpulist", nodeDir, p.numa)] = list(func(q position) bool { return q.numa == p.numa })
	}
	return root
}

func cpus(t testing.TB, list string) []int {
	t.Helper()
	numbers, err := cpulist.Parse(list)
	if err != nil {
		t.Fatal(err)
	}
	return numbers
}

// read returns a host with a GPU near each list of CPUs, named a, b and so on.
func read(t testing.TB, root fstest.MapFS, allowed string, near ...string) *Host {
	t.Helper()
	var gpus []gpu.Device
	for i, list := range near {
		gpus = append(gpus, gpu.Device{ID: string(rune('a' + i)), CPUs: cpus(t, list)})
	}
	h, err := Read(root, cpus(t, allowed), gpus)
	if err != nil {
		t.Fatal(err)
	}
	return h
}

// change replaces the files whose names hold part, or removes them if file is nil.
func change(root fstest.MapFS, part string, file *fstest.MapFile) fstest.MapFS {
	for name := range root {
		if strings.Contains(name, part) {
			root[name] = file
			if file == nil {
				delete(root, name)
			}
		}
	}
	return root
}

func TestMachinesAreReadInLogicalOrder(t *testing.T) {
	small := shape{sockets: 2, nodes: 1, cores: 2, threads: 1}
	memoryOnly := small.sysfs()
	memoryOnly[nodeDir+"node10/cpulist"] = text("")
	backwards := small.sysfs()
	for cpu := range 4 {
		backwards[fmt.Sprint(cpuDir, "cpu", cpu, "/topology/physical_package_id")] = text(fmt.Sprint(1 - cpu/2))
	}
	backwards[nodeDir+"node0/cpulist"], backwards[nodeDir+"node1/cpulist"] = text("2-3"), text("0-1")
	alternating := shape{sockets: 1, nodes: 1, cores: 4, threads: 1}.sysfs()
	for cpu := range 4 {
		dir := fmt.Sprint(cpuDir, "cpu", cpu, "/cache/index0/")
		alternating[dir+"level"], alternating[dir+"type"] = text("3"), text("Unified")
		alternating[dir+"shared_cpu_list"] = text(fmt.Sprint(cpu%2, ",", cpu%2+2))
	}
	noIDs := func() fstest.MapFS { return change(small.sysfs(), "physical_package_id", text("-1")) }

	for _, tt := range []struct {
		name                  string
		root                  fstest.MapFS
		allowed               string
		sockets, nodes, cores string
	}{
		{"SMT", twoSockets.sysfs(), "0-15", "0-3,8-11 4-7,12-15", "0-3,8-11 4-7,12-15", "0,8 1,9 2,10 3,11 4,12 5,13 6,14 7,15"},
		{"adjacent threads", shape{1, 1, 2, 4, false, true}.sysfs(), "0-7", "0-7", "0-7", "0-3 4-7"},
		{"interleaved", shape{2, 1, 2, 2, true, false}.sysfs(), "0-7", "0,2,4,6 1,3,5,7", "0,2,4,6 1,3,5,7", "0,4 2,6 1,5 3,7"},
		{"two nodes a socket", shape{2, 2, 1, 1, false, false}.sysfs(), "0-3", "0-1 2-3", "0 1 2 3", "0 1 2 3"},
		{"ids that fall", backwards, "0-3", "0-1 2-3", "0-1 2-3", "0 1 2 3"},
		{"alternating caches", alternating, "0-3", "0-3", "0-3", "0 2 1 3"},
		{"interleaved, without the first CPU", shape{2, 1, 2, 1, true, false}.sysfs(), "1-3", "2 1,3", "2 1,3", "2 1 3"},
		{"partial cpuset", twoSockets.sysfs(), "3-4,10,12", "3,10 4,12", "3,10 4,12", "10 3 4,12"},
		{"cpuset in one socket", twoSockets.sysfs(), "6-7", "6-7", "6-7", "6 7"},
		{"node without CPUs", memoryOnly, "0-3", "0-1 2-3", "0-1 2-3", "0 1 2 3"},
		{"no NUMA", change(small.sysfs(), nodeDir, nil), "0-3", "0-1 2-3", "0-3", "0 1 2 3"},
		{"offline CPU", change(change(small.sysfs(), "online", text("0,2-3")), "cpu1/", nil), "0-63", "0 2-3", "0 2-3", "0 2 3"},
		{"package id -1", noIDs(), "0-3", "0-1 2-3", "0-1 2-3", "0 1 2 3"},
		{"no packages", change(noIDs(), "core_siblings", nil), "0-3", "0-3", "0-1 2-3", "0 1 2 3"},
		{"no sysfs", fstest.MapFS{}, "1,2000", "1,2000", "1,2000", "1 2000"},
	} {
		h := read(t, tt.root, tt.allowed)
		for unit, want := range map[string]string{socket: tt.sockets, numa: tt.nodes, core: tt.cores} {
			var got []string
			for _, part := range h.parts[unit] {
				got = append(got, Format(part))
			}
			if n, err := h.Count(unit); !slices.Equal(got, strings.Fields(want)) || n != len(got) || err != nil {
				t.Errorf("%s: %s is %q, counted as %d, %v; want %q", tt.name, unit, got, n, err, want)
			}
		}
	}
}

func wantError(t *testing.T, err error, facts ...string) {
	t.Helper()
	for _, fact := range facts {
		if err == nil || !strings.Contains(err.Error(), fact) {
			t.Errorf("error %q lacks %q", fmt.Sprint(err), fact)
		}
	}
}

func TestUnreadableMachineIsAnError(t *testing.T) {
	_, err := Read(change(twoSockets.sysfs(), "cpu1/topology/thread", text("what")), []int{0, 1}, nil)
	wantError(t, err, "/sys/devices/system/cpu/cpu1/topology/thread_siblings_list", `"what"`)
	_, err = Read(twoSockets.sysfs(), []int{99}, nil)
	wantError(t, err, "99", "online")
}

func TestCountOfNoneSaysWhatTheHostHas(t *testing.T) {
	_, err := read(t, twoSockets.sysfs(), "0-1,8").Count("gpu")
	wantError(t, err, "1 socket, 1 NUMA node, 2 cores, 3 hardware threads and 0 GPUs (allowed CPUs: 0-1,8)", "CUDA_VISIBLE_DEVICES")
}

func FuzzFormatInvertsParse(f *testing.F) {
	for _, seed := range []string{"", "0-3,8", "5,1,2\n", "1-", "65535"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, list string) {
		numbers, err := cpulist.Parse(list)
		if again := cpus(t, Format(numbers)); err == nil && !slices.Equal(again, numbers) {
			t.Errorf("%q is written as %q", list, Format(numbers))
		}
	})
}

func FuzzRead(f *testing.F) {
	f.Add("0-15", "0", "0,8", "0-3")
	f.Add("", "-1", "9", "x")
	f.Fuzz(func(t *testing.T, online, id, siblings, node string) {
		root := twoSockets.sysfs()
		root[cpuDir+"online"] = text(online)
		root[cpuDir+"cpu0/topology/physical_package_id"] = text(id)
		root[cpuDir+"cpu0/topology/thread_siblings_list"] = text(siblings)
		root[nodeDir+"node0/cpulist"] = text(node)
		h, err := Read(root, []int{0, 1, 4, 8}, nil)
		if err != nil {
			return
		}
		for unit, parts := range h.parts {
			if all := slices.Concat(parts...); len(all) != len(h.cpus) || !slices.Equal(union(all), union(h.cpus)) {
				t.Errorf("%s parts %v do not divide %v", unit, parts, h.cpus)
			}
		}
	})
}
