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
		for {
			select {
			case <-ctx.Done():
				return
			case sig := <-caught:
				b.tell(byte(sig.(syscall.Signal)))
				if sig == syscall.SIGTERM {
					terminated()
				}
			}
		}
	})
	b.watching.Go(func() {
		for sig := idleUntilSignal(ctx); sig != 0; sig = idleUntilSignal(ctx) {
			if Forwards(sig) {
				b.tell(byte(sig) | toAllBit)
			}
		}
	})
	return b
}

// idleUntilSignal runs the idle child, and returns the signal that it died of, or 0.
// Its name must not be ours, or pkill golaunch would pass for Slurm.
func idleUntilSignal(ctx context.Context) syscall.Signal {
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", "ulimit -c 0; exec cat")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if _, err := cmd.StdinPipe(); err != nil { // whose end ends it, should the task be killed
		return 0
	}
	if exit, ok := errors.AsType[*exec.ExitError](cmd.Run()); ok && !exit.Exited() {
		return exit.Sys().(syscall.WaitStatus).Signal()
	}
	return 0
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

func (b *broadcaster) tell(code byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for w := range b.pipes {
		_, _ = w.Write([]byte{code}) // fails if the daemon is gone
	}
}
