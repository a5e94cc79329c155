package rankd

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/exception"
	"github.com/golaunch/golaunch/internal/maxprocs"
	"github.com/golaunch/golaunch/internal/peer"
	"github.com/golaunch/golaunch/internal/pipes"
	"github.com/golaunch/golaunch/internal/proc"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/wire"
)

// This file joins a stream from the head to the socket on which a rank listens.

// A process that fails closes its sockets first, and may take long to exit. So the
// end of a connection is held back while the rank may be failing, for at most:
const (
	answeredWait = 100 * time.Millisecond // if the rank had the last word, and is busy
	failingWait  = 5 * time.Second        // otherwise, or if it has printed an exception

	idleAfter       = 10 * time.Millisecond // of sleep, after which it counts as living on
	raisedIdleAfter = time.Second           // the same, if it had the last word and printed an exception
)

// errProcessEnded has the head look up why.
var errProcessEnded = errors.New(proto.ProcessEnded)

func rankLives(format string, args ...any) error {
	return fmt.Errorf(proto.RankLives+format, args...)
}

// socketPath prefers the folder in memory, whose path is short enough for a socket.
// Each process has its own, or a child that has outlived the last could take the next one's requests.
func (r *rank) socketPath() string {
	return filepath.Join(cmp.Or(r.job.shmDir, r.job.tempDir), fmt.Sprintf("socket-%d-%d-%d", r.Job, r.Rank, r.replacements))
}

func (r *rank) wakeWaiters() {
	if r.ended != nil {
		close(r.ended)
		r.ended = nil
	}
}

// A dialed is one connection to a rank's process.
type dialed struct {
	rank   *rank
	ended  <-chan struct{} // with that process
	stream *wire.Conn
	socket *net.UnixConn
	direct io.ReadWriter // the same
	pid    int           // that listens, which may be a child of the rank
	forked bool          // it is one of a server's processes, and no wrapper's program

	answered atomic.Bool  // the last bytes came from the rank
	asked    atomic.Int64 // how much of its stderr there was at the last bytes to it
}

func (d *daemon) serveSocket(_ context.Context, stream *wire.Conn) error {
	var req proto.SocketRequest
	if err := binary.Read(stream, binary.BigEndian, &req); err != nil {
		return err
	}
	maxprocs.Economize() // a second thread would add a fifth to each round trip
	c := &dialed{stream: stream}
	var others, ofRanks int
	d.locked(func() {
		if c.rank = d.process(req); c.rank != nil {
			if c.rank.ended == nil {
				c.rank.ended = make(chan struct{})
			}
			c.ended = c.rank.ended
			others, ofRanks = d.dialed, c.rank.job.descriptors()
			d.dialed++
			d.streams.Add(1)
		}
	})
	if c.rank == nil {
		return errProcessEnded
	}
	defer d.streams.Done()
	defer d.locked(func() { d.dialed-- })
	if err := checkRoomToDial(others, ofRanks); err != nil {
		return err
	}
	return c.serve()
}

// descriptors returns how many the daemon holds for the ranks of j's attempt, if they are like j's.
func (j *job) descriptors() int {
	each := 3 // stdout, stderr and a PMI socket
	if j.Stdin == proto.StdinAll {
		each++
	}
	return each * (len(j.attempt.running) + len(j.attempt.queued))
}

// checkRoomToDial keeps connections from taking the descriptors with which a rank would be replaced.
func checkRoomToDial(connections, ofRanks int) error {
	const margin = 64 // for a start, a relay's children, and the like
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err == nil && uint64(connections+ofRanks+margin) >= limit.Max {
		return rankLives("%d connections are open to the host's ranks, and its hard limit of %d open files allows no more; close some first, or raise it (ulimit -Hn)", connections, limit.Max)
	}
	return nil
}

// process returns the one that req names, unless it has ended.
func (d *daemon) process(req proto.SocketRequest) *rank {
	for _, s := range d.sessions {
		r := s.attempt.rank(proto.Proc{Rank: int(req.Rank)})
		if r != nil && r.pid != 0 && r.state != rankExited && int64(r.job.Restart) == req.Restart && int64(r.replacements) == req.Replacements {
			return r
		}
	}
	return nil
}

// serve returns when both directions have ended. The head gets its error in those that have not.
func (c *dialed) serve() error {
	c.asked.Store(int64(c.rank.stderr.bytesRead()))
	if err := c.connect(); err != nil {
		return err
	}
	defer c.socket.Close()
	_ = c.socket.SetWriteBuffer(pipeSize) // only for speed
	if _, err := c.stream.Write([]byte{1}); err != nil {
		return err
	}
	go c.interruptAtEnd()
	taken := make(chan error, 1)
	go func() { taken <- c.toRank() }() // ends with the stream

	err := c.fromRank()
	switch {
	case c.awaitEnd(c.answered.Load()):
		return errProcessEnded
	case isClosed(c.stream.PeerClosed()):
		_, _ = io.Copy(io.Discard, c.direct) // a rank that polls learns of the shutdown only when it has room to write
		return <-taken
	case err != nil:
	case c.stream.CloseWrite() != nil || !c.stillReads():
	case <-taken == nil:
		return nil
	case c.awaitEnd(false):
		return errProcessEnded
	}
	return rankLives("it has closed the connection")
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// connect waits until the rank listens. It tries less often as time passes.
func (c *dialed) connect() (err error) {
	for began := time.Now(); ; {
		c.socket, err = net.DialUnix("unix", nil, &net.UnixAddr{Name: c.rank.socketPath()})
		if err == nil {
			c.direct = pipes.Direct(c.socket)
			c.pid, _ = peer.Verify(c.socket) // only to watch it; the folder is private
			if proc.HasEnded(c.pid) {
				c.pid = 0 // it has left the socket to a child
			}
			c.forked = c.pid != 0 && c.pid != c.rank.pid && proc.RunsLikeParent(c.pid)
			return nil
		}
		if !errors.Is(err, syscall.ENOENT) && !errors.Is(err, syscall.ECONNREFUSED) && !errors.Is(err, syscall.EAGAIN) {
			return rankLives("%v; it must listen on a stream socket, and the host's ulimit -n must allow one more", err)
		}
		select {
		case <-c.ended:
			return errProcessEnded
		case <-c.stream.PeerClosed():
			return net.ErrClosed
		case <-time.After(min(time.Millisecond+time.Since(began)/16, 50*time.Millisecond)):
		}
	}
}

// interruptAtEnd ends the copies with the process, whose children may keep its
// socket open, or with the stream. What either has written is still delivered.
func (c *dialed) interruptAtEnd() {
	var linger time.Duration
	select {
	case <-c.ended:
	case <-c.stream.PeerClosed():
		linger = proto.SocketLinger
	}
	_, _ = c.socket.CloseRead(), c.socket.SetWriteDeadline(time.Now().Add(linger)) // it may be closed
}

func (c *dialed) toRank() error {
	if err := pipes.CopyGrowing(writerFunc(c.ask), c.stream); err != nil {
		return err
	}
	_ = c.socket.CloseWrite() // a rank that has left has missed nothing
	return nil
}

func (c *dialed) fromRank() error {
	return pipes.CopyGrowing(writerFunc(c.answer), c.direct)
}

func (c *dialed) ask(p []byte) (int, error) {
	before := c.rank.stderr.bytesRead()
	c.answered.Store(false)
	n, err := c.direct.Write(p)
	if err == nil { // what comes after the rank has closed must not make its exception look old
		c.asked.Store(int64(before))
	}
	return n, err
}

func (c *dialed) answer(p []byte) (int, error) {
	c.answered.Store(true)
	return c.stream.Write(p)
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// stillReads reports whether the rank has ended only its own direction.
func (c *dialed) stillReads() bool {
	var closed bool
	raw, _ := c.socket.SyscallConn() // fails only for a nil socket
	_ = raw.Control(func(fd uintptr) { closed = hungUp(int(fd)) })
	return !closed
}

// awaitEnd reports whether the closing of the socket was a part of the rank's end.
func (c *dialed) awaitEnd(answered bool) bool {
	busyLimit, idleLimit := failingWait, idleAfter
	if answered {
		busyLimit = answeredWait
	}
	raised := false
	// Only the pauses that we ask for count as idle. After a stall of the host, one
	// look could meet the short sleep that Go takes before it prints a panic.
	var idle, pause time.Duration
	for began := time.Now(); !isClosed(c.stream.PeerClosed()); idle += pause {
		if c.forked && c.pid != 0 && proc.HasEnded(c.pid) && isBound(c.rank.socketPath()) {
			c.pid, idle = 0, 0 // one of a server's processes has died, and the others go on
		}
		doing, waited := proc.Look(cmp.Or(c.pid, c.rank.pid)), time.Since(began)
		if doing != proc.Idle {
			idle = 0
		}
		switch {
		case isClosed(c.ended):
			return true
		case doing == proc.Ending && (c.pid == c.rank.pid || waited < failingWait): // a core may take long
		case waited < busyLimit && idle < idleLimit:
		case raised || !c.hasRaised():
			return false
		case answered:
			raised, busyLimit, idleLimit = true, failingWait, raisedIdleAfter
		default:
			raised, idleLimit = true, failingWait
		}
		pause = 2*time.Millisecond + waited/16
		select {
		case <-c.ended:
		case <-c.stream.PeerClosed():
		case <-time.After(pause):
		}
	}
	return false
}

// isBound reports whether some process still has the stream socket at path.
// A connection of the wrong type tells that without reaching it.
func isBound(path string) bool {
	conn, err := net.DialUnix("unixgram", nil, &net.UnixAddr{Name: path})
	if err == nil {
		conn.Close()
	}
	return errors.Is(err, syscall.EPROTOTYPE)
}

// hasRaised reports whether the rank has written an exception to stderr since it was last asked something.
func (c *dialed) hasRaised() bool {
	text := c.rank.stderr.readTail()
	fresh := min(c.rank.stderr.bytesRead()-int(c.asked.Load()), len(text))
	return exception.Find(text[len(text)-fresh:]) != exception.Exception{}
}
