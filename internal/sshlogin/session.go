package sshlogin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/crypto/ssh"
)

// linger bounds each wait for news of a command whose output has ended. The
// news is normally right behind, but a command can close its output and go on.
const linger = time.Second

// A session is a running command. It owns its connection.
type session struct {
	conn    *connection
	channel ssh.Channel

	drained chan struct{} // closed when stderr is all copied
	ended   chan struct{} // closed when the channel is, and the fields below are set
	exited  bool          // whether the host said how the command ended
	outcome error

	sawEnd atomic.Bool // a Read or Write failed before Close
	closed atomic.Bool
	close  func() error
}

// startSession takes over conn, and drops it on failure.
func startSession(ctx context.Context, conn *connection, command string, stderr io.Writer) (*session, error) {
	stop := context.AfterFunc(ctx, conn.drop)
	s, err := execute(conn, command, stderr)
	if !stop() {
		err = cause(ctx)
	}
	if err != nil {
		if s != nil {
			_ = s.Close()
		}
		conn.drop()
		return nil, fmt.Errorf("logged in, but the host did not start the command: %w", err)
	}
	if tcp, ok := conn.transport.(*tcpConn); ok {
		tcp.settled.Store(true)
	}
	return s, nil
}

// execute uses a bare channel, since ssh.Session cannot tell the end of the
// output from the end of the connection. It may return a session with an error.
func execute(conn *connection, command string, stderr io.Writer) (*session, error) {
	channel, requests, err := conn.OpenChannel("session", nil)
	if err != nil {
		return nil, err
	}
	s := &session{conn: conn, channel: channel, drained: make(chan struct{}), ended: make(chan struct{})}
	s.close = sync.OnceValue(s.shutDown)
	go s.watch(requests)
	go s.drain(stderr)

	ok, err := channel.SendRequest("exec", true, ssh.Marshal(struct{ Command string }{command}))
	if err == nil && !ok {
		err = errors.New("its sshd refused the request")
	}
	return s, err
}

// drain must read to the end whatever becomes of w,
// because unread stderr uses up the window that stdout needs.
func (s *session) drain(w io.Writer) {
	defer close(s.drained)
	if w != nil {
		// A small buffer, as there is one for each host and it is mostly idle.
		_, _ = io.CopyBuffer(struct{ io.Writer }{w}, s.channel.Stderr(), make([]byte, 2048))
	}
	_, _ = io.Copy(io.Discard, s.channel.Stderr())
}

// watch learns how the command ended.
func (s *session) watch(requests <-chan *ssh.Request) {
	defer close(s.ended)
	for req := range requests {
		var status struct{ Code uint32 }
		var signal struct {
			Name string
			Rest []byte `ssh:"rest"`
		}
		switch {
		case req.Type == "exit-status" && ssh.Unmarshal(req.Payload, &status) == nil:
			s.exited = true
			if status.Code != 0 {
				s.outcome = fmt.Errorf("the command ended with exit status %d", status.Code)
			}
		case req.Type == "exit-signal" && ssh.Unmarshal(req.Payload, &signal) == nil:
			s.exited = true
			s.outcome = fmt.Errorf("the command died of SIG%s", strings.Trim(aside(signal.Name), " ()"))
		default:
			_ = req.Reply(false, nil) // sshd's keep-alives want an answer
		}
	}
	if s.exited {
		return
	}
	// Nearly always the connection is gone, and Wait says why. If only the
	// channel is, the connection has no more use.
	_ = s.conn.transport.Close()
	var errno syscall.Errno
	switch err := s.conn.Wait(); {
	case errors.As(err, &errno):
		s.outcome = explain(err, "the SSH connection broke: %v", errno)
	case err == nil || isHangUp(err) || errors.Is(err, net.ErrClosed):
		s.outcome = explain(io.ErrUnexpectedEOF, "the SSH connection was closed from the other end")
	default:
		s.outcome = explain(err, "the SSH connection broke: %v", err)
	}
}

func (s *session) Read(p []byte) (int, error) {
	n, err := s.channel.Read(p)
	if err != nil {
		err = s.failure(err)
	}
	return n, err
}

func (s *session) Write(p []byte) (int, error) {
	n, err := s.channel.Write(p)
	if err != nil {
		err = s.failure(err)
		if errors.Is(err, io.EOF) {
			err = explain(io.ErrClosedPipe, "the command has ended")
		}
	}
	return n, err
}

// failure finds what lies behind the channel's error,
// which is io.EOF for every kind of ending.
func (s *session) failure(err error) error {
	if s.closed.Load() {
		return net.ErrClosed
	}
	s.sawEnd.Store(true)
	if wait(s.ended) && !s.exited {
		return s.outcome
	}
	return err
}

// Finished says that the command has nothing more to tell, and ends with its input.
// To wait for that would cost a round trip.
func (s *session) Finished() {}

func (s *session) Close() error { return s.close() }

func (s *session) shutDown() error {
	s.closed.Store(true)
	var outcome error
	if s.sawEnd.Load() && wait(s.ended) {
		outcome = s.outcome
	}
	s.conn.drop()
	<-s.ended
	wait(s.drained) // what has arrived is still copied, unless the writer is stuck
	return outcome
}

// wait reports whether done is closed within linger.
func wait(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	case <-time.After(linger):
		return false
	}
}
