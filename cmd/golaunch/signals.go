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

func catchSignals() <-chan os.Signal {
	catchBrokenPipe() // so that the ranks are ended in order

	signals := make(chan os.Signal, 16)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT,
		syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGTSTP)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	return signals
}

// relaySignals ignores the errors of the job's methods, which fail only before Start.
func relaySignals(ctx context.Context, signals <-chan os.Signal, job *launcher.Job, con *console) {
	early := 0 // how many of the waiting signals came before we last stopped
	for {
		var sig syscall.Signal
		select {
		case <-ctx.Done():
			followLateSignals(signals, con)
			return
		case s := <-signals:
			sig = s.(syscall.Signal)
		}
		repeated := early > 0 && sig == syscall.SIGTSTP
		early = max(early-1, 0)
		switch {
		case repeated: // by a user to whom the first seemed to do nothing
		case sig == syscall.SIGUSR1 || sig == syscall.SIGUSR2:
			_ = job.Signal(sig)
		case sig == syscall.SIGTSTP:
			early = suspend(job, con, signals)
		case !con.interrupted.Swap(true):
			if sig == syscall.SIGINT {
				select {
				case <-signals:
				case <-time.After(duplicateWait):
				}
			}
			_ = job.Stop(sig)
		case sig == syscall.SIGINT:
			_ = job.Stop(syscall.SIGKILL)
		}
	}
}

// suspend returns when the job runs again. It tells how many signals were waiting as we stopped.
func suspend(job *launcher.Job, con *console, signals <-chan os.Signal) (waiting int) {
	continued := make(chan os.Signal, 1)
	signal.Notify(continued, syscall.SIGCONT)
	defer signal.Stop(continued)
	_ = job.Suspend() // which waits for hosts, so that SIGCONT may come first
	con.terminal.WhileRestored(func() {
		if len(continued) == 0 {
			waiting = len(signals)
			stopSelf()
		}
	})
	_ = job.Resume()
	return waiting
}

// followLateSignals lets the user end us while the report waits for a stalled stderr. It ends with the process.
func followLateSignals(signals <-chan os.Signal, con *console) {
	for sig := range signals {
		if sig == syscall.SIGTSTP {
			stopSelf()
		} else if sig != syscall.SIGUSR1 && sig != syscall.SIGUSR2 {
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
