package rankd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/rankenv"
	"github.com/golaunch/golaunch/internal/remoteio"
	"github.com/golaunch/golaunch/wire"
)

// A userTerminal is the daemon's end of the stream to the head's terminal. The
// stream lasts as long as the daemon, and serves each process of the interactive
// rank in turn. None starts before it is open, so none can end with its output unsent.
type userTerminal struct {
	opened chan struct{} // closed when conn and client are set
	closed chan struct{}
	conn   *wire.Conn
	client *remoteio.Host

	turn chan struct{} // holds one from a process's start to the end of its output

	mu      sync.Mutex
	size    remoteio.Size
	current *pty // nil between processes
}

func newUserTerminal() *userTerminal {
	return &userTerminal{opened: make(chan struct{}), closed: make(chan struct{}), turn: make(chan struct{}, 1)}
}

// serve is the service of that stream.
func (u *userTerminal) serve(_ context.Context, conn *wire.Conn) error {
	client, err := remoteio.Accept(conn)
	if err != nil {
		return err
	}
	u.mu.Lock()
	wanted := u.client == nil && client.Terminal != nil
	if wanted {
		u.conn, u.client, u.size = conn, client, client.Terminal.Size
	}
	u.mu.Unlock()
	if !wanted {
		return errors.New("its daemon expects no terminal now")
	}
	close(u.opened)
	defer close(u.closed)
	return client.Serve(u)
}

// finish follows the last output, and waits until the head has had it. A relay on
// the way would drop it otherwise, as soon as its own link may end.
func (u *userTerminal) finish() {
	select {
	case <-u.opened:
		_ = u.conn.CloseWrite() // fails with the link, which also ends serve
		<-u.closed
	default:
	}
}

func (u *userTerminal) Write(p []byte) (int, error) {
	u.mu.Lock()
	t := u.current
	u.mu.Unlock()
	if t == nil {
		return 0, os.ErrClosed
	}
	return t.input.Write(p)
}

func (u *userTerminal) CloseInput() {}

func (u *userTerminal) Resize(size remoteio.Size) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.size = size
	u.current.resize(size)
}

// begin returns the terminal for the next process. The caller must call end. The timeout is
// only for the stream: the last process's output may wait for a slow reader or a broken link.
func (u *userTerminal) begin(ctx context.Context, timeout time.Duration) (t *pty, err error) {
	select {
	case <-u.opened:
	case <-time.After(timeout):
		return nil, context.DeadlineExceeded
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	select {
	case u.turn <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.current, err = openPty(u.size, u.client.Terminal.Erase); err != nil {
		<-u.turn
	}
	return u.current, err
}

func (u *userTerminal) end() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.current.close()
	u.current = nil
	<-u.turn
}

func (r *rank) isInteractive() bool {
	return r.job.Interactive && r.Job == 0 && r.Rank == r.job.InteractiveRank
}

// takeTerminal puts a terminal in the place of the stdio that attr has for the
// interactive rank. The caller does not hold daemon.mu, and starts the rank next.
func (r *rank) takeTerminal(ctx context.Context, attr *syscall.ProcAttr) (started func(), err error) {
	a := r.job.attempt
	d, u := a.d, a.d.terminal
	t, err := u.begin(ctx, d.Timeout)
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("the head's terminal has not reached its host within %v", d.Timeout)
	} else if err != nil {
		return nil, fmt.Errorf("creating its terminal: %w", err)
	}
	termType := u.client.Terminal.Type
	if _, forced := rankenv.Lookup(r.app().Env, "TERM"); forced {
		termType = ""
	}
	t.control(attr, termType)

	d.mu.Lock()
	defer d.mu.Unlock()
	if a.state == attemptEnded {
		u.end()
		return nil, context.Canceled
	}
	t.output.from.Job, t.output.from.Rank = r.Job, r.Rank
	r.terminal, r.stderr, a.pipes[t.output] = t, t.output, true
	forked := make(chan struct{})
	d.output.feeders.Go(func() {
		<-forked // its end must stay open until then
		u.client.Started()
		t.output.copyTo(u.client.Stdout)
		u.client.Ended(remoteio.Exit{})
		u.end()
		d.locked(func() { delete(a.pipes, t.output) })
	})
	return func() { close(forked) }, nil
}

// leaveTerminal gives the user the terminal back once r has exited, even if its children keep it open.
func (r *rank) leaveTerminal() {
	if t := r.terminal; t != nil {
		go func() {
			t.release()
			awaitPipes(context.Background(), t.output)
			t.output.cutOff()
		}()
	}
}
