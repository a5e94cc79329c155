package rankd

import (
	"errors"
	"syscall"

	"github.com/golaunch/golaunch/internal/proto"
)

// maxUnsent bounds the replies that a rank may leave unread.
const maxUnsent = 64 << 20

// A socket is a rank's connection to a PMI protocol.
type socket struct {
	d        *daemon
	attempt  *attempt
	fd       int   // -1 once closed
	rank     *rank // nil until a PMIx client has said who it is
	protocol interface{ Feed([]byte) error }
	unsent   []byte // while there is any, nothing is read
}

// newSocket takes over fd, even if it fails.
func (a *attempt) newSocket(fd int) (*socket, error) {
	d := a.d
	if err := errors.Join(syscall.SetNonblock(fd, true), d.poller.add(fd)); err != nil {
		closeAll(fd)
		return nil, err
	}
	s := &socket{d: d, attempt: a, fd: fd}
	d.sockets[fd] = s
	return s, nil
}

// ready is the poller's callback.
func (d *daemon) ready(fd int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch s := d.sockets[fd]; {
	case s == nil: // closed since the poller looked
	case len(s.unsent) > 0:
		s.unsent = s.unsent[s.send(s.unsent):]
		if len(s.unsent) == 0 {
			s.unsent = nil
			s.turn(false)
		}
	default:
		s.read()
	}
}

// read serves what has arrived, and reports whether there was anything.
func (s *socket) read() bool {
	if s.fd < 0 {
		return false
	}
	n, err := readNow(s.fd, s.d.readBuf)
	if errors.Is(err, syscall.EAGAIN) || errors.Is(err, syscall.EINTR) {
		return false
	}
	if n <= 0 {
		s.close() // no failure in itself: the exit status will tell
		return false
	}
	if err := s.protocol.Feed(s.d.readBuf[:n]); err != nil {
		s.reject(err.Error())
	}
	return true
}

// drain serves what a rank sent just before it exited, such as an abort.
// The count is a bound, since a child of the rank may go on writing.
func (s *socket) drain() {
	for i := 0; i < 64 && s.read(); i++ {
	}
}

// Write queues what the socket does not take at once.
func (s *socket) Write(p []byte) (int, error) {
	rest := p
	if len(s.unsent) == 0 {
		rest = p[s.send(p):]
		if len(rest) > 0 {
			s.turn(true)
		}
	}
	s.unsent = append(s.unsent, rest...)
	if len(s.unsent) > maxUnsent {
		s.reject("it keeps sending PMI requests and does not read the replies")
	}
	return len(p), nil
}

// send returns how much of p has been dealt with. A rank that has gone needs no reply.
func (s *socket) send(p []byte) int {
	if s.fd < 0 {
		return len(p)
	}
	n, err := writeNow(s.fd, p)
	if err != nil && !errors.Is(err, syscall.EAGAIN) && !errors.Is(err, syscall.EINTR) {
		return len(p)
	}
	return max(n, 0)
}

func (s *socket) turn(write bool) {
	if err := s.d.poller.turn(s.fd, write); err != nil {
		s.reject("its PMI connection cannot be watched: " + err.Error())
	}
}

// reject fails the rank for what it sent.
func (s *socket) reject(why string) {
	if s.fd < 0 {
		return // and its Exited may have gone
	}
	if s.rank != nil {
		s.rank.send(&proto.RankFault{Proc: s.rank.Proc, Kind: proto.FaultProtocol, Code: 1, Text: why, Evidence: proto.Evidence{StopRequested: s.rank.job.stopRequested()}})
	} else {
		s.d.log.Warn("closed a PMIx connection from an unknown process", "error", why)
	}
	s.close()
}

func (s *socket) close() {
	if s.fd >= 0 {
		s.d.poller.remove(s.fd)
		delete(s.d.sockets, s.fd)
		closeAll(s.fd)
		s.fd, s.unsent = -1, nil
	}
}

func closeAll(fds ...int) {
	for _, fd := range fds {
		_ = syscall.Close(fd) // nothing is buffered, so nothing can be lost
	}
}
