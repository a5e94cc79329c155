package rankd

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/pipes"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/wire"
)

// setupTimeout applies until the parent has said what the timeout is.
const setupTimeout = 5 * time.Minute

// connect makes the link to the parent, and takes its first message.
func (p *daemonProcess) connect(conn io.ReadWriteCloser) (*wire.Link, *proto.Setup, error) {
	if p.lent { // its job may be long in coming
		defer p.closeIfTerminated(conn)()
	} else {
		defer time.AfterFunc(setupTimeout, func() { _ = conn.Close() }).Stop()
	}
	link, err := wire.Accept(conn)
	if err != nil {
		return nil, nil, err
	}
	_, first, err := proto.Receive(link)
	if err != nil {
		return nil, nil, err
	}
	setup, ok := first.(*proto.Setup)
	if !ok || setup.Timeout <= 0 {
		return nil, nil, fmt.Errorf("the first message was a %T, and not a setup with a timeout", first)
	}
	link.Watch(setup.Timeout + setup.Patience)
	link.Stdout.Compress, link.Stderr.Compress = setup.Remote, setup.Remote
	return link, setup, nil
}

// takeStdio moves the link to new descriptors, out of the way of any stray
// print in the program that embeds us. Closing those interrupts a read.
func takeStdio() (files [2]*os.File, err error) {
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return files, err
	}
	defer closeAll(null)
	for std := range files {
		fd, err := unix.FcntlInt(uintptr(std), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return files, err
		}
		if err := errors.Join(unix.SetNonblock(fd, true), unix.Dup2(null, std)); err != nil {
			return files, err
		}
		files[std] = os.NewFile(uintptr(fd), "link")
	}
	return files, nil
}

// connections counts the open connections to the parent. The link closes one
// that has broken, so with none it is waiting to reconnect, or has ended.
type connections struct {
	open   atomic.Int32
	closed chan struct{} // has a value after any has been closed
}

func newConnections() *connections { return &connections{closed: make(chan struct{}, 1)} }

func (c *connections) none() bool { return c.open.Load() == 0 }

// add returns a connection whose Close closes r, w and the others.
func (c *connections) add(r, w *os.File, others ...io.Closer) io.ReadWriteCloser {
	c.open.Add(1)
	return connection{widening(r), widening(w), sync.OnceValue(func() (err error) {
		for _, part := range append(others, r, w) {
			err = errors.Join(err, part.Close())
		}
		c.open.Add(-1)
		select {
		case c.closed <- struct{}{}:
		default:
		}
		return err
	})}
}

// pipeSize lets sshd and the daemon take turns a sixteenth as often, in a flood.
const pipeSize = 1 << 20

// A linkFile is one end of a connection. If it is a pipe, the first large read or write widens it.
type linkFile struct {
	io.ReadWriter
	widen func()
}

func widening(f *os.File) linkFile {
	return linkFile{pipes.Direct(f), sync.OnceFunc(func() { pipes.WidenFile(f, pipeSize) })}
}

func (f linkFile) Read(p []byte) (int, error) {
	n, err := f.ReadWriter.Read(p)
	if n >= pipes.DefaultSize/2 {
		f.widen()
	}
	return n, err
}

func (f linkFile) Write(p []byte) (int, error) {
	if len(p) >= pipes.DefaultSize/2 {
		f.widen()
	}
	return f.ReadWriter.Write(p)
}

type connection struct {
	io.Reader
	io.Writer
	close func() error
}

func (c connection) Close() error { return c.close() }
