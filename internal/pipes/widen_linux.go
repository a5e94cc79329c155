package pipes

import "golang.org/x/sys/unix"

// Widen asks for fd to hold size bytes, if it is a pipe that holds less, so that
// its ends wake each other less often. Use it on few pipes: once a user's pipes
// hold 64 MiB in all, the kernel makes new ones tiny. It reports whether fd
// now holds that much.
func Widen(fd uintptr, size int) bool {
	now, err := unix.FcntlInt(fd, unix.F_GETPIPE_SZ, 0)
	if err == nil && now < size {
		_, err = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, size)
	}
	return err == nil
}
