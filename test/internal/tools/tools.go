// Package tools finds the programs that test/run installs, and builds this
// module's own.
package tools

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// Golaunch is the import path of the command under test.
const Golaunch = "github.com/golaunch/golaunch/cmd/golaunch"

// Conda returns the folder of the named conda-forge environment, installed or
// not. test/run makes the same choice.
func Conda(name string) string {
	if dir := os.Getenv("GOLAUNCH_TEST_TOOLS"); dir != "" {
		return filepath.Join(dir, name)
	}
	cache, err := os.UserCacheDir()
	if err != nil || os.Geteuid() == 0 {
		cache = "/var/cache"
	}
	return filepath.Join(cache, "golaunch-test", name)
}

// DownloadModules fetches the module's dependencies, so that later builds
// work inside a cluster, which has no way out.
func DownloadModules() error {
	return Run(exec.Command("go", "mod", "download"))
}

// Build builds pkg into the file out as a release is built: static and stripped.
func Build(out, pkg string) error {
	return build("CGO_ENABLED=0", "-o", out, pkg)
}

// BuildWithRace is like [Build] but adds the race detector, which needs cgo.
func BuildWithRace(out, pkg string) error {
	return build("CGO_ENABLED=1", "-race", "-o", out, pkg)
}

func build(cgo string, args ...string) error {
	cmd := exec.Command("go", append([]string{"build", "-buildvcs=false", "-ldflags=-s -w"}, args...)...)
	cmd.Env = append(os.Environ(), cgo)
	return Run(cmd)
}

// Run runs cmd. If it fails, the error holds its command line and its output.
func Run(cmd *exec.Cmd) error {
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%v: %w\n%s", cmd, err, out)
	}
	return nil
}
