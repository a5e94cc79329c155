package rankd

import (
	"errors"
	"net"
	"syscall"
)

// Keeper and daemon end at once on a Mac, so this file is only there for the compiler.
var errNotLinux = errors.ErrUnsupported

const pollPeerClosed = 0

func rankAttr() *syscall.SysProcAttr          { return nil }
func tcpSocket() (int, error)                 { return -1, errNotLinux }
func pipe() (r, w int, err error)             { return -1, -1, errNotLinux }
func socketPair() (a, b int, err error)       { return -1, -1, errNotLinux }
func terminal(_, _ int) (r, w int, err error) { return -1, -1, errNotLinux }
func sameUser(*net.UnixConn) bool             { return false }

func sessionAttr() *syscall.SysProcAttr                       { return nil }
func keyboardTerminal(_, _ int, _ byte) (r, w int, err error) { return -1, -1, errNotLinux }

type poller struct{}

func newPoller() (*poller, error)    { return nil, errNotLinux }
func (*poller) add(int) error        { return errNotLinux }
func (*poller) turn(int, bool) error { return errNotLinux }
func (*poller) remove(int)           {}
func (*poller) run(func(fd int))     {}

func readNow(int, []byte) (int, error)  { return -1, errNotLinux }
func writeNow(int, []byte) (int, error) { return -1, errNotLinux }
