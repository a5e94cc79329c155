package rankd

import (
	"errors"
	"net"
	"syscall"
)

// A Mac can be the head of a job, but runs no ranks. It has no subreapers, so
// nothing could keep the promise that a rank's descendants end with the job.
var errNotLinux = errors.New("ranks run only on Linux, and this host runs macOS; name Linux hosts for them, as with -H")

// becomeSubreaper is the first step of keeper and daemon, so the rest of this
// file is only there for the compiler.
func becomeSubreaper() (adopts bool, err error) { return false, errNotLinux }

func unblockSignals() error                   { return errNotLinux }
func rankAttr() *syscall.SysProcAttr          { return nil }
func children() ([]int, error)                { return nil, errNotLinux }
func pipe() (r, w int, err error)             { return -1, -1, errNotLinux }
func socketPair() (a, b int, err error)       { return -1, -1, errNotLinux }
func terminal(_, _ int) (r, w int, err error) { return -1, -1, errNotLinux }
func sameUser(*net.UnixConn) bool             { return false }

type poller struct{}

func newPoller() (*poller, error)    { return nil, errNotLinux }
func (*poller) add(int) error        { return errNotLinux }
func (*poller) turn(int, bool) error { return errNotLinux }
func (*poller) remove(int)           {}
func (*poller) run(func(fd int))     {}
func (*poller) close()               {}

func readNow(int, []byte) (int, error)  { return -1, errNotLinux }
func writeNow(int, []byte) (int, error) { return -1, errNotLinux }
