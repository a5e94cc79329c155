package tools

import (
	"os/exec"
	"path/filepath"
)

// A Library is a C library that programs are built against. It may not be
// installed.
type Library struct {
	Header string
	File   string // the shared library
}

// The builds of MPI that test/run installs, and Slurm's PMI-2 client.
var (
	MPICH4   = Library{debian("/usr/include/*/mpich/mpi.h"), debian("/usr/lib/*/libmpich.so")}
	MPICH5   = conda("mpich")
	MVAPICH  = conda("mvapich")
	OpenMPI4 = Library{debian("/usr/lib/*/openmpi/include/mpi.h"), debian("/usr/lib/*/openmpi/lib/libmpi.so")}
	OpenMPI5 = conda("openmpi")
	// Intel's runtime comes without headers, and has MPICH's ABI.
	IntelMPI = Library{MPICH4.Header, conda("impi").File}
	PMI2     = Library{"/usr/include/slurm/pmi2.h", debian("/usr/lib/*/libpmi2.so")}
)

// The builds of libpmix that the two Open MPIs use. conda-forge's comes without
// headers, and has the ABI of Debian's.
var (
	PMIx4 = Library{debian("/usr/lib/*/pmix2/include/pmix.h"), debian("/usr/lib/*/pmix2/lib/libpmix.so")}
	PMIx5 = Library{PMIx4.Header, Conda("openmpi") + "/lib/libpmix.so"}
)

func conda(name string) Library {
	return Library{Conda(name) + "/include/mpi.h", Conda(name) + "/lib/libmpi.so"}
}

// debian fills in the architecture's name, which is the star in pattern.
func debian(pattern string) string {
	if paths, _ := filepath.Glob(pattern); len(paths) > 0 {
		return paths[0]
	}
	return pattern
}

// Compile builds the C file source into the program out, which finds the
// library without any variable.
func (l Library) Compile(out, source string) error {
	return Compile(out, []string{source}, l)
}

// Compile is like [Library.Compile], for several files and libraries.
func Compile(out string, sources []string, libraries ...Library) error {
	args := append([]string{"-g", "-Wall", "-Werror", "-o", out}, sources...)
	for _, l := range libraries {
		args = append(args, "-isystem", filepath.Dir(l.Header), l.File, "-Wl,-rpath,"+filepath.Dir(l.File))
	}
	return Run(exec.Command("gcc", args...))
}
