package step

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"
)

// exitRequest ends a channel in order. It carries how the process failed, if it did.
const exitRequest = "exit@golaunch"

var errTaskGone = errors.New("its Slurm task has ended, or cannot be reached; sacct shows whether the step was cancelled")

// A conn is the head's end of a connection from a task. It carries one login, so
// that dropping a link never leaves the next on a connection that is dead.
type conn struct {
	*ssh.Client
	taskEnded func()
}

// A login is the standard input and output of a process that a task has started.
type login struct {
	ssh.Channel
	conn *conn

	ended  chan struct{} // closed when the channel is, and stderr has been copied
	exited bool
	err    error // of the process

	heard, sawEnd, closed atomic.Bool
}

// start has the task run this program in a role, which is the channel's type.
func (c *conn) start(ctx context.Context, as string, inherited []byte, stderr io.Writer, timeout time.Duration) (*login, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = c.Close() })()
	channel, requests, err := c.OpenChannel(as, inherited)
	if err != nil {
		_ = c.Close()
		return nil, err
	}
	l := &login{Channel: channel, conn: c, ended: make(chan struct{})}
	go func() { // ends with the connection
		defer close(l.ended)
		var copying sync.WaitGroup
		copying.Go(func() { _, _ = io.Copy(stderr, channel.Stderr()) }) // it only explains a failure
		for r := range requests {
			l.exited = r.Type == exitRequest
			if len(r.Payload) > 0 {
				l.err = errors.New(string(r.Payload))
			}
		}
		copying.Wait()
	}()
	return l, nil
}

// Read returns EOF only if the far end knows of the end. That is so as well when
// the kernel has closed the connection for a task that died.
func (l *login) Read(p []byte) (int, error) {
	n, err := l.Channel.Read(p)
	if err == nil {
		l.heard.Store(true)
		return n, nil
	}
	<-l.ended
	if l.closed.Load() {
		return n, net.ErrClosed
	}
	l.sawEnd.Store(true)
	if !l.exited {
		_ = l.conn.Close() // Wait must not depend on the far end
		if cause := l.conn.Wait(); !errors.Is(cause, io.EOF) {
			return n, fmt.Errorf("from its Slurm task: %w", cause)
		}
		l.conn.taskEnded()
	}
	return n, io.EOF
}

func (l *login) Close() error {
	l.closed.Store(true)
	_ = l.conn.Close() // may be the second time
	<-l.ended
	switch {
	case !l.sawEnd.Load():
		return nil
	case !l.exited:
		return errTaskGone
	}
	return l.err
}
