package main

import (
	"runtime/debug"
	"strings"
)

// release is set by the linker in packaged builds.
var release string

// version falls back on what the go command records about the build.
func version() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

// versionText is the answer to --version in a command called name. Tools such
// as Horovod search it for a launcher's name, to choose which flags to write.
// It gives no such launcher's version number, from which more might be inferred.
func versionText(name string) string {
	text := "golaunch " + version() + "\n"
	switch command, variant, _ := strings.Cut(name, "."); {
	case command != "mpirun" && command != "mpiexec":
	case variant == "hydra" || variant == "mpich":
		text += "As " + name + ", it is compatible with the command line of MPICH's Hydra.\n"
	default:
		text += "As " + name + ", it is compatible with the command line of Open MPI, and takes Hydra's flags too.\n"
	}
	return text
}
