//go:build linux

package test

import (
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/test/internal/tools"
)

// A library is a build of MPI that the tests run programs against.
type library struct {
	tools.Library
	name    string
	oneHost bool   // it does not work across hosts
	python  string // one whose mpi4py uses the library, if any
}

var (
	// Across hosts it hangs at random, under its own launcher too.
	mpich4   = library{Library: tools.MPICH4, name: "mpich4", oneHost: true}
	mpich5   = library{Library: tools.MPICH5, name: "mpich5", python: tools.Conda("mpich") + "/bin/python"}
	mvapich  = library{Library: tools.MVAPICH, name: "mvapich"}
	intel    = library{Library: tools.IntelMPI, name: "intel"}
	openmpi4 = library{Library: tools.OpenMPI4, name: "openmpi4"}
	openmpi5 = library{Library: tools.OpenMPI5, name: "openmpi5", python: tools.Conda("openmpi") + "/bin/python"}

	libraries = []library{mpich4, mpich5, mvapich, intel, openmpi4, openmpi5}
	// MPICH 4 cannot spawn, under its own launcher either.
	spawners = []library{mpich5, mvapich, intel, openmpi4, openmpi5}
	// For behaviour that depends on the protocol, and not on the build.
	oneOfEachFamily = []library{mpich5, openmpi5}
)

// MPI ranks spin while they wait, so such jobs take turns at the cores.
var spinning sync.Mutex

// each runs test once for each library. No other MPI test runs meanwhile.
func each(t *testing.T, libs []library, test func(*testing.T, library)) {
	t.Parallel()
	for _, lib := range libs {
		t.Run(lib.name, func(t *testing.T) {
			needFiles(t, lib.Header, lib.File)
			spinning.Lock()
			defer spinning.Unlock()
			test(t, lib)
		})
	}
}

// eachPlace is like [each], for every place in which the library works.
func eachPlace(t *testing.T, libs []library, test func(*testing.T, library, place)) {
	each(t, libs, func(t *testing.T, lib library) {
		t.Run("local", func(t *testing.T) { test(t, lib, place{}) })
		if !lib.oneHost {
			t.Run("ssh", func(t *testing.T) {
				needHosts(t)
				test(t, lib, place{remote: true})
			})
		}
	})
}

// program returns the path of testdata/name.c, compiled for the library.
func (lib library) program(t *testing.T, name string) string {
	t.Helper()
	testenv.Program(t, "gcc")
	path := filepath.Join(binDir(), name+"-"+lib.name)
	if _, err := os.Stat(path); err != nil {
		check(t, lib.Compile(path, "testdata/"+name+".c"))
	}
	return path
}

func needFiles(t *testing.T, files ...string) {
	t.Helper()
	testenv.Long(t, "MPI or other installed software")
	for _, file := range files {
		if _, err := os.Stat(file); err != nil {
			testenv.Missing(t, file)
		}
	}
}
