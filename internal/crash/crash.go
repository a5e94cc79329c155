// Package crash finds out what a process that died of a signal has left: its stack, and its core.
//
// For a stack, the process preloads the small library in the folder handler. When a
// signal is about to kill it, the handler forks a copy of the thread that crashed,
// which sends a [Notice]. The copy holds still for a debugger, until its connection
// is closed. The process dies as it would have: at once, or after the copy if so told.
//
// Tracing ranks all along would keep other debuggers from them. A core may be
// disabled, go to another program, take minutes, or replace one that the user wants.
package crash

//go:generate handler/build

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/golaunch/golaunch/internal/rankenv"
)

// Install writes the library to the first of some private folders from which it
// can be loaded, and returns its path.
func Install(dirs ...string) (path string, err error) {
	if library == "" {
		return "", fmt.Errorf("golaunch has no signal handler for %s", runtime.GOARCH)
	}
	for _, dir := range slices.DeleteFunc(dirs, func(dir string) bool { return dir == "" }) {
		path = filepath.Join(dir, rankenv.CrashLibrary)
		if err = install(path); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("cannot load a library from %s: %w; set TMPDIR there to another folder", filepath.Dir(path), err)
}

func install(path string) error {
	if strings.ContainsAny(path, " :$") {
		return errors.New("LD_PRELOAD cannot name it")
	}
	if err := os.WriteFile(path, []byte(library), 0o600); err != nil {
		return err
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	// On a noexec mount, the loader would complain in every process.
	mapped, err := syscall.Mmap(int(f.Fd()), 0, len(library), syscall.PROT_READ|syscall.PROT_EXEC, syscall.MAP_PRIVATE)
	if err != nil {
		return err
	}
	return syscall.Munmap(mapped)
}
