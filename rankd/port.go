package rankd

import (
	"context"
	"io"
	"net"
	"syscall"

	"github.com/golaunch/golaunch/internal/rankenv"
)

// masterPort chooses a job's MASTER_PORT, such that the port of JAX's
// coordinator is free too. No other daemon chooses either until ctx ends.
func masterPort(ctx context.Context) (port int, err error) {
	for range 64 {
		if port, err = probePort(0); err != nil {
			return 0, err
		}
		if claim, err := claimPort(rankenv.CoordinatorPort(port)); err == nil {
			context.AfterFunc(ctx, func() { _ = claim.Close() })
			break
		}
	}
	// Most jobs use neither port, so the want of a claim must not stop one.
	return port, nil
}

// claimPort marks a free TCP port as taken by holding the UDP port of the same
// number, which leaves a rank able to listen. Seconds pass before JAX does, and
// two coordinators on one port would share its connections without an error.
func claimPort(port int) (io.Closer, error) {
	if _, err := probePort(port); err != nil {
		return nil, err
	}
	return net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
}

// probePort checks that nobody is using a TCP port, or for 0 asks the kernel for
// such a one. net.Listen would first probe for IPv6 and multipath TCP.
func probePort(port int) (int, error) {
	fd, err := tcpSocket()
	if err != nil {
		return 0, err
	}
	defer closeAll(fd)
	if err := syscall.Bind(fd, &syscall.SockaddrInet4{Port: port}); err != nil {
		return 0, err
	}
	addr, err := syscall.Getsockname(fd)
	if err != nil {
		return 0, err
	}
	return addr.(*syscall.SockaddrInet4).Port, nil
}
