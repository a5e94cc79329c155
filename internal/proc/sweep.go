package proc

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"
)

// killWait is how long to wait for killed processes. One that takes longer is
// stuck in the kernel or belongs to another user.
const killWait = 5 * time.Second

// Reap collects the children that have ended, and reports whether any remain.
func Reap(ended func(pid int, status syscall.WaitStatus)) bool {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		switch {
		case errors.Is(err, syscall.EINTR):
		case pid <= 0:
			return err == nil
		default:
			ended(pid, status)
		}
	}
}

// Sweep kills and reaps every descendant. Nothing else may reap meanwhile.
//
// It signals only its own children, whose ids cannot be reused before it reaps
// them. Each death makes the next generation its children.
func Sweep() error {
	return killUntilGone(func() (pids []int, gone bool, err error) {
		if !Reap(func(int, syscall.WaitStatus) {}) {
			return nil, true, nil
		}
		children, err := readAllChildren(procFS)
		for _, child := range children[os.Getpid()] {
			// The group goes too, or a process that keeps forking could outrun us.
			syscall.Kill(-child.pid, syscall.SIGKILL)
			syscall.Kill(child.pid, syscall.SIGKILL)
			pids = append(pids, child.pid)
		}
		return pids, false, err
	})
}

// KillChildren is like [Sweep], for a caller that reaps meanwhile and has children
// to spare. It holds mu while it looks for the others and kills them.
func KillChildren(mu sync.Locker, spared func(pid int) bool) error {
	return killUntilGone(func() (pids []int, gone bool, err error) {
		mu.Lock()
		defer mu.Unlock()
		children, err := readAllChildren(procFS)
		for _, child := range children[os.Getpid()] {
			if !spared(child.pid) {
				child.killChild()
				pids = append(pids, child.pid)
			}
		}
		return pids, len(pids) == 0, err
	})
}

// killUntilGone calls kill, which returns whom it has signalled, until it finds
// them gone or killWait has passed.
func killUntilGone(kill func() (pids []int, gone bool, err error)) error {
	deadline := time.Now().Add(killWait)
	for pause := 200 * time.Microsecond; ; pause = min(2*pause, 20*time.Millisecond) {
		pids, gone, err := kill()
		switch {
		case err != nil:
			return fmt.Errorf("cannot list the processes that the job left: %w", err)
		case gone:
			return nil
		case time.Now().After(deadline) && len(pids) == 0:
			return errors.New("the job has left processes that /proc does not show; in a container, mount its own /proc")
		case time.Now().After(deadline):
			return fmt.Errorf("processes %v survived SIGKILL for %v; look for a hung device or file system, or for one that runs as another user, as after sudo", pids, killWait)
		}
		time.Sleep(pause)
	}
}

// SignalGroup signals a child and the process group that it was started with.
func SignalGroup(pid int, sig syscall.Signal) {
	if group, err := syscall.Getpgid(pid); err == nil && group != pid {
		syscall.Kill(pid, sig) // it has left its group
	}
	syscall.Kill(-pid, sig) // fails if nobody is left in it
}
