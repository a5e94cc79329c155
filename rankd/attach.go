package rankd

import (
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/daemonconn"
)

// attach hands a new login's standard input and output to a running daemon.
// It then only waits, because sshd ends the session when its command exits.
func attach() error {
	if _, err := io.WriteString(os.Stdout, daemonconn.AttachHello); err != nil {
		return err
	}
	line, err := daemonconn.ReadLine(os.Stdin)
	if err != nil {
		return err
	}
	address, secret, _ := strings.Cut(strings.TrimSpace(line), " ")
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: address})
	if errors.Is(err, syscall.ECONNREFUSED) || err == nil && !sameUser(conn) {
		_, err = io.WriteString(os.Stdout, daemonconn.AttachGone)
		return err
	} else if err != nil {
		return err
	}
	if _, _, err := conn.WriteMsgUnix([]byte(secret), syscall.UnixRights(0, 1), nil); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, conn)
	return err
}

// awaitAttach gives the link each new connection that proves to be its parent's.
func (d *daemon) awaitAttach() error {
	l, err := net.ListenUnix("unix", &net.UnixAddr{Name: daemonconn.Address(d.Setup)})
	if err != nil {
		return fmt.Errorf("cannot listen for reconnections: %w", err)
	}
	go func() { // for the life of the process, which is the link's
		for {
			conn, err := l.AcceptUnix()
			if err != nil {
				time.Sleep(100 * time.Millisecond) // out of descriptors, for now
			} else if err := d.admit(conn); err != nil {
				_ = conn.Close()
				d.log.Debug("refused a reconnection", "error", err)
			}
		}
	}()
	return nil
}

func (d *daemon) admit(conn *net.UnixConn) error {
	if !sameUser(conn) {
		return errors.New("it came from another user")
	}
	_ = conn.SetReadDeadline(time.Now().Add(5 * time.Second))
	secret := make([]byte, 256)
	n, fds, err := receiveRights(conn, secret, 2)
	if err != nil {
		return err
	}
	if len(fds) != 2 || subtle.ConstantTimeCompare(secret[:n], []byte(d.Secret)) != 1 {
		closeAll(fds...)
		return errors.New("it did not know the job's secret")
	}
	login := d.conns.add(pollable(fds[0]), pollable(fds[1]), conn) // closing conn releases the login
	if _, err := io.WriteString(login, daemonconn.AttachFound); err != nil {
		return errors.Join(err, login.Close())
	}
	return d.link.Reattach(login)
}
