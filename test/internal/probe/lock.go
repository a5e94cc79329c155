//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// lock locks descriptor 9, which the rank has opened on a file named
// lock.ATTEMPT.RANK.HOST. The lock lasts until the rank and all its descendants
// are gone. For each file of another attempt that is locked now, it adds the
// line "THIS-HOST FILE" to the file overlaps.
func lock([]string) error {
	if err := unix.Flock(9, unix.LOCK_EX); err != nil {
		return err
	}
	host, err := os.Hostname()
	if err != nil {
		return err
	}
	names, err := filepath.Glob("lock.*")
	for _, name := range names {
		if !strings.HasPrefix(name, "lock."+os.Getenv("GOLAUNCH_RESTART")+".") {
			err = errors.Join(err, noteIfLocked(host, name))
		}
	}
	return err
}

func noteIfLocked(host, name string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	// Shared, so that ranks that look at the same time do not see each other.
	if err := unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB); !errors.Is(err, unix.EWOULDBLOCK) {
		return err
	}
	overlaps, err := os.OpenFile("overlaps", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(overlaps, host, name)
	return errors.Join(err, overlaps.Close())
}
