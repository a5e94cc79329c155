package proc

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/maxprocs"
)

// Go starts a child with vfork, and the thread keeps its P until the child has
// called exec. On a hung file system that can be for ever. The next garbage
// collection would then stop the whole process, as would running out of Ps. So
// while children start, the collector is off and one P is kept free.
var starters = struct {
	sync.Mutex
	left      sync.Cond
	threads   int
	resumeGC  func()
	started   atomic.Uint32
	collected uint32 // started, when the collector was last on
}{}

// BatchSize is how many children one call of [WithStarters] should start at
// most, since their garbage is not collected before it returns.
const BatchSize = 256

// WithStarters runs work on several goroutines, from which it may call [Start],
// and waits for them.
func WithStarters(threads int, work func()) {
	addStarters(threads)
	defer removeStarters(threads)
	var others sync.WaitGroup
	for range threads - 1 {
		others.Go(work)
	}
	work()
	others.Wait()
}

func addStarters(threads int) {
	s := &starters
	s.Lock()
	defer s.Unlock()
	s.left.L = s
	for s.threads > 0 && s.threads+threads >= runtime.GOMAXPROCS(0) {
		s.left.Wait()
	}
	if s.threads == 0 { // each of these stops the world
		if s.started.Load()-s.collected >= BatchSize {
			runtime.GC() // after a full batch, the collector has had no time to begin
		}
		maxprocs.Freeze(threads)
		s.resumeGC, s.collected = LimitGC(gcOff), s.started.Load()
	}
	s.threads += threads
}

func removeStarters(threads int) {
	s := &starters
	s.Lock()
	defer s.Unlock()
	s.threads -= threads
	if s.threads == 0 {
		s.resumeGC()
		maxprocs.Thaw()
	}
	s.left.Broadcast()
}

// Start is [syscall.ForkExec], but the child has no signal blocked, and is killed
// if it is stuck before its exec when ctx ends. The error is then ctx's cause.
// Start must be called within [WithStarters].
//
// The child's Pdeathsig fires when the calling thread ends, so the caller must
// not return from a goroutine that is locked to it.
func Start(ctx context.Context, path string, args []string, attr *syscall.ProcAttr) (pid int, err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unblockSignals(); err != nil {
		return 0, fmt.Errorf("unblocking signals: %w", err)
	}
	// Until its exec we do not learn the child's id, but it has this thread's name.
	name := fmt.Sprintf("%s-%x", processName, starters.started.Add(1)%(1<<24))
	nameThread(name)
	defer nameThread(processName)
	if slack := timerSlack(); isWide(slack) {
		setTimerSlack(usualSlack)
		defer setTimerSlack(slack)
	}

	var killed atomic.Bool
	returned := make(chan struct{})
	defer close(returned)
	defer context.AfterFunc(ctx, func() { killNamed(name, &killed, returned) })()
	for pause := time.Millisecond; ctx.Err() == nil; pause *= 2 {
		pid, err = syscall.ForkExec(path, args, attr)
		if killed.Load() {
			break
		}
		// Whoever has just written the program may be lending it to a forked child.
		if !errors.Is(err, syscall.ETXTBSY) || pause > time.Second {
			return pid, err
		}
		time.Sleep(pause)
	}
	return 0, context.Cause(ctx)
}

// killNamed kills the child of that name, unless returned is closed in time.
func killNamed(name string, killed *atomic.Bool, returned <-chan struct{}) {
	for pause := 50 * time.Millisecond; !killed.Load(); pause = min(2*pause, time.Second) {
		select {
		case <-returned:
			return
		case <-time.After(pause):
		}
		children, _ := readChildren(procFS) // the next round may do better
		for _, child := range children[os.Getpid()] {
			if child.name == name {
				killed.Store(true)
				child.kill()
			}
		}
	}
}

// processName is what top shows for a daemon or a keeper.
const processName = "golaunch"
