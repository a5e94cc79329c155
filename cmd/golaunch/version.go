package main

import "runtime/debug"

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
