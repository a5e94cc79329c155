package rankd

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// A poller watches many sockets from one goroutine.
//
// PMI is all tiny round trips. A goroutine per rank would pay a failed read
// and a trip through the scheduler for each. Even nesting our epoll in the
// runtime's would wake a second thread for every request.
type poller struct{ fd int }

func newPoller() (*poller, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	return &poller{fd}, err
}

// add watches fd for reading.
func (p *poller) add(fd int) error {
	return unix.EpollCtl(p.fd, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(fd)})
}

// turn switches an added descriptor between writing and reading.
func (p *poller) turn(fd int, write bool) error {
	event := unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(fd)}
	if write {
		event.Events = unix.EPOLLOUT
	}
	return unix.EpollCtl(p.fd, unix.EPOLL_CTL_MOD, fd, &event)
}

// remove must precede closing fd, of which a child that is starting holds a copy.
func (p *poller) remove(fd int) { _ = unix.EpollCtl(p.fd, unix.EPOLL_CTL_DEL, fd, nil) }

// run calls ready for each descriptor that is, for the life of the process.
func (p *poller) run(ready func(fd int)) {
	events := make([]unix.EpollEvent, 256)
	for {
		n, _ := unix.EpollWait(p.fd, events, -1) // only a signal can fail it
		for i := range n {
			ready(int(events[i].Fd))
		}
	}
}

// readNow and writeNow are for descriptors that never block. They keep the
// call from the scheduler, which would hand our P to another thread whenever
// the rank that we have just woken takes the CPU from us.

func readNow(fd int, p []byte) (int, error)  { return rawIO(unix.SYS_READ, fd, p) }
func writeNow(fd int, p []byte) (int, error) { return rawIO(unix.SYS_WRITE, fd, p) }

func rawIO(call uintptr, fd int, p []byte) (int, error) {
	n, _, errno := unix.RawSyscall(call, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)))
	if errno != 0 {
		return -1, errno
	}
	return int(n), nil
}
