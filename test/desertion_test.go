//go:build linux

package test

import (
	"testing"

	"github.com/golaunch/golaunch/internal/testenv"
)

func TestRankThatABarrierNeedsMayNotLeave(t *testing.T) {
	const barrier = "exec probe pmi init barrier finalize"
	for name, command := range map[string][]string{
		"before the barrier": except(3, "true", barrier),
		"after init":         except(3, "probe pmi init", barrier),
		"while others wait":  except(3, "probe await 0 1 2", "exec probe pmi init send=cmd=barrier_in touch=$GOLAUNCH_RANK hang"),
	} {
		t.Run(name, func(t *testing.T) {
			everywhere(t, func(t *testing.T, p place) {
				// The flag turns the other rule off, so only this one can end the job.
				p.golaunch(t, 4, with("--allow-early-exit", command)...).exits(1).reports(p.blame(3, 4))
			})
		})
	}
}

func TestRankMayNotLeaveOthersInsideMPI(t *testing.T) {
	for name, deserter := range map[string]string{
		"never initialised": "probe await inside",
		"never finalized":   "probe pmi init await=inside",
	} {
		t.Run(name, func(t *testing.T) {
			everywhere(t, func(t *testing.T, p place) {
				p.golaunch(t, 2, except(1, deserter, "exec probe pmi init touch=inside hang")...).exits(1).reports(p.blame(1, 2))
			})
		})
	}
}

func TestReportQuotesWhyARankHasLeftMPI(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		j := p.golaunch(t, 2, except(1, "echo STOP no input >&2; probe pmi init", "exec probe pmi init barrier")...)
		j.exits(1).reports(p.blame(1, 2), "without calling MPI_Finalize", "its last lines on stderr:\n    STOP no input\n")
	})
}

func TestEarlyExitThatIsNoDesertion(t *testing.T) {
	// The rank that stays does so for longer than the rule's three seconds.
	const linger = "await=left sleep=4s say=stayed"
	for name, args := range map[string][]string{
		"allowed by the flag":   with("--allow-early-exit", except(1, "probe pmi init touch=left", "probe pmi init "+linger+" finalize")),
		"it finalized":          except(1, "probe pmi init finalize touch=left", "probe pmi init "+linger+" finalize"),
		"the others finalized":  except(1, "probe pmi init await=finalized touch=left", "probe pmi init finalize touch=finalized "+linger),
		"nobody is an MPI rank": except(1, "touch left", "probe pmi "+linger),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			golaunch(t, with("-np 2", args)...).succeeds().prints("stayed")
		})
	}
}

func TestScriptsThatRunDifferentMPIProgramsAreWarnedOf(t *testing.T) {
	testenv.Long(t, "ten seconds in which nothing happens")
	t.Parallel()
	const whole, waits = "probe pmi init finalize; ", "probe pmi init await=end finalize"
	for want, command := range map[string][]string{
		"has left its MPI program 2 without MPI_Finalize, and begun another": except(1, whole+"probe pmi init; "+waits, whole+waits),
		"has exited without running its MPI program 2":                       except(1, whole+"true", whole+waits),
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			j := golaunch(t, with("-np 3", command)...).start().awaitReport("may wait")
			j.write("end", "").exits(0).warns("rank 1 on ", want, "so ranks 0, 2 may wait")
		})
	}
	// A rank may be slow to begin its next program, and all may skip MPI_Finalize.
	for name, command := range map[string][]string{
		"slow":      except(1, whole+"sleep 11; "+whole+"true", whole+"probe pmi init sleep=11s finalize"),
		"all alike": script("probe pmi init; probe pmi init sleep=11s finalize"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			golaunch(t, with("-np 2", command)...).succeeds()
		})
	}
}
