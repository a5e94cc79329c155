//go:build linux

package test

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/golaunch/golaunch/test/internal/tools"
)

const fabricKey = "OMPI_MCA_orte_precondition_transports"

func TestRunHasOneOmniPathKey(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		const (
			show  = "echo $" + fabricKey + "; "
			spawn = "mcmd=spawn\nnprocs=1\nexecname=sh\ntotspawns=1\nspawnssofar=1\nargcnt=1\narg1=child\nendcmd"
		)
		run := func(env ...string) []string {
			j := p.golaunch(t, 2, except(0,
				show+"exec probe pmi init 'ask="+spawn+"' barrier finalize >/dev/null", show+"exec probe pmi init barrier finalize")...)
			keys := j.write("child", show+"exec probe pmi init finalize").setenv(env...).succeeds().stdout.lines()
			if len(keys) != 3 || len(slices.Compact(slices.Clone(keys))) != 1 {
				j.fatalf("want one key from two ranks and a child")
			}
			return keys
		}
		first, second := run()[0], run()[0]
		if first == second || !regexp.MustCompile(`^[0-9a-f]{16}-[0-9a-f]{16}$`).MatchString(first) {
			t.Errorf("two runs have the keys %q and %q", first, second)
		}
		if got := run(fabricKey + "=" + first)[0]; got != first {
			t.Errorf("the user's key %q became %q", first, got)
		}
	})
}

func TestNestedRunHasAnOmniPathKeyOfItsOwn(t *testing.T) {
	t.Parallel()
	j := golaunch(t, script("printenv "+fabricKey+"; "+built(t).checked+" printenv "+fabricKey)...).succeeds()
	if keys := j.stdout.lines(); len(keys) != 2 || keys[0] == keys[1] {
		j.fatalf("want two keys")
	}
}

func TestIntelMPIIsNotSentToSlurmsLibrary(t *testing.T) {
	each(t, []library{intel}, func(t *testing.T, lib library) {
		slurms := filepath.Join(filepath.Dir(tools.PMI2.File), "libpmi.so.0")
		needFiles(t, slurms)
		const name = "I_MPI_PMI_LIBRARY"
		golaunch(t, "-np", "2", lib.program(t, "allreduce")).setenv(name + "=" + slurms).succeeds().prints(sums(2)...)
		golaunch(t, "-x", name, "printenv", name).setenv(name + "=forced").succeeds().prints("forced")
	})
}

func TestRanksAreToldOfTheirProgramsAsByMpirun(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		j := p.golaunch(t, 1, strings.Fields("probe describe a : -np 1 -wdir / probe describe b c")...)
		for rank, d := range j.describes(2) {
			wantVariables(t, d, map[string]string{
				"OMPI_NUM_APP_CTX": "2", "OMPI_APP_CTX_NUM_PROCS": "1 1", "OMPI_FIRST_RANKS": "0 1",
				"OMPI_COMMAND": "probe", "OMPI_ARGV": []string{"describe a", "describe b c"}[rank], "OMPI_MCA_initial_wdir": d.Dir,
			})
		}
	})
}

// OMPI_ARGV repeats the arguments, and one variable may hold 128 KiB at most.
func TestLongCommandLineStillStarts(t *testing.T) {
	t.Parallel()
	args := slices.Repeat([]string{strings.Repeat("a", 1000)}, 200)
	golaunch(t, append(script("echo $#"), args...)...).succeeds().prints("199")
}

// A rank has variables of an mpirun that is not there, and its children inherit them.
func TestRankCanStartOpenMPIOfItsOwn(t *testing.T) {
	each(t, []library{openmpi4, openmpi5}, func(t *testing.T, lib library) {
		mpirun := "/usr/bin/mpirun.openmpi"
		if lib == openmpi5 {
			mpirun = tools.Conda("openmpi") + "/bin/mpirun"
		}
		needFiles(t, mpirun)
		program := lib.program(t, "allreduce")
		golaunch(t, mpirun, "--oversubscribe", "-np", "2", program).exits(0).prints(sums(2)...)
		golaunch(t, "bash", "-c", "unset ${!PMIX_@} OMPI_MCA_schizo; exec "+program).exits(0).prints(sums(1)...)
	})
}
