//go:build linux

package test

import "testing"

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
