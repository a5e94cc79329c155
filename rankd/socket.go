package rankd

import (
	"errors"
	"fmt"
	"sync"
	"syscall"

	"github.com/golaunch/golaunch/internal/proto"
)

// maxUnsent bounds the replies that a rank may leave unread.
const maxUnsent = 64 << 20

// readSize is the most that is read from a socket at once.
const readSize = 32 << 10

// A socket is a rank's connection to a PMI protocol.
//
// Its poller reads and writes without daemon.mu. Either call can wake the rank,
// which then often takes the CPU, and the other pollers would have to wait.
type socket struct {
	d        *daemon
	attempt  *attempt
	poller   *poller
	rank     *rank // nil until a PMIx client has said who it is
	protocol interface{ Feed([]byte) error }
	serving  bool // its poller will send what is written

	io      sync.Mutex // guards the rest, and is taken after daemon.mu
	fd      int        // -1 once closed, which takes both locks
	unread  []byte     // received, and not yet served
	ended   bool       // no more will be
	unsent  []byte
	blocked bool // the rank takes no more of that, and nothing is read until it does
}

// newSocket takes over fd, even if it fails.
func (a *attempt) newSocket(fd int) (*socket, error) {
	d := a.d
	p := d.nextPoller(len(d.sockets))
	if err := errors.Join(syscall.SetNonblock(fd, true), p.add(fd)); err != nil {
		closeAll(fd)
		return nil, err
	}
	s := &socket{d: d, attempt: a, poller: p, fd: fd}
	d.sockets[fd] = s
	return s, nil
}

// ready is a poller's callback.
func (d *daemon) ready(p *poller, fd int, buf []byte) {
	d.mu.Lock()
	s := d.sockets[fd]
	d.mu.Unlock()
	if s == nil || s.poller != p { // closed since the poller looked
		return
	}
	if s.receive(buf, false) {
		d.mu.Lock()
		s.serving = true
		s.serve(buf)
		s.serving = false
		d.mu.Unlock()
	}
	if err := s.flush(); err != nil {
		d.locked(func() { s.reject(err.Error()) })
	}
}

// receive reads what has arrived, and reports whether there was anything.
func (s *socket) receive(buf []byte, evenIfBlocked bool) bool {
	s.io.Lock()
	defer s.io.Unlock()
	if s.fd < 0 || s.blocked && !evenIfBlocked {
		return false
	}
	n, err := readNow(s.fd, buf)
	if errors.Is(err, syscall.EAGAIN) || errors.Is(err, syscall.EINTR) {
		return len(s.unread) > 0
	}
	s.unread, s.ended = append(s.unread, buf[:max(n, 0)]...), n <= 0
	return true
}

// serve serves what has been received.
func (s *socket) serve(buf []byte) {
	s.io.Lock()
	requests, ended := append(buf[:0], s.unread...), s.ended
	s.unread = emptied(s.unread)
	s.io.Unlock()
	if s.fd < 0 {
		return
	}
	if err := s.protocol.Feed(requests); err != nil {
		s.reject(err.Error())
	} else if ended {
		s.close() // no failure in itself: the exit status will tell
	}
}

// drain serves what a rank sent just before it exited, such as an abort.
// The count is a bound, since a child of the rank may go on writing.
func (s *socket) drain() {
	for i := 0; i < 64 && s.receive(s.d.readBuf, true); i++ {
		s.serve(s.d.readBuf)
	}
}

// Write queues what the socket does not take at once.
func (s *socket) Write(p []byte) (int, error) {
	if s.fd < 0 {
		return len(p), nil
	}
	s.io.Lock()
	s.unsent = append(s.unsent, p...)
	full := len(s.unsent) > maxUnsent
	s.io.Unlock()
	if full {
		s.reject("it keeps sending PMI requests and does not read the replies")
	} else if !s.serving {
		if err := s.flush(); err != nil {
			s.reject(err.Error())
		}
	}
	return len(p), nil
}

// flush sends as much as the socket takes. A rank that has gone needs no reply.
func (s *socket) flush() error {
	s.io.Lock()
	defer s.io.Unlock()
	if s.fd < 0 || len(s.unsent) == 0 {
		return nil
	}
	n, err := writeNow(s.fd, s.unsent)
	if n == len(s.unsent) || err != nil && !errors.Is(err, syscall.EAGAIN) && !errors.Is(err, syscall.EINTR) {
		s.unsent = emptied(s.unsent)
	} else {
		s.unsent = s.unsent[max(n, 0):]
	}
	if blocked := len(s.unsent) > 0; blocked != s.blocked {
		s.blocked = blocked
		if err := s.poller.turn(s.fd, blocked); err != nil {
			return fmt.Errorf("its PMI connection cannot be watched: %w", err)
		}
	}
	return nil
}

// emptied keeps a buffer only if it is small, since each rank has some.
func emptied(buf []byte) []byte {
	if cap(buf) > 2<<10 {
		return nil
	}
	return buf[:0]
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
		_ = s.flush() // a last reply may say what was wrong
		s.io.Lock()
		defer s.io.Unlock()
		s.poller.remove(s.fd)
		delete(s.d.sockets, s.fd)
		closeAll(s.fd)
		s.fd, s.unread, s.unsent = -1, nil, nil
	}
}

func closeAll(fds ...int) {
	for _, fd := range fds {
		_ = syscall.Close(fd) // nothing is buffered, so nothing can be lost
	}
}
