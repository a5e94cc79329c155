package scheduler

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/golaunch/golaunch/internal/hostlist"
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
	got, err := parseGPUs("7", `JobId=8 ArrayJobId=7 ArrayTaskId=0
     Nodes=g[1-2] CPU_IDs=2-3 Mem=0 GRES=gpu:2(IDX:1-2)

JobId=7 JobName=Nodes=oak GRES=gpu:9
   NumNodes=5 NumCPUs=10
   JOB_GRES=gpu:9
     Nodes=g[1-2] CPU_IDs=0-1,4 Mem=0 GRES=gpu:2(IDX:0,3)
     Nodes=g3 CPU_IDs=0-1 Mem=0 GRES=gpu:a100:1(IDX:0),nic:4(IDX:0-3),gpu:1g.5gb:3(IDX:1-3)
     Nodes=g4 CPU_IDs=0-1 Mem=0 GRES=gpu:1
     Nodes=c1 CPU_IDs=0-1 Mem=0 GRES=

JobId=70 ArrayJobId=7 ArrayTaskId=1
     Nodes=g4 CPU_IDs=2-3 Mem=0 GRES=gpu:1
`)
	if want := map[string]int{"g1": 2, "g2": 2, "g3": 4, "g4": 1}; !maps.Equal(got, want) || err != nil {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
	if got, err := parseGPUs("7", "JobId=7\nNodes=g1 GRES_IDX=gpu(IDX:0)"); err == nil {
		t.Errorf("got %v from an unknown form; want an error", got)
	}
}

func TestNodeListIsShortAndNamesTheSameNodes(t *testing.T) {
	if got, want := nodeList(strings.Fields("g08 g09 g10 g12 c9 c10 head 7")), "g[08-10],g12,c[9-10],head,7"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		var nodes []string
		for _, format := range []string{"g%d", "g0%02d", "r1n%d", "x%d-ib"} {
			for n := range 12 {
				if random.IntN(4) > 0 {
					nodes = append(nodes, fmt.Sprintf(format, n))
				}
			}
		}
		if got, err := hostlist.Expand(nodeList(nodes)); !slices.Equal(got, nodes) {
			t.Fatalf("%v became %s, which is %v, %v", nodes, nodeList(nodes), got, err)
		}
	}
}

func TestOnlyANumberedStepOrARankIsInAStep(t *testing.T) {
	for pair, want := range map[string]bool{
		"SLURM_STEP_ID=0": true, "GOLAUNCH_RANK=0": true, "SLURM_STEP_ID=4294967290": false, "SLURM_STEP_ID=-6": false, "A=1": false,
	} {
		if got := NewSlurmJob([]string{"SLURM_JOB_ID=7", "SLURM_JOB_NODELIST=ash", pair}).InStep; got != want {
			t.Errorf("with %s, InStep is %v", pair, got)
		}
	}
}

func TestPortRangeIsReadFromTheConfiguration(t *testing.T) {
	for text, want := range map[string][2]int{
		"SrunEpilog = x\nSrunPortRange           = 60001-60008\n": {60001, 60008},
		"SrunPortRange = 0-0\n":                                   {}, "SrunPortRange = 9-70000\n": {}, "SrunPortRange = 9-3\n": {}, "": {},
	} {
		if first, last := parsePortRange(text); [2]int{first, last} != want {
			t.Errorf("%q gave %d-%d", text, first, last)
		}
	}
}

func FuzzScontrolOutput(f *testing.F) {
	f.Add("JobId=7 x\n Nodes=g[1-2] GRES=gpu:2(IDX:0)\nSrunPortRange = 1-2\n")
	f.Fuzz(func(t *testing.T, text string) {
		if gpus, err := parseGPUs("7", text); (gpus == nil) == (err == nil) {
			t.Errorf("got %v and %v", gpus, err)
		}
		if first, last := parsePortRange(text); first < 0 || first > last || last > 65535 {
			t.Errorf("got ports %d-%d", first, last)
		}
	})
}
