//go:build linux

package test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/test/internal/proc"
	"github.com/golaunch/golaunch/test/internal/tools"
)

// instead has the job run another program in golaunch's place.
func (j *job) instead(program string) *job {
	j.Path, j.Args[0] = program, program
	return j
}

func TestExampleCountsPrimes(t *testing.T) {
	each(t, []library{mpich5}, func(t *testing.T, lib library) {
		needHosts(t)
		testenv.Program(t, "gcc")
		j := place{remote: true}.golaunch(t, 4, "./primes").setenv(quietUCX)
		check(t, lib.Compile(j.path("primes"), "../examples/mpi/primes.c"))
		j.exits(0).prints("4 ranks found 78498 primes below 1000000")
	})
}

func TestExampleParentLearnsWhatItsWorkerThrew(t *testing.T) {
	each(t, []library{mpich5}, func(t *testing.T, lib library) {
		j := golaunch(t, "--keep-going", "-np", "1", "./parent", "gpu.plan", "cpu.plan").setenv(quietUCX)
		check(t, tools.Run(exec.Command(testenv.Program(t, "g++"), "-Wall", "-Werror", "-o", j.path("worker"), "../examples/spawn/worker.cpp",
			"-isystem", filepath.Dir(lib.Header), lib.File, "-Wl,-rpath,"+filepath.Dir(lib.File))))
		check(t, lib.Compile(j.path("parent"), "../examples/spawn/parent.c"))
		lines := j.exits(134).stdout.lines()
		if len(lines) != 2 || !strings.Contains(lines[0], `"gpu.plan is for another device"`) || lines[1] != "cpu.plan gave 42" {
			j.fatalf("want the first worker's exception, and then the second's answer")
		}
	})
}

func TestExampleTrainsToTheSameWeightsThroughFailures(t *testing.T) {
	t.Parallel()
	python := tools.Conda("torch") + "/bin/python"
	needFiles(t, python)
	doomed := newHost(t)
	spinning.Lock() // loading torch takes the cores as MPI does
	defer spinning.Unlock()
	train := func(flags string) *job {
		j := golaunch(t, with(flags, []string{python, "train.py", "."})...)
		return j.write("train.py", readText(t, "../examples/torch/train.py"))
	}
	calm := train("-H node1,node2").exits(0)
	result := calm.stdout.lines()[len(calm.stdout.lines())-1]
	var loss float64
	if _, err := fmt.Sscanf(result, "loss %f,", &loss); err != nil || loss > 0.5 {
		calm.fatalf("the model has learnt nothing")
	}

	j := train("--max-restarts 2 --spare-hosts node2 -H node1," + doomed.Name)
	// Opening a named pipe blocks, so training cannot get past these checkpoints.
	draft := func(step int) string { return j.path(fmt.Sprintf("%06d.draft", step)) }
	for _, step := range []int{40, 80} {
		check(t, unix.Mkfifo(draft(step), 0o666))
		check(t, unix.Chmod(draft(step), 0o666))
	}
	j.start()
	isRank := func(p proc.Process) bool { return isDaemon(p.Parent()) }
	interrupt := func(saved int, victim func(proc.Process) bool) {
		j.await(1, "saved step "+strconv.Itoa(saved))
		signalling(isRank, unix.SIGSTOP)(t, doomed) // holds the job in the pipe's stead
		check(t, unix.Unlink(draft(saved+20)))
		signalling(victim, unix.SIGKILL)(t, doomed)
	}
	interrupt(20, isRank)
	interrupt(60, isDaemon)

	lines := j.exits(0).reports(doomed.Name).stdout.lines()
	if strings.Count(j.stdout.String(), "starting after") != 3 || strings.Count(j.stdout.String(), "starting after step 0") != 1 {
		j.fatalf("want one start from nothing, and two from checkpoints")
	}
	if !slices.Contains(lines, result) {
		j.fatalf("want %q, as without failures", result)
	}
}

func TestExampleOrchestratorMovesJobsOffABadHost(t *testing.T) {
	t.Parallel()
	bad := newHost(t)
	check(t, bad.StopSSH())
	program := filepath.Join(headDir, "orchestrator")
	check(t, tools.Build(program, "../examples/orchestrator"))

	// Each job waits for the other, so they must run side by side.
	j := golaunch(t, bad.Name+",node1,node2", "touch a; probe await b; echo done", "touch b; probe await a; echo done").instead(program)
	j.exits(0).prints("job 0: done", "job 1: done").reports("goes on without host " + bad.Name)

	// The parent of a rank is its daemon.
	j = golaunch(t, "node1,node2", "mkdir first 2>/dev/null && kill -9 $PPID && sleep 100; echo done").instead(program)
	j.exits(0).prints("job 0: done").reports("job 0 starts again, after host node1")

	golaunch(t, "node1,node2", "echo tried; exit 3").instead(program).exits(1).prints("job 0: tried").reports("job 0: rank 0 on node1")
	golaunch(t, bad.Name, "true", "true").instead(program).exits(1).reports("job 0: host "+bad.Name, "job 1: host "+bad.Name)
}
