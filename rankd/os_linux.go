package rankd

import (
	"net"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// pollPeerClosed is how poll tells that a socket will deliver no more.
const pollPeerClosed = unix.POLLRDHUP

func rankAttr() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

// sessionAttr is like rankAttr, for a process that leads a session.
func sessionAttr() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
}

func pipe() (r, w int, err error) {
	var fds [2]int
	err = unix.Pipe2(fds[:], unix.O_CLOEXEC)
	return fds[0], fds[1], err
}

func socketPair() (a, b int, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	return fds[0], fds[1], err
}

func tcpSocket() (int, error) {
	return unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
}

// terminal returns the two ends of a terminal that passes output unchanged.
func terminal(rows, columns int) (r, w int, err error) {
	return openTerminal(rows, columns, func(mode *unix.Termios) { mode.Oflag &^= unix.OPOST })
}

// keyboardTerminal is like terminal, for one at which a person types.
func keyboardTerminal(rows, columns int, erase byte) (r, w int, err error) {
	return openTerminal(rows, columns, func(mode *unix.Termios) {
		mode.Iflag |= unix.IUTF8
		if erase != 0 {
			mode.Cc[unix.VERASE] = erase
		}
	})
}

func openTerminal(rows, columns int, adjust func(*unix.Termios)) (r, w int, err error) {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	if r, err = unix.Open("/dev/ptmx", flags, 0); err != nil {
		return -1, -1, err
	}
	defer func() {
		if err != nil {
			_ = unix.Close(r)
		}
	}()
	mode, err := unix.IoctlGetTermios(r, unix.TCGETS)
	if err != nil {
		return r, -1, err
	}
	adjust(mode)
	if err = unix.IoctlSetTermios(r, unix.TCSETS, mode); err != nil {
		return r, -1, err
	}
	if err = unix.IoctlSetWinsize(r, unix.TIOCSWINSZ, &unix.Winsize{Row: uint16(rows), Col: uint16(columns)}); err != nil {
		return r, -1, err
	}
	if err = unix.IoctlSetPointerInt(r, unix.TIOCSPTLCK, 0); err != nil {
		return r, -1, err
	}
	n, err := unix.IoctlGetInt(r, unix.TIOCGPTN)
	if err != nil {
		return r, -1, err
	}
	w, err = unix.Open("/dev/pts/"+strconv.Itoa(n), flags, 0)
	return r, w, err
}

// sameUser asks the kernel whether the other end of conn is our own user.
func sameUser(conn *net.UnixConn) (same bool) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
			same = err == nil && int(peer.Uid) == os.Geteuid()
		})
	}
	return same
}
