//go:build linux

package test

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"
)

func TestSpawnedWorkersException(t *testing.T) {
	each(t, oneOfEachFamily, func(t *testing.T, lib library) {
		needHosts(t)
		worker := compileCXX(t, "worker", "-isystem", filepath.Dir(lib.Header), lib.File, "-Wl,-rpath,"+filepath.Dir(lib.File))
		parent := filepath.Join(filepath.Dir(worker), "parent")
		check(t, lib.Compile(parent, "testdata/fail/parent.c"))
		launch := func(t *testing.T, args ...string) *job {
			return recorded(golaunch(t, with("-np 1 -H node1,node2", args)...)).setenv(quietUCX)
		}

		for _, when := range []string{"before", "after"} {
			t.Run(when+" init ends the run", func(t *testing.T) {
				j := launch(t, parent, worker, when).exits(134)
				j.says("rank 0 of job 1 on node2 failed: std::runtime_error: no engine "+when+" MPI_Init", "job 1 was spawned by job 0")
				if cause := j.blames("signal", 0, "node2"); cause.Job != 1 || cause.Exception.Message != "no engine "+when+" MPI_Init" {
					j.fatalf("the cause is %+v", cause)
				}
			})
		}
		t.Run("reaches a C parent that carries on", func(t *testing.T) {
			j := launch(t, "--keep-going", parent, worker, "before", "never").exits(134).leaves("succeeded", "failed", "succeeded")
			line, rest, _ := strings.Cut(j.stdout.String(), "\n")
			var told failure
			if err := json.Unmarshal([]byte(line), &told); err != nil || rest != "met a worker\n" {
				j.fatalf("want a line of JSON (%v), and then a second worker", err)
			}
			cause := j.says().blames("signal", 0, "node2")
			told.Rank, cause.Rank = nil, nil
			if told != cause || told.Exception.Message != "no engine before MPI_Init" {
				j.fatalf("the parent was told %+v, and the cause is %+v", told, cause)
			}
		})
		t.Run("reaches a Python parent", func(t *testing.T) {
			needFiles(t, lib.python)
			j := launch(t, "--keep-going", lib.python, "parent.py", worker, "before").copyOf("parent.py")
			j.exits(134).prints("std::runtime_error: no engine before MPI_Init").leaves("succeeded", "failed")
		})
		t.Run("is absent when the program is", func(t *testing.T) {
			j := launch(t, parent, "./absent", "never").exits(0)
			var told failure
			if err := json.Unmarshal([]byte(j.stdout.String()), &told); err != nil || told.Kind != "host" || told.ExitCode != 127 {
				j.fatalf("the parent was told %+v (%v)", told, err)
			}
		})
	})
}
