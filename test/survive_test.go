//go:build linux

package test

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

var survivalRuns = flag.Int("survival-runs", 1, "how often a fault-tolerant job loses a rank, and a host")

// counts returns what the ranks of testdata/survive.c print that are left.
func counts(survivors ...int) (lines []string) {
	for _, rank := range survivors {
		lines = append(lines, fmt.Sprintf("rank %d counts %d", rank, len(survivors)))
	}
	return lines
}

// tolerant prepares a fault-tolerant job of two ranks on each host.
func (g hostGroup) tolerant(t *testing.T, flags string, steps ...string) *job {
	t.Helper()
	// The hosts share the cores, which none of their daemons can know.
	flags += " --with-ft ulfm -ppn 2 -x OMPI_MCA_mpi_yield_when_idle=1"
	return recorded(g.golaunch(t, flags, append([]string{openmpi5.program(t, "survive")}, steps...)...))
}

func eachSurvival(t *testing.T, test func(t *testing.T, run int)) {
	each(t, []library{openmpi5}, func(t *testing.T, _ library) {
		for run := range *survivalRuns {
			t.Run(fmt.Sprint(run), func(t *testing.T) { test(t, run) })
		}
	})
}

func TestFaultTolerantJobGoesOnWithoutAKilledRank(t *testing.T) {
	eachSurvival(t, func(t *testing.T, run int) {
		g, dead := borrowGroup(t)[:2], run%4
		states := slices.Repeat([]string{"succeeded"}, 4)
		states[dead] = "failed"
		j := g.tolerant(t, "", fmt.Sprint("kill=", dead)).exits(0).leaves(states...)
		j.prints(counts(slices.Delete([]int{0, 1, 2, 3}, dead, dead+1)...)...)
		j.warns("goes on", fmt.Sprintf("rank %d on %s", dead, g[dead/2].Name), "SIGKILL").warns(fmt.Sprint("succeeded without rank ", dead))
		g.isLeftBy(j)
	})
}

func TestFaultTolerantJobGoesOnWithoutAHostThatIsCutOff(t *testing.T) {
	eachSurvival(t, func(t *testing.T, run int) {
		g := borrowGroup(t)[:2]
		j := startWithLimit(t, 3*time.Second, func(limit time.Duration) (*job, bool) {
			j := recorded(golaunch(t, "--with-ft", "ulfm", "-x", "OMPI_MCA_mpi_yield_when_idle=1", "--host-timeout", limit.String(),
				"-H", fmt.Sprintf("%s:%d,%s:%d", g[0].Name, 3-run%2*2, g[1].Name, 1+run%2*2), openmpi5.program(t, "survive"), "wait"))
			return j, j.start().reaches(4, "ready")
		})
		lost, dead, left := g[1], 3, []int{0, 1, 2}
		if run%2 == 1 {
			lost, dead, left = g[0], 0, []int{1, 2, 3}
		}
		cutting(t, lost)
		j.exits(0).prints(append(counts(left...), slices.Repeat([]string{"ready"}, 4)...)...)
		j.warns("goes on", lost.Name).warns(fmt.Sprint("succeeded without rank ", dead))
		check(t, lost.Restore())
		g.isLeftBy(j)
	})
}

func TestFaultTolerantJobOutlivesOneLossAfterAnother(t *testing.T) {
	each(t, []library{openmpi5}, func(t *testing.T, _ library) {
		g := borrowGroup(t)[:3]
		j := g.tolerant(t, "--max-restarts 1", "exit=1", "wait").start().await(5, "ready")
		terminatingDaemon(t, g[1])
		j.exits(0).restartedFor().await(3, "counts 3").warns("goes on", "rank 1", "MPI_Finalize").warns("succeeded without ranks 1-3")
		g.isLeftBy(j)
	})
}

func TestFaultTolerantJobFailsUnlessItsSurvivorsSucceed(t *testing.T) {
	each(t, []library{openmpi5}, func(t *testing.T, _ library) {
		g := borrowGroup(t)[:1]
		g.tolerant(t, "", "kill=1", "abort=0").exits(42).blames("abort", 0, g[0].Name)
		g.tolerant(t, "", "fatal", "kill=1").exits(137).blames("signal", 1, g[0].Name)
		g.tolerant(t, "", "kill=1", "kill=0").exits(137).omits("has succeeded").blames("signal", 1, g[0].Name)
		g.tolerant(t, "", "kill=1", "fail").exits(3).blames("exit", 0, g[0].Name)
	})
}

func TestReplacementThatHasEndedMakesUpForNoLaterDeath(t *testing.T) {
	each(t, []library{openmpi5}, func(t *testing.T, _ library) {
		j := borrowGroup(t)[:1].tolerant(t, "-v", "kill=1", "spawn", "kill=0").start().await(1, "spawned")
		j.awaitReport("code=0").write("ended", "").exits(137).omits("has succeeded")
	})
}

func TestParentThatHasEndedMakesUpForNoLaterDeath(t *testing.T) {
	each(t, []library{openmpi5}, func(t *testing.T, _ library) {
		j := borrowGroup(t)[:1].tolerant(t, "-v", "orphan").start()
		j.until("the parents to end", func() bool { return strings.Count(j.stderr.String(), "code=0") == 2 })
		j.write("ended", "").exits(134).omits("has succeeded")
	})
}

func TestWaitForGdbDoesNotTurnASurvivedDeathIntoAFailure(t *testing.T) {
	each(t, []library{openmpi5}, func(t *testing.T, _ library) {
		j := borrowGroup(t)[:1].tolerant(t, "-v --stacks", "orphan", "linger").withGdb("probe await parents").write("ended", "").start()
		j.awaitReport("waiting for its stack").write("leave", "")
		j.until("the parents to end", func() bool { return strings.Count(j.stderr.String(), "code=0") == 2 })
		j.write("parents", "").exits(0).reports("has succeeded without")
	})
}

func TestEveryRankOfTheFirstJobCanBeReplacedByASpawnedOne(t *testing.T) {
	each(t, []library{openmpi5}, func(t *testing.T, lib library) {
		const flags = "--with-ft ulfm -ppn 2 -x OMPI_MCA_mpi_yield_when_idle=1"
		borrowGroup(t)[:2].golaunch(t, flags, lib.program(t, "respawn")).exits(0).omits("Segmentation").prints("4 ranks have finished")
	})
}

func TestRankKilledAfterFinalizingLeavesTheOthersToFinish(t *testing.T) {
	each(t, []library{openmpi5}, func(t *testing.T, _ library) {
		borrowGroup(t)[:1].tolerant(t, "", "late=1").exits(0).prints(append(counts(0, 1), "done")...).warns("succeeded without rank 1")
	})
}

func TestRankThatEndsBetweenTwoProgramsEndsAFaultTolerantJob(t *testing.T) {
	each(t, []library{openmpi5}, func(t *testing.T, lib library) {
		for end, status := range map[string]int{"exit 3": 3, "exit 0": 1, "kill -9 $$": 137} {
			rank := `$0; [ $GOLAUNCH_RANK = 1 ] && ` + end + `; exec $0`
			j := recorded(golaunch(t, "--with-ft", "ulfm", "-np", "2", "sh", "-c", rank, lib.program(t, "allreduce")))
			j.exits(status).reports("rank 1 on")
		}
	})
}

func TestDeathThatNobodyWouldBeToldOfEndsAFaultTolerantJob(t *testing.T) {
	each(t, []library{mpich5, openmpi4, openmpi5}, func(t *testing.T, lib library) {
		program := lib.program(t, "quit") + " desert"
		if lib.name == openmpi5.name {
			program = "sh -c 'exit $((GOLAUNCH_RANK == 1))' && exec " + program
		}
		golaunch(t, with("--with-ft ulfm -np 2", script(program))...).exits(1).warns("cannot go on without rank 1", "Open MPI 5")
	})
}
