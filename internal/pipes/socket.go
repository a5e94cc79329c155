package pipes

import (
	"io"
	"os"
	"syscall"
)

// A Conn is a file or a socket.
type Conn interface {
	io.ReadWriter
	syscall.Conn
}

// SocketPair returns connected sockets, the first of which Close can interrupt.
func SocketPair() (ours, theirs *os.File, err error) {
	// The lock keeps a child that another goroutine starts from inheriting them.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, err
	}
	syscall.CloseOnExec(fds[0])
	syscall.CloseOnExec(fds[1])
	_ = syscall.SetNonblock(fds[0], true) // fails only on a closed descriptor
	return os.NewFile(uintptr(fds[0]), "link"), os.NewFile(uintptr(fds[1]), "link"), nil
}
