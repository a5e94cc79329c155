package pipes

import (
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// An Inherited file is one that other processes have too, such as stdout. Any of them may
// make it non-blocking, as ssh does, and package os notices that only when it opens a file.
type Inherited struct{ File *os.File }

func (f Inherited) Read(p []byte) (int, error) {
	for {
		n, err := f.File.Read(p)
		if !errors.Is(err, syscall.EAGAIN) {
			return n, err
		}
		f.await(unix.POLLIN)
	}
}

func (f Inherited) Write(p []byte) (written int, _ error) {
	for {
		n, err := f.File.Write(p[written:])
		if written += n; !errors.Is(err, syscall.EAGAIN) {
			return written, err
		}
		f.await(unix.POLLOUT)
	}
}

func (f Inherited) await(event int16) {
	withFD(f.File, func(fd int) {
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: event}}, -1) // the next try tells what is wrong
	})
}
