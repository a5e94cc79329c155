package rankd

import (
	"os"

	"golang.org/x/sys/unix"
)

// A poller watches many sockets from one goroutine.
//
// PMI is all tiny round trips. A goroutine per rank would pay a failed read
// and a trip through the scheduler for each.
type poller struct {
	fd   int
	file *os.File // lets the runtime wait, and Close interrupt it
}

func newPoller() (*poller, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, err
	}
	return &poller{fd, os.NewFile(uintptr(fd), "epoll")}, nil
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

// run calls ready for each descriptor that is, until the poller is closed.
func (p *poller) run(ready func(fd int)) {
	raw, _ := p.file.SyscallConn() // fails only for a nil file
	events := make([]unix.EpollEvent, 256)
	for {
		n := 0
		if raw.Read(func(uintptr) bool {
			var err error
			n, err = unix.EpollWait(p.fd, events, 0)
			return n > 0 || err == unix.EINTR
		}) != nil {
			return
		}
		for i := range n {
			ready(int(events[i].Fd))
		}
	}
}

func (p *poller) close() { _ = p.file.Close() }
