package scheduler

import (
	"maps"
	"slices"
	"strings"
	"testing"
)

func TestSrunGetsNothingThatDescribesTheTasksOrTheHead(t *testing.T) {
	kept := strings.Fields("PATH=/bin HOME=/home/kim SLURM_CONF=/etc/s.conf")
	dropped := strings.Fields(`SLURM_JOB_ID=7 SLURM_JOB_NODELIST=ash SLURM_NTASKS=8 SRUN_CPUS_PER_TASK=2
		SLURM_LABELIO=1 CUDA_VISIBLE_DEVICES=3 HOSTNAME=ash SSH_CONNECTION=x`)
	if job := NewSlurmJob(slices.Concat(dropped, kept)); job.ID != "7" || !slices.Equal(job.Env, kept) {
		t.Errorf("got job %s with %q; want job 7 with %q", job.ID, job.Env, kept)
	}
}

// Srun would ask for a new allocation.
func TestNodeListWithoutAnIDIsNoJob(t *testing.T) {
	if job := NewSlurmJob([]string{"SLURM_JOB_NODELIST=ash"}); job != nil {
		t.Errorf("got the job %q", job.ID)
	}
}

func TestGPUsAreCountedForEachNode(t *testing.T) {
	got, err := parseGPUs(`JobId=7 JobName=Nodes=oak GRES=gpu:9
   NumNodes=5 NumCPUs=10
   JOB_GRES=gpu:9
     Nodes=g[1-2] CPU_IDs=0-1,4 Mem=0 GRES=gpu:2(IDX:0,3)
     Nodes=g3 CPU_IDs=0-1 Mem=0 GRES=gpu:a100:1(IDX:0),nic:4(IDX:0-3),gpu:1g.5gb:3(IDX:1-3)
     Nodes=g4 CPU_IDs=0-1 Mem=0 GRES=gpu:1
     Nodes=c1 CPU_IDs=0-1 Mem=0 GRES=
`)
	if want := map[string]int{"g1": 2, "g2": 2, "g3": 4, "g4": 1}; !maps.Equal(got, want) || err != nil {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
	if got, err := parseGPUs("Nodes=g1 GRES_IDX=gpu(IDX:0)"); err == nil {
		t.Errorf("got %v from an unknown form; want an error", got)
	}
}
