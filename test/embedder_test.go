//go:build linux

package test

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/test/internal/tools"
)

const module = "github.com/golaunch/golaunch"

var embedderJobs = flag.Int("embedder-jobs", 40, "how many jobs one process runs in the test for leaks")

var buildEmbedder = sync.OnceValues(func() (string, error) {
	path := filepath.Join(headDir, "embedder")
	if b, _ := build(); b.checked != b.release {
		return path, tools.BuildWithRace(path, "./internal/embedder")
	}
	return path, tools.Build(path, "./internal/embedder")
})

// embedder prepares a run of a program that uses the library without calling Init.
func embedder(t *testing.T, args ...string) *job {
	t.Helper()
	j := golaunch(t, args...)
	path, err := buildEmbedder()
	check(t, err)
	return j.instead(path)
}

func readText(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	check(t, err)
	return string(data)
}

// It runs apart from other tests, which twenty jobs at a time would starve.
func TestManyJobsLeaveNothingInTheCallingProcess(t *testing.T) {
	hosts, n := "localhost", strconv.Itoa(*embedderJobs)
	if site != nil {
		needHosts(t)
		hosts = "node1,node2"
		// Under the race detector, compressing an upload for each job takes too long.
		golaunch(t, "-H", hosts, "true").instead(built(t).release).succeeds()
	}
	j := embedder(t, "-jobs", n, "-hosts", hosts, "-daemon", built(t).release).start()
	select {
	case <-j.exited:
	case <-time.After(time.Duration(*embedderJobs/100) * *patience):
	}
	j.succeeds().prints(n + " jobs left nothing")
}

func TestProgramThatForgotInitIsToldSo(t *testing.T) {
	t.Parallel()
	embedder(t).exits(1).reports("launcher.Init", "Job.Daemons")
	embedder(t, "-daemon", "/no/golaunch").exits(1).reports("/no/golaunch", "no such file")
}

// buildOwnModule builds testdata/embed as a user would, outside this module.
func buildOwnModule(t *testing.T, cgo, ldflags string) string {
	t.Helper()
	root, err := filepath.Abs("..")
	check(t, err)
	dir, err := os.MkdirTemp(headDir, "module")
	check(t, err)
	check(t, os.Chmod(dir, 0o755))
	// The cluster has no way out, so the requirements are spelt out and not fetched.
	goMod := strings.Replace(readText(t, "../go.mod"), module, "example.com/embed", 1) +
		"require " + module + " v0.0.0\nreplace " + module + " => " + strconv.Quote(root) + "\n"
	for name, text := range map[string]string{"go.mod": goMod, "go.sum": readText(t, "../go.sum"), "main.go": readText(t, "testdata/embed/main.go")} {
		check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	cmd := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w "+ldflags)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED="+cgo, "GOWORK=off")
	check(t, tools.Run(cmd))
	return filepath.Join(dir, "embed")
}

func TestOwnModuleGetsARemoteExceptionAsARankError(t *testing.T) {
	t.Parallel()
	needHosts(t)
	j := golaunch(t).instead(buildOwnModule(t, "0", ""))
	check(t, tools.Run(exec.Command(testenv.Program(t, "g++"), "-o", j.path("worker"), "testdata/embed/worker.cpp")))
	j.succeeds().prints("2 node2 134 std::runtime_error engine plan is for another device")
}

func TestDynamicCallerThatAHostCannotRunIsToldWhy(t *testing.T) {
	t.Parallel()
	needHosts(t)
	testenv.Program(t, "gcc")
	loaders, _ := filepath.Glob("/lib*/ld-linux-*")
	if len(loaders) == 0 {
		testenv.Missing(t, "glibc's loader")
	}
	loader := filepath.Join(headDir, "loader") // which no host has
	check(t, os.Symlink(loaders[0], loader))
	defer os.Remove(loader)
	j := golaunch(t).instead(buildOwnModule(t, "1", "-I "+loader))
	j.exits(1).reports("node1", "dynamically linked", loader, "CGO_ENABLED=0", "Job.Daemons")
}

// Named pools, detached jobs and terminals are the command's alone, and rest on more. Each such
// import is listed for its one package, so that none spreads to how a job is run.
func TestCommandRunsJobsOnlyThroughThePublicAPI(t *testing.T) {
	t.Parallel()
	anywhere := []string{
		"launcher",
		"setting",                       // how messages name flags
		"hostlist", "plainlog", "words", // text
		"role", "rankenv", // the proxy of an MPICH singleton is a rank, and needs its own path and PMI_FD
		"pipes", // its own stdout
	}
	allowed := map[string][]string{
		"cmd/golaunch": {
			"lease", "maxprocs", "proc", "proto", "scheduler", // the process of a named pool
			"hook", "remoteio", // --enter and --interactive
		},
		"cli": {
			"lease", "scheduler", "hook", // joining that, and recording a job's hosts
			"control", "proto", "hostname", "placement", "topology/cpulist", // checking flags
		},
		"cli/status": {"lease", "peer", "proc", "scheduler", "hook", "remoteio"},       // the sockets of jobs and pools, and --enter
		"cli/call":   {"bootstrap", "daemonconn", "sshlogin", "wire", "proc", "proto"}, // logging in to start a head
		"cli/store":  {"proc", "proto"},                                                // whether a head lives
		"cli/stray":  {"hook", "proc"},                                                 // ending ranks that have no head

		"cli/terminal": {"proc", "remoteio"}, // lending it to a process on another host
	}
	list, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, tools.Golaunch, module+"/internal/cli/...").Output()
	check(t, err)
	short := func(path string) (string, bool) {
		name, ours := strings.CutPrefix(path, module+"/")
		return strings.TrimPrefix(name, "internal/"), ours
	}
	for line := range strings.Lines(string(list)) {
		paths := strings.Fields(line)
		from, _ := short(paths[0])
		for _, path := range paths[1:] {
			name, ours := short(path)
			if _, isPart := allowed[name]; ours && !isPart && !slices.Contains(anywhere, name) && !slices.Contains(allowed[from], name) {
				t.Errorf("%s imports %s; add what it needs to package launcher instead", from, name)
			}
		}
	}
}

// go install refuses a module with the first two, and tools would become every user's requirements.
func TestModuleHasNoDirectiveThatBurdensItsUsers(t *testing.T) {
	t.Parallel()
	for _, directive := range []string{"replace", "exclude", "tool"} {
		if strings.Contains(readText(t, "../go.mod"), "\n"+directive) {
			t.Errorf("go.mod has a %s directive", directive)
		}
	}
}
