//go:build linux

package test

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/testenv"
)

// After a spawn MPICH 5 leaks a request, under its own launcher too, and UCX
// warns of it on stdout.
const quietUCX = "UCX_LOG_LEVEL=error"

func TestSpawnedJobsFollowTheirKeysAndFreeSlots(t *testing.T) {
	each(t, spawners, func(t *testing.T, lib library) { spawnFamily(t, lib) })
}

func TestSpawnOverPMI2(t *testing.T) {
	each(t, []library{mvapich}, func(t *testing.T, lib library) { spawnFamily(t, lib, "MPIR_CVAR_PMI_VERSION=2") })
}

// spawnFamily runs three generations. At first only node1 has ranks.
func spawnFamily(t *testing.T, lib library, variables ...string) {
	needHosts(t)
	j := golaunch(t, "-np", "2", "-H", "node1:2,node2:1,node3:2", lib.program(t, "family"), "parent").setenv(variables...)
	check(t, os.Mkdir(j.path("sub"), 0o755))
	j.setenv(quietUCX).exits(0).prints(
		"parent 0 of 2: app 0 on node1 in "+j.Dir+", universe 5",
		"parent 1 of 2: app 0 on node1 in "+j.Dir+", universe 5",
		"first child 0 of 2: app 0 on node2 in "+j.Dir+", universe 5",
		"second=child 1 of 2: app 1 on node1 in "+j.path("sub")+", universe 5",
		"grandchild 0 of 1: app 0 on node3 in "+j.Dir+", universe 5",
		"4 parents and children",
		"3 children and grandchildren",
	)
}

func TestFlagSetsTheUniverseSize(t *testing.T) {
	each(t, oneOfEachFamily, func(t *testing.T, lib library) {
		j := golaunch(t, "-np", "1", "-usize", "17", lib.program(t, "family"), "alone").exits(0)
		if !strings.HasSuffix(j.stdout.String(), ", universe 17\n") {
			j.fatalf("want a universe of 17")
		}
	})
}

func TestJobsConnectThroughAPublishedName(t *testing.T) {
	each(t, spawners, func(t *testing.T, lib library) {
		needHosts(t)
		j := golaunch(t, "-np", "1", "-H", "node1,node2", lib.program(t, "names"))
		if lib == mpich5 || lib == mvapich {
			// With UCX's other transports MPI_Open_port fails, under their own launchers too.
			j.setenv("UCX_TLS=tcp,self", quietUCX)
		}
		j.exits(0).prints("before publishing: not found", "server on node1 heard from node2", "after unpublishing: not found")
	})
}

// spawning prepares so many ranks on node1 that together spawn the command, once, on node2.
func spawning(t *testing.T, lib library, ranks string, command ...string) *job {
	t.Helper()
	needHosts(t)
	flags := []string{"-l", "--grace", "1h", "-np", ranks, "-H", "node1:" + ranks + ",node2:1", lib.program(t, "spawn")}
	return golaunch(t, append(flags, command...)...)
}

func TestSpawnedRankIsLabelledAndGetsSignals(t *testing.T) {
	each(t, oneOfEachFamily, func(t *testing.T, lib library) {
		j := spawning(t, lib, "1", lib.program(t, "spawn")).start().await(2, "ready")
		j.signal(unix.SIGUSR2).await(2, "got SIGUSR2")
		j.signal(unix.SIGTERM).exits(143).reports("[1,0] the child's stderr").prints(
			"[0] ready", "[0] got SIGUSR2", "[0] got SIGTERM", "[1,0] ready", "[1,0] got SIGUSR2", "[1,0] got SIGTERM")
	})
}

const blameChild = "golaunch: rank 0 of job 1 on node2 failed: "

func TestSpawnedRanksFailureEndsTheRun(t *testing.T) {
	each(t, oneOfEachFamily, func(t *testing.T, lib library) {
		j := spawning(t, lib, "1", lib.program(t, "spawn")).start().await(2, "ready")
		j.write("fail", "").exits(7).reports(blameChild).await(1, "[0] got SIGTERM")
	})
}

func TestSpawnOfAMissingProgramFailsOnlyTheCall(t *testing.T) {
	each(t, []library{mpich5, openmpi4, openmpi5}, func(t *testing.T, lib library) {
		j := spawning(t, lib, "2", "./absent")
		if lib == openmpi4 {
			// It tells only the root, and would leave the other rank waiting.
			j.exits(127).reports("golaunch: ", "./absent")
			spawning(t, lib, "1", "./absent").exits(0).reports("golaunch: ", "./absent").prints("[0] spawn failed")
			return
		}
		j.exits(0).reports("golaunch: ", "./absent", "node2").prints("[0] spawn failed", "[1] spawn failed")
	})
}

func TestChildThatSucceedsBeforeInitFailsOnlyTheCall(t *testing.T) {
	each(t, oneOfEachFamily, func(t *testing.T, lib library) {
		spawning(t, lib, "1", "true").exits(0).reports("golaunch: ", "MPI_Init").prints("[0] spawn failed")
	})
}

func TestJobThatLeavesWithoutFinalizingDoesNotHangItsParentOrChild(t *testing.T) {
	t.Parallel()
	testenv.Long(t, "the wait for a deserter's peers")
	spawn := func(steps ...string) string {
		return spawnProgram(1, "", append([]string{"probe", "pmi", "init"}, steps...)...)
	}
	child := golaunch(t, "probe", "pmi", "init", spawn(), "await=never").start()
	parent := golaunch(t, "probe", "pmi", "init", spawn("await=never")).start()
	child.exits(1).reports("rank 0 of job 1 on", "without calling MPI_Finalize")
	parent.exits(1).reports("rank 0 on", "without calling MPI_Finalize")
}

func TestChildThatFailsBeforeInitEndsTheRun(t *testing.T) {
	each(t, oneOfEachFamily, func(t *testing.T, lib library) {
		spawning(t, lib, "1", script("exit 9")...).exits(9).reports(blameChild)
	})
}
