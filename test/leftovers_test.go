//go:build linux

package test

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/test/internal/cluster"
	"github.com/golaunch/golaunch/test/internal/proc"
)

var rounds = flag.Int("rounds", 2, "how many times in a row the job of 64 ranks runs")

// leavesNothing checks that the scratch folders of the job's own hosts are
// empty once golaunch has left them. It empties them for the next job.
func (j *job) leavesNothing(hosts ...*cluster.Host) {
	j.t.Helper()
	for _, host := range hosts {
		j.eventually("golaunch to leave "+host.Name, func() bool {
			return !slices.ContainsFunc(host.Processes(), func(p proc.Process) bool {
				return strings.Contains(strings.Join(p.Args(), " "), "--golaunch-")
			})
		})
		hasEmptyScratch(j.t, host)
	}
}

func hasEmptyScratch(t *testing.T, host *cluster.Host) {
	t.Helper()
	for _, path := range emptyScratch(t, host) {
		t.Errorf("%s is left on %s", path, host.Name)
	}
}

// emptyScratch removes what is in a host's scratch folders, and returns that.
func emptyScratch(t *testing.T, host *cluster.Host) (removed []string) {
	t.Helper()
	for _, dir := range []string{"/dev/shm/", "/tmp/"} {
		entries, err := os.ReadDir(host.Path(dir))
		check(t, err)
		for _, entry := range entries {
			removed = append(removed, dir+entry.Name())
			check(t, os.RemoveAll(host.Path(dir+entry.Name())))
		}
	}
	return removed
}

// ranksOn returns the job's ranks on one host. There must be some.
func (j *job) ranksOn(host *cluster.Host) []proc.Process {
	j.t.Helper()
	there := host.Processes()
	ranks := slices.DeleteFunc(j.ranks(), func(p proc.Process) bool { return !slices.Contains(there, p) })
	if len(ranks) == 0 {
		j.fatalf("found no rank on %s", host.Name)
	}
	return ranks
}

func TestMPIJobLeavesNoFiles(t *testing.T) {
	each(t, libraries, func(t *testing.T, lib library) {
		// Some files bear the host's number, so the one to look at is not the first.
		first, host := newHost(t), newHost(t)
		hosts := first.Name + ":1," + host.Name + ":2"
		if lib.oneHost {
			hosts = host.Name + ":2"
		}
		t.Run("success", func(t *testing.T) {
			golaunch(t, "-H", hosts, lib.program(t, "allreduce")).exits(0).leavesNothing(first, host)
		})
		t.Run("abort", func(t *testing.T) {
			golaunch(t, "-H", hosts, lib.program(t, "quit"), "abort").exits(42).leavesNothing(first, host)
		})
		t.Run("killed rank", func(t *testing.T) {
			j := golaunch(t, "-H", hosts, lib.program(t, "quit"), "stay").start().await(1, "staying")
			check(t, unix.Kill(int(j.ranksOn(host)[0]), unix.SIGKILL))
			j.exits(137).leavesNothing(first, host)
		})
		t.Run("killed daemon", func(t *testing.T) {
			j := golaunch(t, "-H", hosts, lib.program(t, "quit"), "stay").start().await(1, "staying")
			check(t, unix.Kill(int(j.ranksOn(host)[0].Parent()), unix.SIGKILL))
			j.exits(125).leavesNothing(first, host)
		})
	})
}

func TestSpawnedJobLeavesNoFilesWhenItsDaemonIsKilled(t *testing.T) {
	each(t, oneOfEachFamily, func(t *testing.T, lib library) {
		first, host, program := newHost(t), newHost(t), lib.program(t, "spawn")
		j := golaunch(t, "-np", "1", "-H", first.Name+","+host.Name+":2", "-x", "CHILDREN=2", program, program)
		j.start().await(3, "ready")
		check(t, unix.Kill(int(j.ranksOn(host)[0].Parent()), unix.SIGKILL))
		j.exits(125).leavesNothing(first, host)
	})
}

func TestNestedJobLeavesNoFilesWhenTheOuterHeadIsKilled(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:1]
	j := g.golaunch(t, "", script("exec /proc/$PPID/exe sh -c 'echo up; "+forever+"'")...).start().await(1, "up")
	j.signal(unix.SIGKILL).exits(137)
	g.isLeftBy(j)
}

// It is not parallel, since its ranks would starve the tests that have time limits.
func TestLargeOpenMPIJobRunsAgainAndAgain(t *testing.T) {
	needFiles(t, openmpi5.Header, openmpi5.File)
	var hosts []*cluster.Host
	var slots []string
	for range 8 {
		host := newHost(t)
		hosts, slots = append(hosts, host), append(slots, host.Name+":8")
	}
	for range *rounds {
		j := golaunch(t, "-H", strings.Join(slots, ","), openmpi5.program(t, "allreduce"))
		j.exits(0).prints(sums(slices.Repeat([]int{8}, 8)...)...).leavesNothing(hosts...)
	}
}

// These two remove their shared memory as soon as all of a host's ranks have it.
func TestJobThatEndsInsideMPIInitLeavesNoFiles(t *testing.T) {
	each(t, []library{mvapich, intel}, func(t *testing.T, lib library) {
		host := newHost(t)
		j := golaunch(t, with("-H "+host.Name+":2", except(1, "probe await fail; exit 5", "exec "+lib.program(t, "allreduce")))...)
		j.start().until("rank 0 to map shared memory", func() bool {
			return slices.ContainsFunc(j.ranks(), func(p proc.Process) bool {
				maps, _ := os.ReadFile(p.Path("maps")) // a rank that is gone has none
				stat, _ := os.ReadFile(p.Path("stat")) // it next sleeps when it has named the file
				return strings.Contains(string(maps), "/dev/shm/") && strings.Contains(string(stat), ") S ")
			})
		})
		j.write("fail", "").exits(5).leavesNothing(host)
	})
}

func TestReadOnlyFolderAmongTheScratchFilesIsRemoved(t *testing.T) {
	t.Parallel()
	host := newHost(t)
	golaunch(t, with("-H "+host.Name, script(`cd "${GOLAUNCH_ERROR_FILE%/*}" && mkdir kept && touch kept/file && chmod 555 kept`))...).
		succeeds().leavesNothing(host)
}
