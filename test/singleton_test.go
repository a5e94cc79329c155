//go:build linux

package test

import (
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

// eachSingleton runs test with a function that prepares a program to start
// with no launcher, and with golaunch as the mpiexec on its PATH.
func eachSingleton(t *testing.T, test func(t *testing.T, alone func(program string, args ...string) *job)) {
	each(t, []library{mpich5}, func(t *testing.T, lib library) {
		test(t, func(program string, args ...string) *job {
			j := golaunch(t, args...)
			check(t, os.Symlink(j.Path, j.path("mpiexec")))
			j.Path = lib.program(t, program)
			j.Args[0] = j.Path
			return j.setenv("PATH="+j.Dir+":/usr/bin:/bin", quietUCX)
		})
	})
}

func TestSingletonSpawnsThroughMpiexec(t *testing.T) {
	eachSingleton(t, func(_ *testing.T, alone func(string, ...string) *job) {
		alone("singleton").setenv("MPIEXEC_UNIVERSE_SIZE=5").succeeds().prints("child 0", "child 1", "sum 3, universe 5")
	})
}

func TestSingletonEndsWithAChildThatFails(t *testing.T) {
	eachSingleton(t, func(t *testing.T, alone func(string, ...string) *job) {
		j := alone("spawn", mpich5.program(t, "spawn")).start().await(2, "ready")
		j.write("fail", "").wait() // the program handles SIGTERM, and chooses its status
		j.reports("golaunch: rank 0 of job 1 on ", "code 7", "the child's stderr").prints("ready", "ready", "got SIGTERM")
	})
}

func TestSingletonHearsOfAMissingProgram(t *testing.T) {
	eachSingleton(t, func(_ *testing.T, alone func(string, ...string) *job) {
		alone("spawn", "./absent").exits(0).reports("golaunch: ", "./absent").prints("spawn failed")
	})
}

func TestKilledSingletonLeavesNothing(t *testing.T) {
	eachSingleton(t, func(t *testing.T, alone func(string, ...string) *job) {
		j := alone("spawn", mpich5.program(t, "spawn")).start().await(2, "ready")
		j.signal(unix.SIGKILL).exits(137).reports("golaunch: the spawned ranks were stopped", "without MPI_Finalize")
	})
}

func TestSingletonsAbortEndsItsChildren(t *testing.T) {
	eachSingleton(t, func(_ *testing.T, alone func(string, ...string) *job) {
		alone("singleton", "abort").exits(42).reports("golaunch: the spawned ranks were stopped")
	})
}

func TestSingletonDoesNotWaitForALauncherThatFailed(t *testing.T) {
	eachSingleton(t, func(_ *testing.T, alone func(string, ...string) *job) {
		alone("singleton").setenv("MPIEXEC_UNIVERSE_SIZE=many").exits(143).reports("golaunch: MPIEXEC_UNIVERSE_SIZE")
	})
}

func TestSingletonKeepsToTheVariableForATimeLimit(t *testing.T) {
	eachSingleton(t, func(t *testing.T, alone func(string, ...string) *job) {
		j := alone("spawn", mpich5.program(t, "spawn")).setenv("MPIEXEC_TIMEOUT=1", "MPIEXEC_UNIVERSE_SIZE=system")
		j.start().wait()
		j.reports("ran out of time")
	})
}

func TestSingletonsLauncherHoldsNoneOfItsFilesAndSeesItsEnd(t *testing.T) {
	eachSingleton(t, func(_ *testing.T, alone func(string, ...string) *job) {
		j := alone("singleton", "leak").start().awaitReport("the spawned ranks were stopped")
		j.write("end", "").exits(9)
	})
}

func TestSingletonThatHandlesASignalStillFinalizes(t *testing.T) {
	eachSingleton(t, func(_ *testing.T, alone func(string, ...string) *job) {
		j := alone("spawn", "./absent").setenv("AWAIT=end").start().await(1, "spawn failed")
		for _, p := range j.processes() {
			if slices.Contains(p.Args(), "-pmi_args") {
				signalAll(unix.SIGINT, p)
			}
		}
		j.write("end", "").exits(0).omits("ended by")
	})
}

func TestSingletonArgumentsAreChecked(t *testing.T) {
	t.Parallel()
	golaunch(t, "-pmi_args", "ash", "default_interface").exits(125).reports("golaunch: -pmi_args needs")
}
