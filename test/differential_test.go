//go:build linux

package test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/test/internal/cluster"
	"github.com/golaunch/golaunch/test/internal/tools"
)

// An ownLauncher is the launcher that comes with a library.
type ownLauncher struct {
	name string // as docs/differences.md has it
	path string
	lib  library
	pmix tools.Library // none for Hydra
}

var ownLaunchers = []ownLauncher{
	{"mpirun 4", "/usr/bin/mpirun.openmpi", openmpi4, tools.PMIx4},
	{"mpirun 5", tools.Conda("openmpi") + "/bin/mpirun", openmpi5, tools.PMIx5},
	{name: "Hydra", path: tools.Conda("mpich") + "/bin/mpiexec", lib: mpich5},
}

func (l ownLauncher) isHydra() bool { return l.pmix == tools.Library{} }

// A comparedJob is one command line, which golaunch and the library's launcher
// are both given.
type comparedJob struct {
	name     string
	bound    bool
	slots    []int // of each host
	programs []int // the ranks of each
}

// Any two of binding, hosts and programs meet in all four ways.
var comparedJobs = []comparedJob{
	{name: "spare-slot", slots: []int{3}, programs: []int{2}},
	{name: "bound-two-programs", bound: true, slots: []int{2}, programs: []int{1, 1}},
	{name: "bound-two-hosts", bound: true, slots: []int{2, 2}, programs: []int{4}},
	{name: "two-hosts-two-programs", slots: []int{2, 2}, programs: []int{1, 3}},
}

func TestRanksLearnWhatTheirLibrarysLauncherTellsThem(t *testing.T) {
	t.Parallel()
	// The other launchers leave files behind, which other tests would find.
	// Made-up hardware keeps the differences the same on any machine.
	machine := cluster.Machine{Sockets: 1, Nodes: 1, Caches: 1, Cores: 2, Threads: 1, Second: 1}
	hosts := []*cluster.Host{imitation(t, machine), imitation(t, machine)}
	for _, l := range ownLaunchers {
		t.Run(l.lib.name, func(t *testing.T) {
			probe, listed := l.probe(t), listedDifferences(t, l.name)
			compared := 0
			for _, c := range comparedJobs {
				t.Run(c.name, func(t *testing.T) {
					spinning.Lock()
					defer spinning.Unlock()
					args := c.args(l, hosts, probe)
					ours := c.facts(launchFrom(t, hosts[0], "./golaunch", args).exits(0))
					theirs := c.facts(l.run(t, hosts[0], args))
					listed.check(t, differences(theirs, ours))
					compared++
				})
			}
			if compared == len(comparedJobs) {
				listed.checkAllOccurred(t)
			}
		})
	}
}

// probe builds testdata/facts.
func (l ownLauncher) probe(t *testing.T) string {
	t.Helper()
	testenv.Program(t, "gcc")
	needFiles(t, l.path, l.lib.Header, l.lib.File)
	client, libs := "pmi.c", []tools.Library{l.lib.Library}
	if !l.isHydra() {
		needFiles(t, l.pmix.Header, l.pmix.File)
		client, libs = "pmix.c", append(libs, l.pmix)
	}
	path := filepath.Join(binDir(), "facts-"+l.lib.name)
	check(t, tools.Compile(path, []string{"testdata/facts/main.c", "testdata/facts/" + client}, libs...))
	return path
}

func (c comparedJob) args(l ownLauncher, hosts []*cluster.Host, probe string) []string {
	var list []string
	for i, slots := range c.slots {
		list = append(list, fmt.Sprintf("%s:%d", hosts[i].Name, slots))
	}
	flags := "-H %s --bind-to none"
	switch {
	case l.isHydra() && c.bound:
		flags = "-hosts %s -bind-to core"
	case l.isHydra():
		flags = "-hosts %s"
	case c.bound:
		flags = "-H %s --map-by core --bind-to core"
	}
	args := strings.Fields(fmt.Sprintf(flags, strings.Join(list, ",")))
	for i, ranks := range c.programs {
		if i > 0 {
			args = append(args, ":")
		}
		args = append(args, "-np", strconv.Itoa(ranks), probe, strconv.Itoa(i))
	}
	return args
}

// launchFrom prepares a launcher to run on one of the job's hosts, since the head's
// firewall would keep out the other launchers' daemons.
func launchFrom(t *testing.T, host *cluster.Host, launcher string, args []string) *job {
	t.Helper()
	j := golaunch(t)
	check(t, tools.Run(exec.Command("install", j.Path, j.path("golaunch"))))
	id := strconv.Itoa(int(j.SysProcAttr.Credential.Uid))
	become := []string{"--reuid", id, "--regid", id, "--clear-groups", "env", "--chdir", j.Dir, launcher}
	enter := host.Command("setpriv", append(become, args...)...)
	j.Path, j.Args, j.SysProcAttr.Credential = enter.Path, enter.Args, nil
	// Each host takes the machine's CPUs for its own, so no launcher sees the crowd.
	return j.setenv("OMPI_MCA_mpi_yield_when_idle=1", "MPIR_CVAR_ENABLE_HEAVY_YIELD=1")
}

// run runs a job to its successful end. Open MPI 5's mpirun hangs now and then,
// so it tries again, and waits longer each time in case the machine is slow.
func (l ownLauncher) run(t *testing.T, host *cluster.Host, args []string) *job {
	t.Helper()
	for limit := *patience / 8; ; limit *= 2 {
		j := launchFrom(t, host, l.path, args).start()
		select {
		case <-j.exited:
			return j.exits(0)
		case <-time.After(limit):
		}
		if limit >= *patience {
			j.fatalf("%s did not end within %v", l.name, limit)
		}
		t.Logf("%s did not end within %v", l.name, limit)
		for _, p := range j.processes() {
			syscall.Kill(int(p), syscall.SIGKILL)
		}
	}
}

// facts returns what each rank of a finished job has learned.
func (c comparedJob) facts(j *job) []facts {
	j.t.Helper()
	var all []facts
	for _, ranks := range c.programs {
		for range ranks {
			text, err := os.ReadFile(j.path(fmt.Sprintf("facts.%d", len(all))))
			if err != nil {
				j.fatalf("%v", err)
			}
			all = append(all, parseFacts(strings.NewReplacer(j.Dir, "(the job's folder)", j.tag, "TEST_JOB=").Replace(string(text))))
		}
	}
	return all
}
