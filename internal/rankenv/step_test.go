package rankenv

import (
	"slices"
	"strings"
	"testing"
)

func TestWhatChangedOnANodeStaysTheNodes(t *testing.T) {
	const function = "BASH_FUNC_module%%=()" // which dash drops
	srun := strings.Fields("HOME=/home/kim MINE=1 TMPDIR=/ash UNWANTED=1 SHLVL=2 NOT_IN_JOB_ENV=1 OVERRIDDEN=process " + function)
	given, _ := Lookup(ForStep(srun, nil), givenVar)
	task := strings.Fields(`HOME=/home/kim MINE=1 TMPDIR=/elm SHLVL=3 NOT_IN_JOB_ENV=1 OVERRIDDEN=process SLINGSHOT_VNIS=7
		CUDA_VISIBLE_DEVICES=0,1 SLURM_TMPDIR=/local SLURM_JOB_NAME=golaunch SLURM_PROCID=1 SLURM_PTY_PORT=0 SSH_ASKPASS_REQUIRE=never ` + givenVar + "=" + given)
	head := strings.Fields(`HOME=/home/kim MINE=1 TMPDIR=/ash UNWANTED=1 SHLVL=2 OVERRIDDEN=job
		CUDA_VISIBLE_DEVICES=1 SLURM_JOB_NAME=mine ` + function)
	const both = "HOME=/home/kim MINE=1 TMPDIR=/elm SHLVL=2 OVERRIDDEN=job SLINGSHOT_VNIS=7 SLURM_TMPDIR=/local SLURM_JOB_NAME=mine " + function
	for remote, gpus := range map[bool]string{true: "0,1", false: "1"} {
		got, want := InStep(head, task, remote), append(strings.Fields(both), "CUDA_VISIBLE_DEVICES="+gpus)
		slices.Sort(got)
		if slices.Sort(want); !slices.Equal(got, want) {
			t.Errorf("remote is %v:\n got %q\nwant %q", remote, got, want)
		}
	}
}

func TestScriptOverridesWhatItBeganWith(t *testing.T) {
	script := strings.Fields("THREADS=1 UNWANTED=1 CUDA_VISIBLE_DEVICES=0 SLURM_JOB_GPUS=0 TMPDIR=/ash VNI=batch")
	head := strings.Fields("THREADS=8 SLURM_JOB_GPUS=0 TMPDIR=/mine VNI=batch")
	lists := ForStep(strings.Fields("THREADS=8 TMPDIR=/mine VNI=batch"), script)[3:]
	for _, c := range []struct {
		remote     bool
		task, want string
	}{
		{false, "TMPDIR=/ash", "TMPDIR=/mine"},
		{true, "TMPDIR=/elm", "TMPDIR=/elm CUDA_VISIBLE_DEVICES=0"},
	} {
		got := InStep(head, append(strings.Fields("THREADS=1 UNWANTED=1 CUDA_VISIBLE_DEVICES=0 VNI=step "+c.task), lists...), c.remote)
		want := strings.Fields("THREADS=8 SLURM_JOB_GPUS=0 VNI=step " + c.want)
		slices.Sort(got)
		if slices.Sort(want); !slices.Equal(got, want) {
			t.Errorf("remote is %v:\n got %q\nwant %q", c.remote, got, want)
		}
	}
}
