package cli

import "testing"

func TestNodesLimitTheJobAndNotThePoolThatItStarts(t *testing.T) {
	t.Setenv("GOLAUNCH_STATUS_DIR", t.TempDir()+"/status")
	o := mustPrepare(t, "--pool absent -H ash,elm,oak --nnodes 2 a")
	if job, pool := o.Job.Hosts, o.PoolSpec().Hosts; len(job) != 2 || len(pool) != 3 {
		t.Errorf("the job has %v, and the pool %v", job, pool)
	}
}

func TestOnlyARangeOfNodesAmongNamedHostsHasHostsWaiting(t *testing.T) {
	for flags, want := range map[string]bool{"-H ash,elm,oak --nnodes 2:2": true, "-H ash,elm,oak --nnodes 2": false, "--nnodes 1:2": false} {
		if got := mustPrepare(t, flags+" --max-restarts 1 a").Job.ReadHosts != nil; got != want {
			t.Errorf("%s: that a restart looks at the list is %v", flags, got)
		}
	}
}
