package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/cli/terminal"
	"github.com/golaunch/golaunch/launcher"
)

// duplicateWait is how long we wait for a copy of the first SIGINT before acting on
// it. timeout(1) sends two, one to us and one to our process group, and the
// second must not pass for an impatient user.
const duplicateWait = 20 * time.Millisecond

// catchBrokenPipe makes a write to a broken stdout fail. Unlike signal.Ignore, it does not reach our children.
func catchBrokenPipe() { signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) }

// caught holds the signals that we have yet to act on.
type caught struct {
	jobControl chan os.Signal // SIGTSTP and SIGCONT, of which only the last counts
	others     chan os.Signal
}

func catchSignals() caught {
	catchBrokenPipe() // so that the ranks are ended in order

	c := caught{make(chan os.Signal, 16), make(chan os.Signal, 16)}
	signal.Notify(c.jobControl, syscall.SIGTSTP, syscall.SIGCONT)
	signal.Notify(c.others, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(c.others, syscall.SIGHUP)
	}
	return c
}

// next waits for a signal, and returns 0 if done is closed first.
func (c caught) next(done <-chan struct{}) syscall.Signal {
	select {
	case <-done:
		return 0
	case sig := <-c.jobControl:
		return sig.(syscall.Signal)
	case sig := <-c.others:
		return sig.(syscall.Signal)
	}
}

// continued takes what has followed a SIGTSTP, and reports whether that cancels it.
func (c caught) continued() bool {
	var last os.Signal
	for len(c.jobControl) > 0 {
		last = <-c.jobControl
	}
	return last == syscall.SIGCONT
}

func (c caught) stopUnlessContinued() {
	if !c.continued() {
		stopSelf()
	}
}

// relaySignals ignores the errors of the job's methods, which fail only before Start.
func relaySignals(ctx context.Context, signals caught, job *launcher.Job, con *console) {
	for {
		sig := signals.next(ctx.Done())
		switch {
		case sig == 0:
			followLateSignals(signals, con)
			return
		case sig == syscall.SIGCONT:
		case sig == syscall.SIGUSR1 || sig == syscall.SIGUSR2:
			_ = job.Signal(sig)
		case sig == syscall.SIGTSTP:
			_ = job.Suspend() // which waits for the hosts
			con.terminal.WhileRestored(signals.stopUnlessContinued)
			_ = job.Resume()
		case !con.interrupted.Swap(true):
			if sig == syscall.SIGINT {
				select {
				case <-signals.others:
				case <-time.After(duplicateWait):
				}
			}
			_ = job.Stop(sig)
		case sig == syscall.SIGINT:
			_ = job.Stop(syscall.SIGKILL)
		}
	}
}

// followLateSignals lets the user end us while the report waits for a stalled stderr. It ends with the process.
func followLateSignals(signals caught, con *console) {
	for {
		switch signals.next(nil) {
		case syscall.SIGTSTP:
			signals.stopUnlessContinued()
		case syscall.SIGCONT, syscall.SIGUSR1, syscall.SIGUSR2:
		default:
			con.interrupted.Store(true)
		}
	}
}

// stopSelf returns when the process has been stopped and continued.
func stopSelf() {
	continued := make(chan os.Signal, 1)
	signal.Notify(continued, syscall.SIGCONT)
	defer signal.Stop(continued)
	// Go cannot give SIGTSTP its default action back.
	if syscall.Kill(os.Getpid(), syscall.SIGSTOP) == nil {
		<-continued
	}
}

// passOnInterrupt dies of SIGINT if a shell at a terminal is waiting for us.
// Its $? is then 130 as well, but it also knows to leave a loop or a script.
func passOnInterrupt() {
	tty, err := os.Open("/dev/tty")
	if err != nil {
		return
	}
	defer tty.Close()
	if session, _ := unix.Getsid(0); session != os.Getpid() && terminal.InForeground(int(tty.Fd())) {
		signal.Reset(syscall.SIGINT)
		_ = syscall.Kill(os.Getpid(), syscall.SIGINT)
		time.Sleep(100 * time.Millisecond) // it arrives on another thread
	}
}
