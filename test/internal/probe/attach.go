//go:build linux

package main

import (
	"io"
	"net"

	"golang.org/x/sys/unix"
)

// attach offers its stdin and stdout to a daemon as a new connection, and
// waits to be hung up on. A daemon that accepts them prints a line there.
func attach(args []string) error {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: args[0]})
	if err != nil {
		return err
	}
	// Either fails if the daemon hangs up without reading.
	_, _, _ = conn.WriteMsgUnix([]byte(args[1]), unix.UnixRights(0, 1), nil)
	_, _ = io.Copy(io.Discard, conn)
	return nil
}
