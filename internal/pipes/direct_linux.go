package pipes

import (
	"io"
	"os"
	"syscall"
	"unsafe"
)

// Direct returns a reader and writer for a file or socket that never blocks, which
// keep their calls from Go's scheduler. An ordinary call in an idle process wakes
// the runtime's monitor thread, and that costs more than passing on a small message.
func Direct(conn Conn) io.ReadWriter {
	raw, err := conn.SyscallConn()
	if err != nil {
		return conn // whose calls then fail in their usual words
	}
	return direct{raw}
}

type direct struct{ raw syscall.RawConn }

func (d direct) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	n, err := call(d.raw.Read, syscall.SYS_READ, "read", p)
	if n == 0 && err == nil {
		err = io.EOF
	}
	return n, err
}

func (d direct) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		var n int
		n, err = call(d.raw.Write, syscall.SYS_WRITE, "write", p[written:])
		written += n
	}
	return written, err
}

func call(await func(func(fd uintptr) bool) error, number uintptr, name string, p []byte) (int, error) {
	var n uintptr
	var errno syscall.Errno
	err := await(func(fd uintptr) bool {
		for errno = syscall.EINTR; errno == syscall.EINTR; {
			n, _, errno = syscall.RawSyscall(number, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)))
		}
		return errno != syscall.EAGAIN
	})
	if err != nil {
		return 0, err
	} else if errno != 0 {
		return 0, os.NewSyscallError(name, errno)
	}
	return int(n), nil
}
