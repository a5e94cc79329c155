//go:build linux

package main

import (
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/golaunch/golaunch/test/internal/cluster"
	"github.com/golaunch/golaunch/test/internal/tools"
)

// large has 256 CPUs.
var large = cluster.Machine{Sockets: 2, Nodes: 4, Caches: 2, Cores: 8, Threads: 2}

// unbound keeps Open MPI's mpirun from binding ranks to CPUs that are made up.
var unbound = []string{"--bind-to", "none", "--allow-run-as-root"}

// ownLaunchers lists each library with the launcher that it came with.
var ownLaunchers = []struct {
	launcher
	library tools.Library
	env     []string // for both launchers
}{
	{launcher{name: "Open MPI 4", path: "/usr/bin/mpirun.openmpi", flags: unbound}, tools.OpenMPI4, nil},
	{launcher{name: "Open MPI 4 on OFI", path: "/usr/bin/mpirun.openmpi", flags: unbound}, tools.OpenMPI4,
		[]string{"OMPI_MCA_pml=cm", "OMPI_MCA_mtl=ofi", "OMPI_MCA_mtl_ofi_provider_include=tcp;ofi_rxm"}},
	{launcher{name: "Open MPI 5", path: tools.Conda("openmpi") + "/bin/mpirun", flags: unbound}, tools.OpenMPI5, nil},
	{launcher{name: "MPICH 4", path: "/usr/bin/mpiexec.hydra"}, tools.MPICH4, nil},
	{launcher{name: "MPICH 5", path: tools.Conda("mpich") + "/bin/mpiexec"}, tools.MPICH5, nil},
	{launcher{name: "MVAPICH", path: tools.Conda("mvapich") + "/bin/mpiexec"}, tools.MVAPICH, nil},
	{launcher{name: "Intel MPI", path: tools.Conda("impi") + "/bin/mpiexec.hydra"}, tools.IntelMPI, []string{"I_MPI_PIN=0"}},
}

// sameWaiting makes ranks wait alike. golaunch counts the real CPUs, and would make
// them yield. The other launchers count the made-up ones, and would let them spin.
var sameWaiting = []string{"OMPI_MCA_mpi_yield_when_idle=1", "MPIR_CVAR_ENABLE_HEAVY_YIELD=1", "I_MPI_THREAD_YIELD=3", "I_MPI_THREAD_SLEEP=1"}

// An initJob is so many ranks of testdata/init.c, started on their own host.
type initJob struct {
	site    *site
	host    *cluster.Host
	env     []string
	ranks   int
	program string
}

// mpiInit returns a figure that compares golaunch with each library's own launcher,
// on a host whose sysfs shows 256 CPUs.
func mpiInit(ranks int) func(*site, launcher, int) (string, error) {
	return func(s *site, ours launcher, runs int) (string, error) {
		hosts, err := s.cluster.AddHosts(1)
		if err != nil {
			return "", err
		}
		file, err := source("init.c")
		if err != nil {
			return "", err
		}
		visible := filepath.Join(s.shared, "golaunch")
		if err := errors.Join(hosts[0].Imitate(large), tools.Run(exec.Command("cp", ours.path, visible))); err != nil {
			return "", err
		}
		ours.path = visible

		var out strings.Builder
		fmt.Fprintf(&out, "-np %d on 256 made-up CPUs, median of %d; golaunch, then the library's launcher, then the second over the first\n", ranks, runs)
		table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "\tsysfs opens\t\tMPI_Init\t\t\tits CPU time\t\t\twhole job\t\t\t")
		for _, own := range ownLaunchers {
			job := initJob{s, hosts[0], slices.Concat(sameWaiting, own.env), ranks, filepath.Join(s.shared, "init")}
			if err := own.library.Compile(job.program, file); err != nil {
				log.Printf("skipping %s, which test/run installs: %.200v", own.name, err)
				continue
			}
			log.Printf("running %s", own.name)
			cells, err := job.compare([2]launcher{ours, own.launcher}, runs)
			if err != nil {
				log.Printf("%s: %v", own.name, err)
				cells = "failed\t"
			}
			fmt.Fprintf(table, "%s\t%s\n", own.name, cells)
		}
		err = table.Flush()
		return out.String(), err
	}
}

// compare returns a line of the table.
func (j initJob) compare(launchers [2]launcher, runs int) (cells string, err error) {
	for _, l := range launchers {
		opens, err := j.sysfsOpens(l)
		if err != nil {
			return "", err
		}
		cells += strconv.Itoa(opens) + "\t"
	}
	round := 0
	m, err := medians(runs, func() ([]time.Duration, error) {
		round++
		var times [2][]time.Duration
		for turn := range launchers {
			i := (round + turn) % len(launchers)
			if times[i], err = j.run(launchers[i], j.program); err != nil {
				return nil, err
			}
		}
		return slices.Concat(times[:]...), nil
	})
	if err != nil {
		return "", err
	}
	for i, ours := range m[:len(m)/2] {
		theirs := m[len(m)/2+i]
		cells += fmt.Sprintf("%s\t%s\t%.2f\t", milliseconds(ours), milliseconds(theirs), theirs.Seconds()/ours.Seconds())
	}
	return cells, nil
}

// run returns the ranks' mean time in MPI_Init, their mean CPU time there, and the job's time.
func (j initJob) run(l launcher, command ...string) ([]time.Duration, error) {
	line := slices.Concat([]string{"-i", "PATH=/usr/bin:/bin", "HOME=/tmp"}, j.env, l.command(nil, j.ranks, command))
	took, out, err := timed(j.host.Command("env", line...), hang)
	if err != nil {
		return nil, err
	}
	var wall, cpu time.Duration
	reported := 0
	for line := range strings.Lines(out.String()) {
		var size int
		var w, c time.Duration
		if n, _ := fmt.Sscanf(line, "init of %d: %d %d", &size, &w, &c); n == 3 && size == j.ranks {
			wall, cpu, reported = wall+w, cpu+c, reported+1
		}
	}
	if reported != j.ranks {
		return nil, fmt.Errorf("want one job of %d ranks from %s, but it printed:\n%s", j.ranks, l.path, out)
	}
	n := time.Duration(j.ranks)
	return []time.Duration{wall / n, cpu / n, took}, nil
}

// sysfsOpens returns the highest count of any rank, in a run that is not timed.
func (j initJob) sysfsOpens(l launcher) (int, error) {
	dir, err := os.MkdirTemp(j.site.shared, "traces")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	if _, err := j.run(l, tools.Traced(dir, j.program)...); err != nil {
		return 0, err
	}
	counts, err := tools.SysfsOpens(dir)
	return slices.Max(append(counts, 0)), err
}
