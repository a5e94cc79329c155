package rankd

import (
	"fmt"
	"io"
	"net"
	"os"
	"syscall"

	"github.com/golaunch/golaunch/internal/maxprocs"
	"github.com/golaunch/golaunch/internal/proc"
)

// This file is the lent daemon's end of its socket to the lender. Every message
// there is one byte. The lender sends newLink with a descriptor, and in a Slurm
// step the task's signals. The daemon sends isIdle when a job has left nothing.
const (
	newLink = 0
	isIdle  = 0
)

// serveJobs serves one link after another. After any but an orderly end it
// returns, so that the next job gets a daemon about which there is no doubt.
func (p *daemonProcess) serveJobs(socket *os.File, inStep bool) error {
	conn, err := net.FileConn(socket)
	if err != nil {
		return fmt.Errorf("cannot use the socket to the pool's daemon: %w", err)
	}
	maxprocs.Economize()
	lender, links := conn.(*net.UnixConn), make(chan *os.File, 1)
	go p.receiveLinks(lender, links) // for the life of the process
	for {
		var link *os.File
		select {
		case <-p.terminated:
		case link = <-links:
		}
		if link == nil {
			return nil
		}
		if reusable, err := p.serveJob(link, inStep); !reusable {
			return err
		}
		if _, err := lender.Write([]byte{isIdle}); err != nil {
			return nil // the lender has left
		}
	}
}

func (p *daemonProcess) serveJob(link *os.File, inStep bool) (reusable bool, err error) {
	conns := newConnections()
	d, err := newDaemon(p, conns, conns.add(link, link))
	if err != nil {
		return false, err
	}
	defer d.gpus.Close()
	p.oom.Reset()
	var task io.Reader
	if inStep {
		r, w := io.Pipe()
		defer r.Close()
		task = r
		p.stepSignals.Store(w)
	}
	if err := d.run(task); err != nil {
		return false, err
	}
	_ = d.link.Close() // the parent has had all
	d.mu.Lock()
	defer d.mu.Unlock()
	survivors := proc.Reap(func(int, syscall.WaitStatus) {})
	return !d.wasTold && !d.step.isEnding() && !survivors && p.adopts, nil
}

// receiveLinks closes links when the lender has left.
func (p *daemonProcess) receiveLinks(lender *net.UnixConn, links chan<- *os.File) {
	defer close(links)
	for {
		var b [1]byte
		n, fds, err := receiveRights(lender, b[:], 1)
		switch {
		case err != nil || n == 0:
			return
		case b[0] != newLink:
			if w := p.stepSignals.Load(); w != nil {
				_, _ = w.Write(b[:]) // fails between jobs
			}
		case len(fds) == 1:
			links <- pollable(fds[0])
		default: // this process is out of descriptors
			return
		}
	}
}

// receiveRights reads into buf, and returns the descriptors that came along.
func receiveRights(conn *net.UnixConn, buf []byte, most int) (n int, fds []int, err error) {
	control := make([]byte, syscall.CmsgSpace(4*most))
	n, controlLen, _, _, err := conn.ReadMsgUnix(buf, control)
	if messages, _ := syscall.ParseSocketControlMessage(control[:max(controlLen, 0)]); len(messages) > 0 {
		fds, _ = syscall.ParseUnixRights(&messages[0])
	}
	return n, fds, err
}

// closeIfTerminated closes conn if the process is told to end before stop is called.
func (p *daemonProcess) closeIfTerminated(conn io.Closer) (stop func()) {
	stopped := make(chan struct{})
	go func() {
		select {
		case <-p.terminated:
			_ = conn.Close()
		case <-stopped:
		}
	}()
	return func() { close(stopped) }
}
