//go:build linux

package test

import (
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/test/internal/tools"
)

// A library is a build of MPI that the tests run programs against.
type library struct {
	name    string
	include string // the folder of mpi.h
	file    string // the shared library
	oneHost bool   // it does not work across hosts
}

var libraries = []library{
	{
		name:    "mpich4",
		include: debian("/usr/include/*/mpich"),
		file:    debian("/usr/lib/*/libmpich.so"),
		oneHost: true, // it hangs there at random, under its own launcher too
	},
	{
		name:    "mpich5",
		include: tools.Conda("mpich") + "/include",
		file:    tools.Conda("mpich") + "/lib/libmpi.so",
	},
}

// debian fills in the architecture's name, which is the star in pattern.
func debian(pattern string) string {
	if paths, _ := filepath.Glob(pattern); len(paths) > 0 {
		return paths[0]
	}
	return pattern
}

// MPI ranks spin while they wait, so such jobs take turns at the cores.
var spinning sync.Mutex

// eachLibrary runs test once for each library and place, with the path of the
// named program from testdata.
func eachLibrary(t *testing.T, program string, test func(t *testing.T, p place, path string)) {
	t.Parallel()
	for _, lib := range libraries {
		t.Run(lib.name+"/local", func(t *testing.T) {
			test(t, place{}, lib.prepare(t, program))
		})
		if !lib.oneHost {
			t.Run(lib.name+"/ssh", func(t *testing.T) {
				needHosts(t)
				test(t, place{remote: true}, lib.prepare(t, program))
			})
		}
	}
}

// prepare returns the path of testdata/program.c, compiled for the library.
// No other MPI test runs from then until t ends.
func (lib library) prepare(t *testing.T, program string) string {
	t.Helper()
	for _, file := range []string{lib.include + "/mpi.h", lib.file} {
		if _, err := os.Stat(file); err != nil {
			testenv.Missing(t, file)
		}
	}
	gcc := testenv.Program(t, "gcc")
	spinning.Lock()
	t.Cleanup(spinning.Unlock)

	path := filepath.Join(binDir(), program+"-"+lib.name)
	if _, err := os.Stat(path); err != nil {
		check(t, tools.Run(exec.Command(gcc, "-Wall", "-Werror", "-o", path, "testdata/"+program+".c",
			"-isystem", lib.include, lib.file, "-Wl,-rpath,"+filepath.Dir(lib.file))))
	}
	return path
}
