package rankd

import (
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/proc"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/words"
)

// This file keeps the grace period for a program whose wrapper, the rank, has ended before it.

// diedOfStop reports whether the rank has died at once of the signal to stop, as a wrapper script does.
// The rank then lasts as long as its group.
func (r *rank) diedOfStop(m *proto.Exited) bool {
	sig := r.stopSignal()
	return m.Signal == words.Signal(sig) && (sig == syscall.SIGTERM || sig == syscall.SIGHUP)
}

// drainWhileCaught is for a rank that has ended in any other way since that signal. It lasts
// only while one of its group has a handler, since a shell has its background jobs ignore SIGINT.
func (a *attempt) drainWhileCaught() {
	if a.watchingCatchers {
		return
	}
	a.watchingCatchers = true
	go func() {
		for pause := time.Millisecond; a.releaseUncaught(); pause = min(4*pause, 250*time.Millisecond) {
			time.Sleep(pause)
		}
	}()
}

// releaseUncaught reports whether any such rank is left. The caller does not hold daemon.mu.
func (a *attempt) releaseUncaught() (left bool) {
	bySignal := make(map[syscall.Signal][]*rank)
	a.d.locked(func() {
		for _, r := range a.draining {
			if a.state != attemptEnded && !r.diedOfStop(r.exit) {
				bySignal[r.stopSignal()] = append(bySignal[r.stopSignal()], r)
			}
		}
		a.watchingCatchers = len(bySignal) > 0
	})
	for sig, ranks := range bySignal {
		catching := proc.GroupsThatCatch(sig)
		a.d.locked(func() {
			for _, r := range ranks {
				if a.state != attemptEnded && a.draining[r.pid] == r && !catching[r.pid] {
					delete(a.draining, r.pid)
					r.exited(r.exit)
				}
			}
		})
	}
	return len(bySignal) > 0
}

func (a *attempt) releaseDrained() {
	for group, r := range a.draining {
		if a.stopSignal == syscall.SIGKILL || r.restarting == restartKilling || r.job.cancelled || syscall.Kill(-group, 0) != nil {
			delete(a.draining, group)
			r.exited(r.exit)
		}
	}
}
