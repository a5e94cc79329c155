package cli

import "testing"

func TestNodesLimitTheJobAndNotThePoolThatItStarts(t *testing.T) {
	t.Setenv("GOLAUNCH_STATUS_DIR", t.TempDir()+"/status")
	o := mustPrepare(t, "--pool absent -H ash,elm,oak --nnodes 2 a")
	if job, pool := o.Job.Hosts, o.PoolSpec().Hosts; len(job) != 2 || len(pool) != 3 {
		t.Errorf("the job has %v, and the pool %v", job, pool)
	}
}
