//go:build linux

package test

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/golaunch/golaunch/internal/hwloc"
	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/test/internal/cluster"
	"github.com/golaunch/golaunch/test/internal/tools"
)

// imitation returns a new host with made-up hardware, in which CPUs 0 and 1 are real.
func imitation(t *testing.T, m cluster.Machine) *cluster.Host {
	t.Helper()
	if a, b := twoCPUs(t); a != 0 || b != 1 {
		testenv.Missing(t, "CPUs 0 and 1")
	}
	host := confinedHost(t, 0, 1)
	check(t, host.Imitate(m))
	return host
}

// sixteenCores has two of each part within the one before. CPU 1 is in the given core.
func sixteenCores(second int) cluster.Machine {
	return cluster.Machine{Sockets: 2, Nodes: 2, Caches: 2, Cores: 2, Threads: 1, Second: second}
}

// peerPrints returns the sorted lines of two ranks under the library's own launcher, on host.
func peerPrints(t *testing.T, lib library, host *cluster.Host, args ...string) []string {
	t.Helper()
	line := map[string][]string{
		openmpi4.name: {"/usr/bin/mpirun.openmpi", "--allow-run-as-root"},
		openmpi5.name: {tools.Conda("openmpi") + "/bin/mpirun", "--allow-run-as-root"},
		mpich5.name:   {tools.Conda("mpich") + "/bin/mpiexec"},
	}[lib.name]
	needFiles(t, line[0])
	limit := []string{"-i", "PATH=/usr/bin:/bin", "HOME=/tmp", "timeout", fmt.Sprint(patience.Seconds())}
	cmd := host.Command("env", slices.Concat(limit, line, []string{"-np", "2"}, args)...)
	var stdout, stderr transcript
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, &stderr)
	}
	return slices.Sorted(slices.Values(stdout.lines()))
}

func TestSplitsBySocketNUMANodeAndCacheEqualMpiruns(t *testing.T) {
	each(t, []library{openmpi4, openmpi5}, func(t *testing.T, lib library) {
		for _, c := range []struct {
			apart  string // the largest part that the two ranks do not share
			second int
			want   string
		}{
			{"core", 1, "socket 2, NUMA node 2, L3 2, core 1"},
			{"l3cache", 2, "socket 2, NUMA node 2, L3 1, core 1"},
			{"numa", 4, "socket 2, NUMA node 1, L3 1, core 1"},
			{"socket", 8, "socket 1, NUMA node 1, L3 1, core 1"},
		} {
			t.Run(c.apart, func(t *testing.T) {
				host, program := imitation(t, sixteenCores(c.second)), lib.program(t, "locality")
				want := []string{"rank 0: " + c.want, "rank 1: " + c.want}
				golaunch(t, "-H", host.Name+":2", "--bind-to", "core", program).succeeds().prints(want...)
				if got := peerPrints(t, lib, host, "--map-by", c.apart, "--bind-to", "core", program); !slices.Equal(got, want) {
					t.Errorf("under mpirun the ranks print %q, want %q", got, want)
				}
			})
		}
	})
}

func TestSpawnedRankKnowsWhatItSharesWithItsParent(t *testing.T) {
	each(t, []library{openmpi4, openmpi5}, func(t *testing.T, lib library) {
		const want = "socket 2, NUMA node 2, L3 1, core 1"
		golaunch(t, "-np", "1", "-H", imitation(t, sixteenCores(2)).Name+":2", "--bind-to", "core", lib.program(t, "locality"), "spawn").
			exits(0).prints("rank 0: "+want, "rank 1: "+want)
	})
}

func TestOpenMPI4OnOFIPrintsNoWarning(t *testing.T) {
	each(t, []library{openmpi4}, func(t *testing.T, lib library) {
		needHosts(t)
		for _, unit := range []string{"hwthread:overload-allowed", "none"} {
			golaunch(t, "-H", "node1:2", "--bind-to", unit, lib.program(t, "allreduce")).
				setenv("OMPI_MCA_pml=cm", "OMPI_MCA_mtl=ofi", "OMPI_MCA_mtl_ofi_provider_include=tcp;ofi_rxm").
				succeeds().prints(sums(2)...)
		}
	})
}

func TestRanksOpenNoMoreOfSysfsThanUnderTheirOwnLauncher(t *testing.T) {
	each(t, oneOfEachFamily, func(t *testing.T, lib library) {
		testenv.Program(t, "strace")
		host := imitation(t, cluster.Machine{Sockets: 2, Nodes: 4, Caches: 2, Cores: 8, Threads: 2})
		most := func(run func(command []string)) int {
			dir, err := os.MkdirTemp(sharedDir, "traces")
			check(t, err)
			check(t, os.Chmod(dir, 0o777))
			run(tools.Traced(dir, lib.program(t, "allreduce")))
			counts, err := tools.SysfsOpens(dir)
			if check(t, err); len(counts) != 2 {
				t.Fatalf("got %d traces, want 2", len(counts))
			}
			return slices.Max(counts)
		}
		under := func(variables ...string) func([]string) {
			return func(command []string) {
				golaunch(t, with("-H "+host.Name+":2", command)...).setenv(variables...).exits(0).prints(sums(2)...)
			}
		}
		ours, alone := most(under()), most(under("HWLOC_FSROOT=/"))
		theirs := most(func(command []string) { peerPrints(t, lib, host, with("--bind-to none", command)...) })
		if ours > theirs+theirs/10 || alone < ours+1000 {
			t.Errorf("a rank opens %d files, %d under its own launcher, and %d if it discovers the topology itself", ours, theirs, alone)
		}
	})
}

// showTopology is a rank that asks for the topology as MPICH does, and counts its
// hardware threads and made-up network cards.
const showTopology = `
	echo "cmd=get kvsname=x key=PMI_hwloc_xmlfile" >&$PMI_FD
	read -r reply <&$PMI_FD
	case $reply in
	*rc=0*) echo $(grep -c 'type="PU"' "${reply#*value=}") threads, $(grep -c 'name="` + cluster.Card + `"' "${reply#*value=}") card ;;
	*) echo none ;;
	esac`

func TestOnlyProgramsThatAskForTheTopologyGetItEarly(t *testing.T) {
	each(t, libraries, func(t *testing.T, lib library) {
		run := func(env []string, args ...string) (string, error) {
			cmd := exec.Command(args[0], args[1:]...)
			cmd.Env = env
			out, err := cmd.Output()
			return string(out), err
		}
		program := hwloc.ReadProgram(lib.program(t, "allreduce"))
		library, asks := program.WillAsk(run, []string{})
		if want := lib != mpich4 && lib != intel; asks != want {
			t.Errorf("got %v, want %v", asks, want)
		}
		if late, want := program.AsksLate(), !strings.Contains(strings.ToLower(t.Name()), "open"); late != want {
			t.Errorf("asks late: got %v, want %v", late, want)
		}
		if tool, err := hwloc.FindTool(library, ""); asks && !tool.Own {
			t.Errorf("found no tool for %q: %v", library, err)
		}
		for _, other := range []string{"/bin/sh", "testdata/allreduce.c"} {
			forbidden := func([]string, ...string) (string, error) {
				t.Errorf("a process was started for %s", other)
				return "", nil
			}
			hwloc.ReadProgram(other).WillAsk(forbidden, nil)
			hwloc.ReadProgram(other).IsOpenMPI(forbidden, nil)
		}
	})
}

func TestMPICHIsToldWhichKindsOfMemoryWereAskedFor(t *testing.T) {
	t.Parallel()
	ask := script(`echo "cmd=get kvsname=x key=PMI_mpi_memory_alloc_kinds" >&$PMI_FD; head -n 1 <&$PMI_FD`)
	golaunch(t, with("-np 1", ask)...).succeeds().prints("cmd=get_result rc=-1 msg=key_not_found")
	golaunch(t, with("-np 1 --mca mpi_memory_alloc_kinds system,mpi", ask)...).succeeds().prints("cmd=get_result rc=0 value=system,mpi")
}

func TestTopologyIsDiscoveredOnceAndOnlyIfAsked(t *testing.T) {
	t.Parallel()
	real, host := testenv.Program(t, "lstopo-no-graphics"), imitation(t, sixteenCores(1))
	withTool := func(tool, rank string) *job {
		j := golaunch(t, with("-v -H "+host.Name+":3", script(rank))...)
		j.write("lstopo-no-graphics", "#!/bin/sh\necho >>"+j.path("calls")+"\n"+tool+"\n").setenv("PATH=" + j.Dir + ":/usr/bin:/bin")
		check(t, os.Chmod(j.path("lstopo-no-graphics"), 0o755))
		return j
	}
	good := "exec " + real + ` "$@"`

	j := withTool(good, showTopology).exits(0).prints(slices.Repeat([]string{"16 threads, 1 card"}, 3)...)
	if calls, _ := os.ReadFile(j.path("calls")); len(calls) != 1 {
		j.fatalf("lstopo ran %d times, want once", len(calls))
	}
	if j := withTool(good, "true").exits(0); j.has("calls") {
		j.fatalf("lstopo ran, though no rank asked")
	}

	for why, j := range map[string]*job{
		"does not find the network card " + cluster.Card: withTool(good+" --no-io", showTopology),
		"is not of hwloc 2":   withTool(good+" --export-xml-flags 1", showTopology),
		"out of order":        withTool("echo out of order", showTopology),
		"no topology came":    withTool(forever, showTopology),
		"HWLOC_XMLFILE tells": withTool(good, showTopology).setenv("HWLOC_XMLFILE=/dev/null"),
	} {
		j.exits(0).prints("none", "none", "none").warns("ranks discover the host's topology themselves", why)
		if n := strings.Count(j.stderr.String(), why); n != 1 {
			j.fatalf("the reason came %d times, want once", n)
		}
	}

	j = withTool(good, "exec "+testenv.Program(t, "unshare")+` --user --map-current-user --mount sh -c "$0"`)
	j.Args = append(j.Args, showTopology)
	j.exits(0).prints("none", "none", "none").warns("ranks discover the host's topology themselves", "container")

	// Waiting for a job checks that none of its processes is left.
	j = withTool("exec sleep 600", `[ $PMI_RANK != 0 ] || { until [ -e calls ]; do sleep 0.05; done; exit 3; };`+showTopology)
	j.exits(3)
}
