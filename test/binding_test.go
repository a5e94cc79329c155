//go:build linux

package test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/internal/topology"
	"github.com/golaunch/golaunch/test/internal/cluster"
	"github.com/golaunch/golaunch/test/internal/tools"
)

// The ranks of these tests print their number, and then their CPUs or GPUs.
const (
	showCPUs = `echo $GOLAUNCH_RANK $(sed -n 's/^Cpus_allowed_list://p' /proc/self/status)`
	showGPUs = `echo $GOLAUNCH_RANK ${CUDA_VISIBLE_DEVICES-all}`
)

// twoCPUs returns the suite's first two CPUs, which are usually 0 and 1.
func twoCPUs(t *testing.T) (a, b int) {
	t.Helper()
	cpus, err := topology.Allowed()
	check(t, err)
	if len(cpus) < 2 {
		testenv.Missing(t, "a second CPU")
	}
	return cpus[0], cpus[1]
}

// confinedHost returns a new host whose logins may use only the given CPUs.
func confinedHost(t *testing.T, cpus ...int) *cluster.Host {
	t.Helper()
	host := newHost(t)
	set := unix.NewCPUSet(cpus[len(cpus)-1] + 1)
	for _, cpu := range cpus {
		set.Set(cpu)
	}
	for _, p := range host.Processes() {
		if err := unix.SchedSetaffinityDynamic(int(p), set); !errors.Is(err, unix.ESRCH) {
			check(t, err)
		}
	}
	return host
}

// confine lets the head use only the given CPUs.
func (j *job) confine(cpus ...int) *job {
	j.t.Helper()
	return j.within(fmt.Sprintf(`exec %s -c %s "$@"`, testenv.Program(j.t, "taskset"), topology.Format(cpus)))
}

// fakeGPUs makes up a GPU near each of the CPUs, in the host's own mounts.
// They are called GPU-HOST-0 and so on.
func fakeGPUs(t *testing.T, host *cluster.Host, near ...int) {
	t.Helper()
	for _, dir := range []string{"/proc/driver", "/sys/bus"} {
		if _, err := os.Stat(dir); err != nil {
			testenv.Missing(t, dir)
		}
		check(t, tools.Run(host.Command("mount", "-t", "tmpfs", "-o", "mode=755", "gpus", dir)))
	}
	for n, cpu := range near {
		// With no "Device Minor" line no device file is looked for, and /dev is the real one.
		check(t, tools.Run(host.Command("sh", "-ec", `
			umask 022
			mkdir -p /proc/driver/nvidia/gpus/$1 /sys/bus/pci/devices/$1
			printf 'Model: \t Test X1\nGPU UUID: \t %s\n' $2 >/proc/driver/nvidia/gpus/$1/information
			echo $3 >/sys/bus/pci/devices/$1/local_cpulist`,
			"sh", fmt.Sprintf("0000:%02x:00.0", n+1), gpuName(host, n), strconv.Itoa(cpu))))
	}
}

func gpuName(host *cluster.Host, n int) string { return fmt.Sprintf("GPU-%s-%d", host.Name, n) }

func TestMappingAloneBindsAndMasksNothing(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		cpus, err := topology.Allowed()
		check(t, err)
		all := topology.Format(cpus)
		p.golaunch(t, 2, with("--map-by core", script(showCPUs+";"+showGPUs))...).succeeds().prints("0 "+all, "1 "+all, "0 all", "1 all")
	})
}

func TestHostBindsWithinItsOwnCPUsNotTheHeads(t *testing.T) {
	t.Parallel()
	a, b := twoCPUs(t)
	host := confinedHost(t, b)
	golaunch(t, with("-H "+host.Name+" --map-by ppr:1:node --bind-to core", script(showCPUs))...).
		confine(a).succeeds().prints(fmt.Sprint(0, b))
}

func TestBindingsAreAppliedAndReported(t *testing.T) {
	t.Parallel()
	a, b := twoCPUs(t)
	golaunch(t, with("-np 2 --bind-to hwthread --report-bindings", script(showCPUs))...).
		confine(a, b).exits(0).prints(fmt.Sprint(0, a), fmt.Sprint(1, b)).
		reports("rank 0", "rank 1", fmt.Sprint("CPUs ", a), fmt.Sprint("CPUs ", b))
}

func TestOverloadMustBeAskedFor(t *testing.T) {
	t.Parallel()
	a, _ := twoCPUs(t)
	golaunch(t, "-np", "2", "--bind-to", "core", "true").confine(a).exits(125).reports("core:overload-allowed")
	golaunch(t, with("-np 2 --bind-to core:overload-allowed", script(showCPUs))...).
		confine(a).succeeds().prints(fmt.Sprint(0, a), fmt.Sprint(1, a))
}

func TestRanksThatAreBoundToOneCPUYield(t *testing.T) {
	t.Parallel()
	golaunch(t, "-np", "2", "--cpu-set", "0", "--use-hwthread-cpus", "printenv", "OMPI_MCA_mpi_yield_when_idle").succeeds().prints("1", "1")
}

func TestPinnedThreadsOfUnboundRanksGetAWarning(t *testing.T) {
	t.Parallel()
	golaunch(t, "-np", "2", "true").setenv("OMP_PLACES=cores").exits(0).warns("OMP_PLACES", "--map-by")
	golaunch(t, "-np", "2", "true").setenv("OMP_PLACES=cores", "OMP_PROC_BIND=false").succeeds()
	golaunch(t, "-np", "2", "--bind-to", "none", "true").setenv("OMP_PROC_BIND=close").succeeds()
	golaunch(t, "-np", "1", "true").setenv("OMP_PROC_BIND=close").succeeds()
}

func TestRankfileSlotsCountTheHostsAllowedCPUs(t *testing.T) {
	t.Parallel()
	_, b := twoCPUs(t)
	host := confinedHost(t, b)
	golaunch(t, with("--rankfile ranks", script(showCPUs))...).
		write("ranks", "rank 0="+host.Name+" slot=0:0\n").succeeds().prints(fmt.Sprint(0, b))
	golaunch(t, "--rankfile", "ranks", "true").write("ranks", strings.ReplaceAll("rank 0=localhost slot=0\nrank 1=H slot=0\nrank 2=H slot=1\n", "H", host.Name)).
		exits(125).reports("host " + host.Name + ": rank 2: cannot bind to slot=1")
}

func TestImpossibleBindingNamesTheHostAndStartsNoRank(t *testing.T) {
	t.Parallel()
	a, b := twoCPUs(t)
	able, unable := confinedHost(t, a, b), confinedHost(t, b)
	j := golaunch(t, with(fmt.Sprintf("-H %s:2,%s:2 --bind-to hwthread", able.Name, unable.Name), script("touch started"))...)
	j.exits(125).reports(unable.Name, "2 ranks", "1 hardware thread and", fmt.Sprintf("allowed CPUs: %d", b), "--bind-to none")
	if j.has("started") {
		j.fatalf("a rank started")
	}
}

func TestCPUsAreChosenInEveryDialect(t *testing.T) {
	t.Parallel()
	// CPU 1 is in the second L3 cache of CPU 0's NUMA node.
	host := imitation(t, sixteenCores(2))
	for line, want := range map[string]string{
		"-n 2 --bind-to numa @":                                     "0-1 0-1",
		"--map-by ppr:1:l3cache --bind-to l3cache @":                "0 1",
		"--map-by ppr:1:l2cache --cpu-set 1 @":                      "1",
		"-n 2 --cpu-set 1 @":                                        "1 1",
		"-n 2 --map-by pe-list=1,0:ordered @":                       "1 0",
		"-n 2 -bind-to core:2 @":                                    "0-1 0-1",
		"-n 3 -bind-to user:1,0 @":                                  "1 0 0-1",
		"-n 1 --bind-to none @ : -n 2 --bind-to core @":             "0-1 0 1",
		"-n 1 --bind-to core @ : -n 1 --bind-to hwthread @":         "0 1",
		"-n 1 --map-by slot @ : -n 1 --map-by pe-list=1 @ : -n 1 @": "0-1 1 0-1",
	} {
		t.Run(line, func(t *testing.T) {
			var args, lines []string
			for word := range strings.FieldsSeq("-H " + host.Name + ":4 " + line) {
				if args = append(args, word); word == "@" {
					args = append(args[:len(args)-1], script(showCPUs)...)
				}
			}
			for rank, cpus := range strings.Fields(want) {
				lines = append(lines, fmt.Sprint(rank, " ", cpus))
			}
			golaunch(t, args...).succeeds().prints(lines...)
		})
	}
	t.Run("in a dry run", func(t *testing.T) {
		j := golaunch(t, strings.Fields("--dry-run -H "+host.Name+" -n 1 --bind-to none true : -n 1 --bind-to user:1 false")...).succeeds()
		if got, want := strings.Fields(j.stdout.lines()[2]), []string{"1", host.Name, "1", "-", "false"}; !slices.Equal(got, want) {
			j.fatalf("the second rank is shown as %q, want %q", got, want)
		}
	})
	t.Run("in a spawn", func(t *testing.T) {
		golaunch(t, with("-H "+host.Name, spawner(spawnWith(1, 1, "cpu-list=1"), spawnWith(2, 1, "map_by=l3cache bind_to=l3cache")))...).
			exits(0).children("cpus", "1 0")
		golaunch(t, with("-H "+host.Name+" --cpu-set 1", spawner(spawnWith(1, 1, ""), spawnWith(2, 1, "cpu-list=0")))...).
			exits(0).children("cpus", "1 0")
	})
	t.Run("as Open MPI is told", func(t *testing.T) {
		program := openmpi5.program(t, "locality")
		golaunch(t, "-H", host.Name, "-n", "1", "--cpu-set", "1", program, ":", "-n", "1", "--cpu-set", "0", program).
			succeeds().prints("rank 0: socket 2, NUMA node 2, L3 1, core 1", "rank 1: socket 2, NUMA node 2, L3 1, core 1")
	})
}

func TestRanksGetTheirHostsGPUs(t *testing.T) {
	t.Parallel()
	a, b := twoCPUs(t)
	big, small, bare := newHost(t), newHost(t), newHost(t)
	fakeGPUs(t, big, b, b, a, a)
	fakeGPUs(t, small, b, a)
	fakeGPUs(t, bare)
	both := "-H " + big.Name + "," + small.Name

	t.Run("a rank for each", func(t *testing.T) {
		golaunch(t, with(both+" -ppn gpu", script("echo $(hostname) $LOCAL_RANK ${CUDA_VISIBLE_DEVICES-all}"))...).succeeds().prints(
			big.Name+" 0 all", big.Name+" 1 all", big.Name+" 2 all", big.Name+" 3 all", small.Name+" 0 all", small.Name+" 1 all")
	})
	t.Run("masked", func(t *testing.T) {
		golaunch(t, with("-H "+big.Name+":2,"+small.Name+" --gpus-per-rank 2", script(showGPUs))...).
			setenv("CUDA_VISIBLE_DEVICES=3"). // the head's, which says nothing of other hosts
			succeeds().prints("0 0,1", "1 2,3", "2 0,1")
	})
	t.Run("within a mask", func(t *testing.T) {
		golaunch(t, with("-H "+big.Name+" -x CUDA_VISIBLE_DEVICES=3,1 -ppn gpu --gpus-per-rank 1", script(showGPUs))...).
			succeeds().prints("0 3", "1 1")
	})
	t.Run("of mixed models", func(t *testing.T) {
		mixed := newHost(t)
		fakeGPUs(t, mixed, a, b)
		check(t, tools.Run(mixed.Command("sed", "-i", "s/X1/X9/", "/proc/driver/nvidia/gpus/0000:02:00.0/information")))
		args := with("-H "+mixed.Name+":2 --gpus-per-rank 1", script(showGPUs+" $JAX_LOCAL_DEVICE_IDS"))
		golaunch(t, args...).succeeds().prints("0 "+gpuName(mixed, 0)+" 0", "1 "+gpuName(mixed, 1)+" 0")
		golaunch(t, args...).setenv("CUDA_DEVICE_ORDER=PCI_BUS_ID").succeeds().prints("0 0 0", "1 1 0")
	})
	t.Run("all for a rank of JAX that is alone", func(t *testing.T) {
		golaunch(t, with("-H "+big.Name+","+small.Name+":2,"+bare.Name, script("echo $RANK ${JAX_LOCAL_DEVICE_IDS-unset}"))...).
			succeeds().prints("0 0,1,2,3", "1 unset", "2 unset", "3 unset")
	})
	t.Run("bound near them", func(t *testing.T) {
		golaunch(t, with("-H "+small.Name+" -ppn gpu --bind-to gpu --report-bindings", script(showCPUs))...).
			exits(0).prints(fmt.Sprint(0, b), fmt.Sprint(1, a)).reports(gpuName(small, 0), gpuName(small, 1))
	})
	t.Run("for one program, beside another on a host with none", func(t *testing.T) {
		show := script("echo $GOLAUNCH_RANK $(hostname)")
		golaunch(t, slices.Concat(with("-H "+bare.Name+" --map-by slot", show), with(": -H "+small.Name+" --map-by ppr:1:gpu", show))...).
			succeeds().prints("0 "+bare.Name, "1 "+small.Name, "2 "+small.Name)
	})
	t.Run("once, however programs are bound", func(t *testing.T) {
		first, second := with("-H "+small.Name+" --gpus-per-rank 1 -n 1 --bind-to none", script(showGPUs)), with(": -n 1 --bind-to gpu", script(showGPUs))
		golaunch(t, slices.Concat(first, second)...).succeeds().prints("0 0", "1 1")
	})
	t.Run("too few", func(t *testing.T) {
		golaunch(t, with(both+" --gpus-per-rank 3", script("echo started"))...).exits(125).prints().reports(small.Name, "3 GPUs each", "2 GPUs")
	})
	t.Run("none", func(t *testing.T) {
		golaunch(t, with(both+","+bare.Name+" -ppn gpu", script("echo started"))...).exits(125).prints().reports(bare.Name, "0 GPUs")
	})
}

func TestNVMLBuildNeedsNoDriver(t *testing.T) {
	t.Parallel()
	testenv.Program(t, "gcc")
	host := newHost(t)
	fakeGPUs(t, host)
	path := filepath.Join(headDir, "golaunch-nvml")
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-tags", "nvml", "-o", path, tools.Golaunch)
	build.Env = append(os.Environ(), "CGO_ENABLED=1")
	check(t, tools.Run(build))

	run := func(flags, text string) *job {
		j := golaunch(t, with("-H "+host.Name+" "+flags, script(text))...)
		j.Path, j.Args[0] = path, path
		return j
	}
	run("-np 2", showGPUs).succeeds().prints("0 all", "1 all")
	run("-np 1", "exit 3").exits(3)
	run("-x CUDA_VISIBLE_DEVICES=-1 -ppn gpu", "true").exits(125).reports(host.Name, "0 GPUs")
}
