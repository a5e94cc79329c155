// Package peer asks the kernel who is at the other end of a Unix socket.
package peer

import (
	"cmp"
	"fmt"
	"net"
	"os"
)

// Verify returns the id of the process at the other end of conn, or an error if
// that is another user's. The id is 0 for one in another PID namespace.
func Verify(conn *net.UnixConn) (pid int, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var uid int
	controlErr := raw.Control(func(fd uintptr) { pid, uid, err = credentials(int(fd)) })
	if err = cmp.Or(controlErr, err); err != nil {
		return 0, fmt.Errorf("cannot tell whose the socket's other end is: %w", err)
	}
	if uid != os.Geteuid() {
		return 0, fmt.Errorf("the socket's other end belongs to user %d, and not to you", uid)
	}
	return pid, nil
}
