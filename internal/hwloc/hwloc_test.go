package hwloc

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/fstest"

	"github.com/golaunch/golaunch/internal/topology/cpulist"
)

func TestPartsAreNumberedAsHwlocNumbersThem(t *testing.T) {
	// The kernel deals CPUs over two sockets in turn. Each has one L3 cache and
	// two NUMA nodes, and each of those has a core with two threads.
	root := fstest.MapFS{}
	put := func(name, text string) { root[name] = &fstest.MapFile{Data: []byte(text + "\n")} }
	for cpu := range 8 {
		core, socket := fmt.Sprintf("%d,%d", cpu%4, cpu%4+4), []string{"0,2,4,6", "1,3,5,7"}[cpu%2]
		put(fmt.Sprintf("sys/devices/system/node/node%d/cpulist", cpu%4), core)
		put(cpulist.Dir(cpu)+"topology/thread_siblings_list", core)
		put(cpulist.Dir(cpu)+"topology/core_siblings_list", socket)
		for i, cache := range [][3]string{{"1", "Data", core}, {"1", "Instruction", socket}, {"3", "Unified", socket}} {
			for k, name := range []string{"level", "type", "shared_cpu_list"} {
				put(fmt.Sprintf("%scache/index%d/%s", cpulist.Dir(cpu), i, name), cache[k])
			}
		}
	}
	got := ReadLayout(root, []int{0, 1, 2, 3, 4, 5, 6, 7}).Locate([][]int{{0, 4}, {1}, nil, {2}, {1, 2}})
	want := []Locality{
		{"0,4", "SK0:L30:L10:CR0:HT0-1:NM0", 0},
		{"1", "SK1:L31:L12:CR2:HT4:NM2", 0},
		{},
		{"2", "SK0:L30:L11:CR1:HT2:NM1", 1},
		{"1-2", "SK0-1:L30-1:L11-2:CR1-2:HT2,4:NM1-2", 2},
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestHostWithoutSysfsHasOneSocket(t *testing.T) {
	got := ReadLayout(fstest.MapFS{}, []int{2, 5}).Locate([][]int{{2}, {5}})
	if want := []Locality{{"2", "SK0:CR0:HT0:NM0", 0}, {"5", "SK0:CR1:HT1:NM0", 1}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestLibrarysOwnToolComesBeforeThatOnPath(t *testing.T) {
	dir := t.TempDir()
	own, other := dir+"/own/bin/lstopo", dir+"/other/lstopo-no-graphics"
	for _, path := range []string{own, other} {
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, nil, 0o755); err != nil {
			t.Fatal(err)
		}
	}
	for library, want := range map[string]Tool{
		dir + "/own/lib64/libhwloc.so.15.6.1":               {own, true},
		dir + "/own/lib/aarch64-linux-gnu/libhwloc.so.15.6": {own, true},
		dir + "/own/wheel.libs/libhwloc-0a1b2c3d.so.15":     {other, false},
		dir + "/bare/lib/libhwloc.so.15":                    {other, false},
		"":                                                  {other, false},
		dir + "/own/lib/libhwloc.so.5.7.5":                  {},
	} {
		if got, err := FindTool(library, dir+"/other"); got != want || (err != nil) != (want == Tool{}) {
			t.Errorf("for %q got %v and error %v, want %v", library, got, err, want)
		}
	}
}

func TestToolGetsNoneOfOneRanksOwnVariables(t *testing.T) {
	got, err := Environment(
		[]string{"A=job", "PATH=/job", "LD_PRELOAD=profiler.so"},
		[]string{"A=rank", "PATH=/rank", "CUDA_VISIBLE_DEVICES=1", "PMI_FD=3", "HWLOC_COMPONENTS=-x86"})
	slices.Sort(got)
	if want := []string{"A=job", "HWLOC_COMPONENTS=-x86", "PATH=/rank"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q and error %v, want %q", got, err, want)
	}
}
