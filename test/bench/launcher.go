//go:build linux

package main

import (
	"fmt"
	"log"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/golaunch/golaunch/test/internal/tools"
)

// A launcher is a program that starts ranks.
type launcher struct {
	name     string
	path     string
	hostFlag string
	flags    []string
}

// peers lists the other launchers, each with its builds, newest first.
var peers = []struct {
	launcher
	builds []string
}{
	{
		launcher{name: "Hydra", hostFlag: "-hosts"},
		[]string{tools.Conda("mpich") + "/bin/mpiexec", "mpiexec.hydra"},
	},
	{
		// The others bind nothing and take more ranks than cores unasked.
		launcher{name: "Open MPI", hostFlag: "-H", flags: []string{"--oversubscribe", "--bind-to", "none", "--allow-run-as-root"}},
		[]string{tools.Conda("openmpi") + "/bin/mpirun", "mpirun.openmpi"},
	},
}

func buildGolaunch(dir string) (launcher, error) {
	l := launcher{name: "golaunch", path: filepath.Join(dir, "golaunch"), hostFlag: "-H"}
	return l, tools.Build(l.path, tools.Golaunch)
}

var version = regexp.MustCompile(`\d+\.\d+\.\d+`)

// findPeers returns the peers that are installed, with versions in their names.
func findPeers() []launcher {
	var found []launcher
	for _, peer := range peers {
		for _, build := range peer.builds {
			// Open MPI finds its daemon on other hosts by its own full path.
			cmd := exec.Command(build, "--version")
			if out, err := cmd.Output(); err == nil {
				peer.name, peer.path = fmt.Sprintf("%s %s", peer.name, version.Find(out)), cmd.Path
				found = append(found, peer.launcher)
				break
			}
		}
		if peer.path == "" {
			log.Printf("%s is not installed; test/run installs it", peer.name)
		}
	}
	return found
}

// command returns the command line that runs program as so many ranks on each
// of the hosts, or on the head if there are none.
func (l launcher) command(hosts []string, ranks int, program []string) []string {
	line := []string{l.path, "-np", strconv.Itoa(ranks * max(1, len(hosts)))}
	if len(hosts) > 0 {
		slots := ":" + strconv.Itoa(ranks)
		line = append(line, l.hostFlag, strings.Join(hosts, slots+",")+slots)
	}
	return slices.Concat(line, l.flags, program)
}
