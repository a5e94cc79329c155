package main

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// outputFiles are those that have been opened for output, under whichever names.
type outputFiles map[fileID]bool

type fileID struct{ device, inode uint64 }

// open opens a file for appending, and empties it if both it and its name are new. If the shell has
// made that file our stdout or stderr, as with /dev/stdout, it keeps the shell's content and offset.
func (seen outputFiles) open(path string, newName bool) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return f, nil //nolint:nilerr // a write tells what is wrong
	}
	for fd, own := range []*os.File{1: os.Stdout, 2: os.Stderr} {
		if same, err := own.Stat(); err == nil && os.SameFile(info, same) {
			f.Close()
			dup, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 3)
			return os.NewFile(uintptr(dup), path), err
		}
	}
	stat := info.Sys().(*syscall.Stat_t)
	if id := (fileID{uint64(stat.Dev), stat.Ino}); newName && !seen[id] { //nolint:unconvert // its type differs on macOS
		seen[id] = true
		if err := f.Truncate(0); err != nil {
			f.Close()
			return nil, err
		}
	}
	return f, nil
}
