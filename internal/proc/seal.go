package proc

import (
	"fmt"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// Descriptors returns those that this process has open, beyond stdio.
func Descriptors() (fds []int, err error) {
	entries, err := os.ReadDir("/dev/fd")
	if err != nil {
		return nil, fmt.Errorf("cannot list open descriptors; is /proc mounted? %w", err)
	}
	for _, e := range entries {
		if fd, err := strconv.Atoi(e.Name()); err == nil && fd > 2 {
			fds = append(fds, fd)
		}
	}
	return fds, nil
}

// SealDescriptors keeps whatever this process has inherited, beyond stdio, from its children.
func SealDescriptors() error {
	fds, err := Descriptors()
	for _, fd := range fds {
		syscall.CloseOnExec(fd)
	}
	return err
}

// CloseInherited closes whatever this process has inherited beyond stdio, and has not sealed.
func CloseInherited() {
	fds, _ := Descriptors() // without them, all stay open
	for _, fd := range fds {
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 {
			_ = syscall.Close(fd)
		}
	}
}
