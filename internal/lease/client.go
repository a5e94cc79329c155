package lease

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/control"
	"github.com/golaunch/golaunch/internal/pipes"
	"github.com/golaunch/golaunch/wire"
)

// answerWait is how long a pool may take over its first answer.
const answerWait = 30 * time.Second

// keepFor is how long the link of a daemon that has finished may stay open. The job
// may run on elsewhere, and a host that is shutting down waits for the link's end.
const keepFor = 250 * time.Millisecond

// A Dialer makes a connection to a pool.
type Dialer func() (net.Conn, error)

// ErrEnding says that a pool takes no more jobs, and ErrOtherBuild that it
// takes none from this program.
var (
	ErrEnding     = errors.New("the pool is closed")
	ErrOtherBuild = errors.New("another build of golaunch has started the pool")
)

// A Session is one job's connection to a pool. To close it gives up the job's
// place in the queue, or its grant.
type Session struct {
	Info
	dial Dialer
	conn net.Conn
	r    *bufio.Reader

	stopping atomic.Bool // the pool has said that it is being closed

	mu     sync.Mutex
	kept   []net.Conn // the links of daemons that have finished
	closed bool
}

// greet makes a connection, and reads the first answer.
func greet(dial Dialer, c call, answer any, limit time.Duration) (net.Conn, *bufio.Reader, error) {
	conn, err := dial()
	if err != nil {
		return nil, nil, err
	}
	_ = conn.SetDeadline(time.Now().Add(limit)) // fails only once closed
	r := bufio.NewReader(conn)
	if err = writeMessage(conn, c); err == nil {
		err = readMessage(r, answer)
	}
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) {
		err = ErrEnding
	}
	if err != nil {
		_ = conn.Close()
		return nil, nil, err
	}
	_ = conn.SetDeadline(time.Time{})
	return conn, r, nil
}

// Connect begins a session.
func Connect(dial Dialer, build string) (s *Session, err error) {
	s = &Session{dial: dial}
	if s.conn, s.r, err = greet(dial, call{For: forJob, Build: build}, &s.Info, answerWait); err != nil {
		return nil, err
	}
	if s.Build != build {
		return nil, errors.Join(ErrOtherBuild, s.Close())
	} else if s.Err != "" {
		return nil, errors.Join(errors.New(s.Err), s.Close())
	}
	return s, nil
}

// Close ends the session. It does not wait.
func (s *Session) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closeKept()
	s.closed = true
	return s.conn.Close()
}

func (s *Session) closeKept() {
	for _, conn := range s.kept {
		_ = conn.Close() // nothing is buffered
	}
	s.kept = nil
}

func (s *Session) keep(conn net.Conn) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return false
	}
	if s.kept = append(s.kept, conn); len(s.kept) == 1 {
		time.AfterFunc(keepFor, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.closeKept()
		})
	}
	return true
}

// direct is [pipes.Direct] for a connection that may be within the process.
func direct(conn net.Conn) io.ReadWriter {
	if socket, ok := conn.(pipes.Conn); ok {
		return pipes.Direct(socket)
	}
	return conn
}

// Socket returns the session's connection, or nil within one process. Whoever
// has a copy of it holds the grant too.
func (s *Session) Socket() syscall.Conn {
	socket, _ := s.conn.(syscall.Conn)
	return socket
}

// Ask sends the job's request, and calls notify with each notice until the session ends.
func (s *Session) Ask(r *Request, notify func(Notice)) {
	for err := writeMessage(s.conn, r); err == nil; {
		var n Notice
		if err = readMessage(s.r, &n); err == nil {
			s.stopping.CompareAndSwap(false, n.Stop)
			notify(n)
		}
	}
}

// DelayInterval is how often a job must call Delay to keep its hosts.
const DelayInterval = stopWait / 10

// Delay asks a pool that is being closed to wait some more for the job.
func (s *Session) Delay() { _, _ = s.conn.Write([]byte{'\n'}) } // Ask learns of a failure

// Open returns the link to a daemon on the host of one of a grant's shares. If the
// daemon fails, its last output goes to stderr.
func (s *Session) Open(ctx context.Context, g *Grant, share int, stderr io.Writer) (io.ReadWriteCloser, error) {
	conn, err := s.dial()
	if err != nil {
		return nil, fmt.Errorf("cannot reach the pool: %w", err)
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	l := &daemonLink{Conn: conn, w: direct(conn), r: bufio.NewReaderSize(direct(conn), 1<<10), session: s, stderr: stderr, reconnects: s.Reconnect > 0}
	_ = writeMessage(conn, call{For: forDaemon, Build: s.Build, Job: g.Job, Share: share}) // the read fails too
	l.nextFrame()
	if !stop() {
		return nil, context.Cause(ctx)
	}
	if _, lost := errors.AsType[*lossError](l.err); lost {
		return nil, errors.Join(l.err, conn.Close())
	}
	return l, nil
}

// A daemonLink takes the frames off what the pool sends.
type daemonLink struct {
	net.Conn
	session    *Session
	w          io.Writer
	r          *bufio.Reader
	stderr     io.Writer
	reconnects bool // so the pool's daemons outlive it for a while

	finished atomic.Bool

	left int // of the present frame
	err  error
}

func (l *daemonLink) Write(p []byte) (int, error) { return l.w.Write(p) }

// Finished leaves the connection open for now. A daemon that has
// said all has nothing of the job left, and its tidying would only delay the others.
func (l *daemonLink) Finished() { l.finished.Store(true) }

func (l *daemonLink) Close() error {
	if l.finished.Load() && l.session.keep(l.Conn) {
		return l.SetDeadline(time.Unix(1, 0))
	}
	return l.Conn.Close()
}

func (l *daemonLink) Read(p []byte) (int, error) {
	if l.left == 0 && l.err == nil {
		l.nextFrame()
	}
	if l.err != nil {
		return 0, l.err
	}
	n, err := l.r.Read(p[:min(len(p), l.left)])
	if l.left -= n; err != nil {
		l.err = l.cutOff()
	}
	return n, l.err
}

func (l *daemonLink) nextFrame() {
	var header [4]byte
	if _, err := io.ReadFull(l.r, header[:]); err != nil {
		l.err = l.cutOff()
		return
	}
	length := binary.BigEndian.Uint32(header[:])
	if length < lastFrame {
		l.left = int(length)
		return
	}
	var e end
	switch err := json.NewDecoder(io.LimitReader(l.r, int64(length-lastFrame))).Decode(&e); {
	case err != nil:
		l.err = l.cutOff()
	case e.Err != "":
		l.err = &lossError{e}
	default:
		_, _ = io.WriteString(l.stderr, e.Output) // it only explains a failure
		l.err = io.EOF
	}
}

func (l *daemonLink) cutOff() error {
	if l.session.stopping.Load() { // and has given up waiting for this host
		return &lossError{end{Err: errClosed.Error()}}
	}
	return &lossError{end{Err: ErrDied.Error(), Ended: !l.reconnects}}
}

// ErrDied is the cause for a job whose pool has gone without a word.
var ErrDied = errors.New("the pool's process has died, and was probably killed; run the job again, which starts a new pool")

// A lossError is why the pool has lost a host, or the job its pool.
type lossError struct{ end }

func (e *lossError) Error() string { return e.Err }
func (e *lossError) Explained()    {}

// Is lets a daemon that is known to have ended count as one that has closed its
// link, and tells a host that was only behind a lost one.
func (e *lossError) Is(target error) bool {
	return e.Ended && target == wire.ErrPeerClosed || e.Behind && target == control.ErrRelayLost
}

// Query returns a pool's status.
func Query(dial Dialer, limit time.Duration) (s Status, err error) {
	conn, _, err := greet(dial, call{For: forStatus}, &s, limit)
	if err != nil {
		return s, err
	}
	return s, conn.Close()
}

// Stop closes a pool, waits for that, and returns its status from before.
func Stop(dial Dialer) (s Status, err error) {
	conn, r, err := greet(dial, call{For: forStop}, &s, answerWait)
	if err != nil {
		return s, err
	}
	_, _ = r.ReadByte() // each step of a pool's end has a time limit, the pool's or a job's
	return s, conn.Close()
}
