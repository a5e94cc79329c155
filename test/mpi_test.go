//go:build linux

package test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/test/internal/tools"
)

// sums returns what testdata/allreduce.c prints, with so many ranks on each host.
func sums(perHost ...int) []string {
	var neighbours []int
	var lines []string
	for _, n := range perHost {
		neighbours = append(neighbours, slices.Repeat([]int{n}, n)...)
	}
	size := len(neighbours)
	for rank, n := range neighbours {
		lines = append(lines, fmt.Sprintf("rank %d of %d: sum %d, %d on this host", rank, size, size*(size+1)/2, n))
	}
	return lines
}

func TestMPIAllreduceAndLocality(t *testing.T) {
	eachPlace(t, libraries, func(t *testing.T, lib library, p place) {
		flags, want := "-np 4", sums(4)
		if p.remote {
			flags, want = "-H node1:2,node2:1,node3:3,node4:1", sums(2, 1, 3, 1)
		}
		golaunch(t, with(flags, []string{lib.program(t, "allreduce")})...).exits(0).prints(want...)
	})
}

func TestMPIProgramMayBeTheChildOfAShellOrOfPython(t *testing.T) {
	each(t, libraries, func(t *testing.T, lib library) {
		needFiles(t, mpich5.python)
		program := lib.program(t, "allreduce")
		python := mpich5.python + ` -c 'import subprocess, sys; subprocess.run(sys.argv[1:], close_fds=False, check=True)' `
		golaunch(t, with("-np 2", except(0, program+"; exit $?", python+program))...).exits(0).prints(sums(2)...)
	})
}

func TestScriptMayUseTheUsualDescriptorsAroundAnMPIProgram(t *testing.T) {
	eachPlace(t, []library{mpich5}, func(t *testing.T, lib library, p place) {
		wrapper := script("exec 3>&1 4>&2 5>/dev/null 7<&0 8>&1 9>lock; " + lib.program(t, "allreduce") + " >/dev/null; echo status $? >&3")
		p.golaunch(t, 2, wrapper...).exits(0).prints("status 0", "status 0")
	})
}

func TestProgramThatItsWrapperHasLeftBehindIsWarnedOf(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		// The child begins once the rank's end of its input is closed.
		j := p.golaunch(t, 1, "bash", "--norc", "-c", "exec 3> >(cat; sleep 0.2; probe pmi init)")
		j.exits(0).warns("rank 0 exited before its MPI program had begun")
	})
}

func TestMPIChildCanRunCatOnEveryRank(t *testing.T) {
	eachPlace(t, []library{mpich4, mpich5, openmpi5}, func(t *testing.T, lib library, p place) {
		want := append(slices.Repeat([]string{"cat exited 0"}, 4), "from stdin")
		p.golaunch(t, 4, lib.program(t, "fork")).input("from stdin\n").exits(0).prints(want...)
	})
}

func TestMPIAbortSetsTheStatus(t *testing.T) {
	eachPlace(t, libraries, func(t *testing.T, lib library, p place) {
		j := p.golaunch(t, 2, lib.program(t, "quit"), "abort").exits(42).reports(p.blame(1, 2), "MPI_Abort")
		if strings.HasPrefix(lib.name, "openmpi") { // as under its mpirun, which gives ranks a terminal
			j.prints("unflushed")
		}
	})
}

func TestAbortThatStandsForFortransStopIsNoFailure(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		said         string
		code, status int
	}{{"STOP ", 0, 0}, {"STOP 3", 3, 3}, {"STOP in readmesh", 0, 1}, {"no TSTOP", 0, 1}} {
		abort := fmt.Sprintf("echo '%s' >&2; exec probe pmi init 'send=cmd=abort exitcode=%d' hang", c.said, c.code)
		j := golaunch(t, with("-np 2 --max-restarts 1", except(1, abort, forever))...).exits(c.status)
		if c.status == 0 {
			j.omits("golaunch:")
		}
	}
}

func TestGlobalExitOfOpenSHMEMIsNoFailure(t *testing.T) {
	each(t, []library{openmpi4}, func(t *testing.T, _ library) {
		program := filepath.Join(binDir(), "shmem")
		if out, err := exec.CommandContext(t.Context(), testenv.Program(t, "oshcc"), "-o", program, "testdata/shmem.c").CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		golaunch(t, "-np", "2", "--grace", "1h", "--max-restarts", "1", program).exits(0).omits("golaunch:").
			prints("unflushed", "unflushed") // it reaches Open MPI only through another library
	})
}

func TestOpenMPIProgramThatAnMPICHRankStartsIsWarnedOf(t *testing.T) {
	each(t, []library{openmpi5}, func(t *testing.T, lib library) {
		program := lib.program(t, "init")
		golaunch(t, "-np", "2", "sh", "-c", "probe pmi init; $0", program).exits(0).warns("leave pmix out")
		golaunch(t, "-np", "2", "sh", "-c", "probe pmi init finalize; $0", program).exits(0).omits("golaunch:")
	})
}

func TestRankThatExplainsAnAgreedErrorIsAwaitedAndBlamed(t *testing.T) {
	t.Parallel()
	const explains = `probe pmi init finalize; probe await pid; while kill -0 $(cat pid) 2>/dev/null; do sleep 0.01; done; sleep 0.1; echo lost atoms >&2; echo bye 0 >&2; exit 1`
	ranks := except(0, explains, "probe pmi init finalize; echo bye 1 >&2; echo $$ >new; mv new pid; exit 1")
	recorded(golaunch(t, with("-np 2", ranks)...)).exits(1).says("lost atoms").blamesRank(0)
	ranks = except(0, explains, "probe pmi init finalize; echo full >&2; echo $$ >new; mv new pid; exit 1")
	recorded(golaunch(t, with("-np 2", ranks)...)).exits(1).says("full").blamesRank(1)
}

func TestRankThatAbortsACopyOfTheWorldIsBlamed(t *testing.T) {
	each(t, []library{mpich4, mpich5, openmpi5}, func(t *testing.T, lib library) {
		program := lib.program(t, "library")
		recorded(golaunch(t, "-np", "3", program, "abort")).exits(42).blamesRank(2)
		recorded(golaunch(t, "-np", "3", program, "error")).blamesRank(2)
	})
}

func TestFatalErrorOfMPIIsTheRanksException(t *testing.T) {
	each(t, libraries, func(t *testing.T, lib library) {
		j := recorded(golaunch(t, "-np", "2", lib.program(t, "library"), "world"))
		if j.blamesRank(1); j.report().Cause.Exception.Type != "MPI error" {
			j.fatalf("the cause is %+v", j.report().Cause)
		}
	})
}

func TestSilentExitYieldsOnlyToAnAbortWithItsCode(t *testing.T) {
	t.Parallel()
	const line = "Abort(1007339527) on node 1 (rank 1 in comm 496): Fatal error in internal_Send: Invalid rank"
	for code, culprit := range map[int]int{7: 1, 8: 0} {
		ranks := except(1, "echo '"+line+"' >&2; touch said; "+forever, fmt.Sprint("probe pmi init; probe await said; exit ", code))
		recorded(golaunch(t, with("-np 2", ranks)...)).exits(code).blamesRank(culprit)
	}
	handler := except(1, `trap "echo '`+line+`' >&2; exit 7" TERM; touch ready; while :; do sleep 0.05; done`, "probe pmi init; probe await ready; exit 7")
	recorded(golaunch(t, with("-np 2", handler)...)).exits(7).blamesRank(0)
}

func (j *job) blamesRank(rank int) {
	j.t.Helper()
	if cause := j.report().Cause; cause == nil || *cause.Rank != rank {
		j.fatalf("the cause is not rank %d", rank)
	}
}

func TestMPIRankThatSkipsFinalizeFailsTheJob(t *testing.T) {
	eachPlace(t, []library{mpich4, mpich5, openmpi5}, func(t *testing.T, lib library, p place) {
		p.golaunch(t, 2, lib.program(t, "quit"), "desert").exits(1).reports(p.blame(1, 2))
	})
}

func TestMPIOverPMI2(t *testing.T) {
	eachPlace(t, []library{mvapich}, func(t *testing.T, lib library, p place) {
		want := sums(4)
		if p.remote {
			want = sums(2, 2)
		}
		p.golaunch(t, 4, lib.program(t, "allreduce")).setenv("MPIR_CVAR_PMI_VERSION=2").exits(0).prints(want...)
	})
}

func TestSlurmsPMI2ClientIsServed(t *testing.T) {
	eachPlace(t, []library{{Library: tools.PMI2, name: "libpmi2"}}, func(t *testing.T, lib library, p place) {
		var want []string
		for rank := range 4 {
			leader := 0
			if p.remote {
				leader = rank / 2 * 2
			}
			want = append(want, fmt.Sprintf("rank %d of 4: next said from;%d, leader is %d, name is port-of-0", rank, (rank+1)%4, leader))
		}
		p.golaunch(t, 4, lib.program(t, "pmi2")).succeeds().prints(want...)
	})
}

func TestMPISessionsMakeCommunicators(t *testing.T) {
	eachPlace(t, []library{openmpi5}, func(t *testing.T, lib library, p place) {
		j := p.golaunch(t, 4, lib.program(t, "sessions"))
		j.exits(0).prints("rank 0: all 10, half 4", "rank 1: all 10, half 6", "rank 2: all 10, half 4", "rank 3: all 10, half 6")
	})
}

func TestPythonPoolSpawnsItsWorkers(t *testing.T) {
	each(t, oneOfEachFamily, func(t *testing.T, lib library) {
		needHosts(t)
		needFiles(t, lib.python)
		source, err := os.ReadFile("testdata/pool.py")
		check(t, err)
		j := golaunch(t, "-np", "1", "-H", "node1:1,node2:2", lib.python, "pool.py").write("pool.py", string(source))
		j.setenv(quietUCX).exits(0).prints("2 workers on node2: [0, 1, 4, 9, 16, 25]")
	})
}

func TestOpenMPIsHelpTextIsShownOnce(t *testing.T) {
	eachPlace(t, []library{openmpi5}, func(t *testing.T, lib library, p place) {
		// Every rank warns of the subnet, and goes on without it.
		j := p.golaunch(t, 4, lib.program(t, "allreduce")).setenv("OMPI_MCA_btl_tcp_if_exclude=lo,10.0.0.0").exits(0)
		if n := strings.Count(j.stderr.String(), "An invalid value was given"); n != 1 {
			j.fatalf("the warning came %d times, want once", n)
		}
	})
}

func TestOnlyAnOversubscribedHostsRanksYield(t *testing.T) {
	t.Parallel()
	needHosts(t)
	const yield = "OMPI_MCA_mpi_yield_when_idle"
	crowd := runtime.NumCPU() + 1
	args := strings.Fields(fmt.Sprintf("-H node1:1,node2:%d probe describe", crowd))
	for rank, d := range golaunch(t, args...).describes(1 + crowd) {
		for _, name := range []string{yield, "MPIR_CVAR_ENABLE_HEAVY_YIELD", "I_MPI_THREAD_YIELD"} {
			if got := d.getenv(name); (got != "") != (d.Host == "node2") {
				t.Errorf("rank %d on %s has %s=%q", rank, d.Host, name, got)
			}
		}
	}
	for _, d := range golaunch(t, args...).setenv(yield + "=0").describes(1 + crowd) {
		wantVariables(t, d, map[string]string{yield: "0"})
	}
}

func TestRankThatLeftIsBlamedForBeingUnreachable(t *testing.T) {
	t.Parallel()
	const fails = `echo 'Abort(1) on node 0 (rank 0 in comm 0): Fatal error in internal_Init: Other MPI error, error stack:
initial_address_exchange(145).:  ucx function returned with failed status(Destination is unreachable)' >&2; exit 15`
	ranks := except(0, "probe pmi init; probe await pid; while kill -0 $(cat pid) 2>/dev/null; do sleep 0.01; done; sleep 0.3; "+fails, "probe pmi init; echo $$ >new; mv new pid")
	recorded(golaunch(t, with("-np 2", ranks)...)).exits(1).blamesRank(1)
	recorded(golaunch(t, script("probe pmi init; "+fails)...)).exits(15).blamesRank(0)
}
