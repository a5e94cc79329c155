package pmix

import (
	"encoding/binary"
	"errors"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// Offsets in the messages of sock_diag(7), counted from the netlink header.
// A request is an inet_diag_req_v2, and a reply an inet_diag_msg.
const (
	diagType = 4
	diagBody = unix.SizeofNlMsghdr

	requestStates = 20
	requestPorts  = 24
	requestFrom   = 28
	requestTo     = 44
	requestCookie = 64
	requestLen    = 72

	replyState = 17
	replyUID   = 80
	replyInode = 84
	replyLen   = 88

	tcpEstablished = 1
)

// owner returns the user of the local TCP socket that is connected from one
// IPv4 address to another.
func owner(from, to *net.TCPAddr) (uid int, err error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return 0, os.NewSyscallError("sock_diag", err)
	}
	defer unix.Close(fd)

	if err := unix.Sendto(fd, diagRequest(from, to), 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return 0, os.NewSyscallError("sock_diag", err)
	}
	// The kernel has replied by the time that the send returns.
	reply := make([]byte, 1024)
	n, sender, err := unix.Recvfrom(fd, reply, unix.MSG_DONTWAIT)
	if err != nil {
		return 0, os.NewSyscallError("sock_diag", err)
	}
	if addr, ok := sender.(*unix.SockaddrNetlink); !ok || addr.Pid != 0 {
		return 0, errors.New("sock_diag: the reply is not the kernel's")
	}
	return parseDiagReply(reply[:n])
}

func diagRequest(from, to *net.TCPAddr) []byte {
	host := binary.NativeEndian
	b := make([]byte, requestLen)
	host.PutUint32(b, requestLen)
	host.PutUint16(b[diagType:], unix.SOCK_DIAG_BY_FAMILY)
	host.PutUint16(b[diagType+2:], unix.NLM_F_REQUEST)
	b[diagBody], b[diagBody+1] = unix.AF_INET, unix.IPPROTO_TCP
	host.PutUint32(b[requestStates:], 1<<tcpEstablished)
	binary.BigEndian.PutUint16(b[requestPorts:], uint16(from.Port))
	binary.BigEndian.PutUint16(b[requestPorts+2:], uint16(to.Port))
	copy(b[requestFrom:], from.IP.To4())
	copy(b[requestTo:], to.IP.To4())
	host.PutUint64(b[requestCookie:], ^uint64(0)) // none
	return b
}

func parseDiagReply(b []byte) (uid int, err error) {
	host := binary.NativeEndian
	if len(b) >= diagBody+4 && host.Uint16(b[diagType:]) == unix.NLMSG_ERROR {
		return 0, os.NewSyscallError("sock_diag", unix.Errno(-int32(host.Uint32(b[diagBody:]))))
	}
	if len(b) < replyLen || host.Uint16(b[diagType:]) != unix.SOCK_DIAG_BY_FAMILY {
		return 0, errors.New("sock_diag: malformed reply")
	}
	// A socket that its process has closed can read as root's, and for one that
	// is gone the kernel may describe a listener on the same port.
	if b[replyState] != tcpEstablished || host.Uint32(b[replyInode:]) == 0 {
		return 0, errors.New("its other end is closed")
	}
	return int(host.Uint32(b[replyUID:])), nil
}
