package rankd

import (
	"errors"
	"fmt"
	"syscall"
	"time"
)

// sweepLimit is how long to wait for killed processes. One that takes longer
// is stuck in the kernel or belongs to another user.
const sweepLimit = 5 * time.Second

// sweep kills and reaps every descendant of this subreaper.
//
// It signals only its own children, whose ids cannot be reused before it reaps
// them. Each death makes the next generation its children.
func sweep() error {
	deadline := time.Now().Add(sweepLimit)
	for pause := 200 * time.Microsecond; ; pause = min(2*pause, 20*time.Millisecond) {
		if !reap(func(int, syscall.WaitStatus) {}) {
			return nil
		}
		pids, err := children()
		if err != nil {
			return fmt.Errorf("cannot list the processes that the job left: %w", err)
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("processes %v survived SIGKILL for %v; look for a hung device or file system", pids, sweepLimit)
		}
		for _, pid := range pids {
			// The group goes too, or a process that keeps forking could outrun us.
			_ = syscall.Kill(-pid, syscall.SIGKILL)
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
		time.Sleep(pause)
	}
}

// reap collects the children that have ended, and reports whether any remain.
func reap(ended func(pid int, status syscall.WaitStatus)) bool {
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
