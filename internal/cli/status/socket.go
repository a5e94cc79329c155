package status

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"sync"
	"time"

	"github.com/golaunch/golaunch/internal/cli/stray"
)

// checkEvery is how long a socket may be missing.
const checkEvery = 2 * time.Second

// A socket is listened on for as long as a job or a pool lasts. It is made again if
// a cleaner of old files removes it, or if there was no room for it at first.
type socket struct {
	path   string
	listen func() (*net.UnixListener, error)
	closed chan struct{}

	mu     sync.Mutex
	l      *net.UnixListener // nil until listen has succeeded
	file   fs.FileInfo
	beside *stray.Tracker // whose record is likely to have gone with the socket; may be nil
}

func newSocket(path string, listen func() (*net.UnixListener, error)) *socket {
	return &socket{path: path, listen: listen, closed: make(chan struct{})}
}

// use replaces the listener. The caller holds mu, or is alone.
func (s *socket) use(l *net.UnixListener) {
	if s.l != nil {
		_ = s.l.Close()
	}
	l.SetUnlinkOnClose(false) // the name may be another's by then
	s.l = l
	s.file, _ = os.Lstat(s.path) // or else it is made again
}

func (s *socket) inPlace() bool {
	now, err := os.Lstat(s.path)
	return err == nil && os.SameFile(now, s.file)
}

// renew returns the listener, which is nil or out of reach if there is an error.
func (s *socket) renew() (*net.UnixListener, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isClosed() || s.inPlace() {
		return s.l, nil
	}
	l, err := s.listen()
	if err == nil {
		s.use(l)
		if s.beside != nil {
			s.beside.SaveSoon()
		}
	}
	return s.l, err
}

// keepRecord saves the record that lies beside the socket, until ctx ends. Without
// the socket it does not, since the folder or the name may be somebody else's.
func (s *socket) keepRecord(ctx context.Context, hosts *stray.Tracker, save func(stray.Record) error) {
	s.mu.Lock()
	s.beside = hosts
	s.mu.Unlock()
	hosts.Keep(ctx, func(r stray.Record) error {
		if _, err := s.renew(); err != nil {
			return err
		}
		return save(r)
	})
}

// accept returns the next connection, or nil after close.
func (s *socket) accept() *net.UnixConn {
	for !s.isClosed() {
		pause := checkEvery
		if l, _ := s.renew(); l != nil { // the next round tries again
			_ = l.SetDeadline(time.Now().Add(checkEvery))
			conn, err := l.AcceptUnix()
			if err == nil {
				return conn
			} else if errors.Is(err, os.ErrDeadlineExceeded) {
				continue
			}
			pause = 100 * time.Millisecond // out of descriptors, for now
		}
		select {
		case <-s.closed:
		case <-time.After(pause):
		}
	}
	return nil
}

func (s *socket) isClosed() bool {
	select {
	case <-s.closed:
		return true
	default:
		return false
	}
}

// close removes the socket, unless another has taken its place. It may be called again.
func (s *socket) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isClosed() {
		return
	}
	close(s.closed)
	if s.inPlace() {
		_ = os.Remove(s.path)
	}
	if s.l != nil {
		_ = s.l.Close()
	}
}
