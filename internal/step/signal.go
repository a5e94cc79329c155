package step

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"
)

// Slurm sends a step's signal to the task alone under proctrack/cgroup and pgid.
// Under linuxproc, or with SignalChildrenProcesses, it sends it to every
// descendant, and the ranks must not get it a second time. The task tells the two
// apart by a child that does nothing, and that only Slurm has reason to signal.

// A Signal is what a task tells its daemons.
type Signal struct {
	Number syscall.Signal
	ToAll  bool // the idle child got it, and so did the ranks; otherwise the task did
}

const toAllBit = 0x80

// ReadSignal reads from the pipe that a daemon has from its task. That ends when
// the step is over.
func ReadSignal(r io.Reader) (Signal, error) {
	var b [1]byte
	_, err := io.ReadFull(r, b[:])
	return Signal{syscall.Signal(b[0] &^ toAllBit), b[0]&toAllBit != 0}, err
}

// Byte returns s as [ReadSignal] reads it. That is never 0.
func (s Signal) Byte() byte {
	if s.ToAll {
		return byte(s.Number) | toAllBit
	}
	return byte(s.Number)
}

// forwarded are the signals that jobs ask Slurm for. Go keeps SIGURG for itself.
var forwarded = []os.Signal{
	syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM,
	syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM, syscall.SIGXCPU,
}

// Forwards reports whether a task tells of a signal.
func Forwards(sig syscall.Signal) bool { return slices.Contains(forwarded, os.Signal(sig)) }

// A broadcaster tells a task's daemons of its signals.
type broadcaster struct {
	ctx      context.Context
	watching sync.WaitGroup

	mu    sync.Mutex
	pipes map[*os.File]bool
}

// newBroadcaster catches signals until ctx ends. It calls terminated for SIGTERM.
func newBroadcaster(ctx context.Context, terminated func()) *broadcaster {
	b := &broadcaster{ctx: ctx, pipes: make(map[*os.File]bool)}
	caught := make(chan os.Signal, 16)
	signal.Notify(caught, forwarded...)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	b.watching.Go(func() {
		child := startIdleChild(ctx)
		died := func(sig syscall.Signal) {
			if Forwards(sig) {
				b.tell(Signal{sig, true})
			}
			child = new(idleChild) // whose channels never deliver
			if sig != 0 {
				child = startIdleChild(ctx)
			}
		}
		for {
			select {
			case <-ctx.Done():
				child.wait()
				return
			case sig := <-child.died:
				died(sig)
			case own := <-caught:
				// However busy the node is, the child's news comes first.
				if sig, dead := child.probe(); dead {
					died(sig)
				}
				b.tell(Signal{Number: own.(syscall.Signal)})
				if own == syscall.SIGTERM {
					terminated()
				}
			}
		}
	})
	return b
}

// An idleChild is a cat, which any signal of interest kills. Its name must not be
// ours, or pkill golaunch would pass for Slurm. The zero value is none.
type idleChild struct {
	input  io.Writer
	echoed chan struct{}
	died   chan syscall.Signal // gets 0 if it has exited
}

func startIdleChild(ctx context.Context) *idleChild {
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", "ulimit -c 0; exec cat")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	input, err := cmd.StdinPipe() // whose end ends it, should the task be killed
	c := &idleChild{input, make(chan struct{}, 1), make(chan syscall.Signal, 1)}
	cmd.Stdout = c
	if err != nil || cmd.Start() != nil {
		return new(idleChild)
	}
	go func() {
		var sig syscall.Signal
		if exit, ok := errors.AsType[*exec.ExitError](cmd.Wait()); ok && !exit.Exited() {
			sig = exit.Sys().(syscall.WaitStatus).Signal()
		}
		c.died <- sig
	}()
	return c
}

func (c *idleChild) Write(p []byte) (int, error) {
	select {
	case c.echoed <- struct{}{}:
	default:
	}
	return len(p), nil
}

// probe waits for the child to answer, which it cannot with a signal pending.
func (c *idleChild) probe() (sig syscall.Signal, dead bool) {
	if c.input == nil {
		return 0, false
	}
	_, _ = io.WriteString(c.input, "\n") // fails if it is dead
	select {
	case sig = <-c.died:
		return sig, true
	case <-c.echoed:
	case <-time.After(5 * time.Second): // someone has stopped it
	}
	return 0, false
}

func (c *idleChild) wait() {
	if c.died != nil {
		<-c.died
	}
}

// wait returns once the context has ended, and the idle child with it.
func (b *broadcaster) wait() { b.watching.Wait() }

// subscribe returns a pipe for [ReadSignal].
func (b *broadcaster) subscribe() (r *os.File, unsubscribe func(), err error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.pipes[w] = true
	stop := context.AfterFunc(b.ctx, func() { _ = w.Close() })
	return r, func() {
		stop()
		_, _ = r.Close(), w.Close()
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.pipes, w)
	}, nil
}

func (b *broadcaster) tell(sig Signal) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for w := range b.pipes {
		_, _ = w.Write([]byte{sig.Byte()}) // fails if the daemon is gone
	}
}
