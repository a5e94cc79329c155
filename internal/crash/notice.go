package crash

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/peer"
	"github.com/golaunch/golaunch/internal/proc"
)

const (
	// noticeWait is how long a process may take to fork, which grows with its memory.
	noticeWait = 30 * time.Second

	// endWait is how long a copy may take to free its memory.
	endWait = time.Second

	// acceptPause is for a lack of descriptors to pass.
	acceptPause = 100 * time.Millisecond
)

// A Notice says that a process is about to die of a signal.
type Notice struct {
	Ticket      int // from its environment
	Signal      syscall.Signal
	Pid, Parent int
	Fault       bool // the kernel has sent the signal, and no process

	Copy         int    // the process to take the stack from
	Program, Dir string // the copy's, if they can be read
	Err          error  // why there is no copy

	NoCore bool // its limit allows none

	conn *net.UnixConn
}

// Answer lets the process die, or with stay has it wait until Close has ended the copy.
func (n *Notice) Answer(stay bool) {
	answer := []byte{0}
	if stay {
		answer[0] = 1
	}
	_, _ = n.conn.Write(answer) // it may have been killed
}

// Close ends the copy, and waits a little for it and the process to be gone. Until
// then they hold the files that they have mapped, and the locks on those.
func (n *Notice) Close() {
	_ = n.conn.CloseWrite() // these fail only if both are gone
	_ = n.conn.SetReadDeadline(time.Now().Add(endWait))
	_, _ = io.Copy(io.Discard, n.conn)
	_ = n.conn.Close()
}

// Listen opens a socket for notices, and calls take with each, on a goroutine
// of its own. Take must close it.
func Listen(take func(*Notice)) (net.Listener, error) {
	// An abstract name has no folder, whose path might be too long for a socket.
	l, err := net.ListenUnix("unix", &net.UnixAddr{Name: "@golaunch-crash-" + rand.Text()})
	if err != nil {
		return nil, fmt.Errorf("cannot listen for crashes: %w", err)
	}
	go func() { // ends with the listener
		for {
			conn, err := l.AcceptUnix()
			switch {
			case errors.Is(err, net.ErrClosed):
				return
			case err != nil:
				time.Sleep(acceptPause)
			default:
				go receive(conn, take)
			}
		}
	}()
	return l, nil
}

func receive(conn *net.UnixConn, take func(*Notice)) {
	var n *Notice
	pid, err := peer.Verify(conn)
	if err == nil {
		_ = conn.SetReadDeadline(time.Now().Add(noticeWait)) // fails only once it is closed
		n, err = readNotice(conn)
	}
	if err != nil {
		_ = conn.Close()
		return
	}
	n.conn = conn
	switch {
	case n.Copy < 0:
		n.Err = fmt.Errorf("it could not fork a copy for gdb: %w; check the host's memory and ulimit -u", syscall.Errno(-n.Copy))
	case n.Pid != pid:
		n.Err = errors.New("it ran in another PID namespace, as in a container; ask for a core with ulimit -c unlimited")
	default:
		program, _ := proc.Program(n.Copy)
		_, n.Program = filepath.Split(program)
		n.Dir, _ = os.Readlink(fmt.Sprintf("/proc/%d/cwd", n.Copy))
	}
	n.NoCore = proc.SoftLimit(pid, "Max core file size") == "0"
	take(n)
}

// readNotice reads a struct notice of handler.c.
func readNotice(r io.Reader) (*Notice, error) {
	var data [6 * 4]byte
	_, err := io.ReadFull(r, data[:])
	field := func(i int) int { return int(int32(binary.NativeEndian.Uint32(data[4*i:]))) }
	return &Notice{Ticket: field(0), Signal: syscall.Signal(field(1)), Pid: field(2), Parent: field(3), Copy: field(4), Fault: field(5) > 0}, err
}

// Handles reports whether a signal is among the crash_signals of handler.c.
func Handles(sig syscall.Signal) bool {
	switch sig {
	case syscall.SIGSEGV, syscall.SIGBUS, syscall.SIGILL, syscall.SIGFPE, syscall.SIGABRT,
		syscall.SIGTRAP, syscall.SIGSYS, syscall.SIGXCPU, syscall.SIGXFSZ:
		return true
	}
	return false
}
