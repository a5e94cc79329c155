//go:build linux

// Package test checks the golaunch command from the outside, as its users run it.
//
// As root, the whole suite runs on the head of one cluster. Otherwise the
// tests that need hosts skip, and the rest run on the machine itself.
// So they do under -short, which also leaves out MPI and further builds.
package test

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/golaunch/golaunch/test/internal/cluster"
	"github.com/golaunch/golaunch/test/internal/tools"
)

var (
	site      *cluster.Cluster // nil where there is none
	whyNoSite error

	sharedDir string // seen by all hosts
	headDir   string // seen by none
)

func TestMain(m *testing.M) {
	cluster.Init()
	log.SetFlags(0)
	// Jobs mostly wait, so more of them fit than there are cores.
	if err := flag.Set("test.parallel", "8"); err != nil {
		log.Fatal(err)
	}
	flag.Parse()
	if !cluster.Inside() {
		if err := tools.DownloadModules(); err != nil {
			log.Fatal(err)
		}
	}
	// A suite started by & or nohup would hand its ignored signals to every
	// job. Signals that are caught start with their default action instead.
	for _, sig := range []os.Signal{syscall.SIGINT, syscall.SIGHUP} {
		if signal.Ignored(sig) {
			signal.Notify(make(chan os.Signal, 1), sig)
		}
	}
	if err := runSuite(m); err != nil {
		log.Fatal(err)
	}
}

func runSuite(m *testing.M) error {
	whyNoSite = errors.New("-short makes none")
	if !testing.Short() {
		site, whyNoSite = cluster.Enter()
	}
	switch {
	case whyNoSite == nil:
		sharedDir, headDir = cluster.Shared, cluster.HeadOnly
	case cluster.Inside():
		return whyNoSite
	default:
		dir, err := os.MkdirTemp("", "golaunch-test")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		sharedDir, headDir = dir, dir
	}
	if err := errors.Join(os.Mkdir(binDir(), 0o755), os.Mkdir(raceDir(), 0o777), os.Chmod(raceDir(), 0o777)); err != nil {
		return err
	}
	m.Run()
	return raceReports()
}

// binDir holds the programs that ranks run. It is on every job's PATH.
func binDir() string { return filepath.Join(sharedDir, "bin") }

// A daemon's stderr may be read by nobody, so races are reported in files.
func raceDir() string      { return filepath.Join(sharedDir, "races") }
func raceVariable() string { return "GORACE=atexit_sleep_ms=0 log_path=" + raceDir() + "/report" }

func raceReports() error {
	entries, err := os.ReadDir(raceDir())
	for _, entry := range entries {
		report, readErr := os.ReadFile(filepath.Join(raceDir(), entry.Name()))
		err = errors.Join(err, readErr, fmt.Errorf("FAIL: a golaunch process had a data race:\n%s", report))
	}
	return err
}

// binaries are the builds of golaunch.
type binaries struct {
	release string
	checked string // has the race detector if the tests do
}

var build = sync.OnceValues(func() (binaries, error) {
	b := binaries{release: filepath.Join(headDir, "golaunch")}
	b.checked = b.release
	err := errors.Join(
		noteSources(),
		tools.Build(b.release, tools.Golaunch),
		tools.Build(filepath.Join(binDir(), "probe"), "./internal/probe"),
	)
	info, _ := debug.ReadBuildInfo()
	if err == nil && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		b.checked = filepath.Join(headDir, "race", "golaunch")
		err = tools.BuildWithRace(b.checked, tools.Golaunch)
	}
	return b, err
})

func built(t *testing.T) binaries {
	t.Helper()
	b, err := build()
	check(t, err)
	return b
}

// noteSources looks at every folder of the module. `go test` notes what a test
// looks at, and would otherwise repeat a cached pass after golaunch changed.
func noteSources() error {
	return filepath.WalkDir("..", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == ".git" && entry.IsDir() {
			return filepath.SkipDir
		}
		return err
	})
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
