package main

import (
	"context"
	"os"
	"os/signal"
	"slices"
	"sync"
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

// continueWait lets a SIGCONT arrive. If something has stopped us during a long wait,
// that signal wakes the thread that waited as soon as the one that is to handle it.
const continueWait = 200 * time.Millisecond

// passedOn are the signals that go to the ranks and end nothing, as under mpirun. Schedulers
// send them to warn of a time limit. Go keeps SIGURG, which is one too, for itself.
var passedOn = []os.Signal{syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM, syscall.SIGXCPU}

// endings returns the signals by which a user ends a command.
func endings() []os.Signal {
	signals := []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGABRT}
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signals = append(signals, syscall.SIGHUP)
	}
	return signals
}

// quits gets signals between quitQuietly and catchEndings.
var quits = make(chan os.Signal, 1)

// quitQuietly has SIGQUIT and SIGABRT end a command with the status that a shell
// gives for them. Go would print its goroutines, and exit with 2.
func quitQuietly() {
	signal.Notify(quits, syscall.SIGQUIT, syscall.SIGABRT)
	go func() { os.Exit(128 + int((<-quits).(syscall.Signal))) }() // ends with the process
}

// catchEndings is catch for the signals by which a user ends a command.
func catchEndings() (_ <-chan os.Signal, stop func()) {
	defer signal.Stop(quits)
	return catch(endings())
}

// catch delivers signals until stop, which closes the channel.
func catch(which []os.Signal) (_ <-chan os.Signal, stop func()) {
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, which...)
	return signals, func() {
		signal.Stop(signals)
		close(signals)
	}
}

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
	signal.Notify(c.others, append(endings(), passedOn...)...)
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

func (c caught) stopUnlessContinued() (stopped bool) {
	if c.continued() || os.Getpid() == 1 {
		return false
	}
	stopSelf()
	return true
}

// relaySignals ignores the errors of the job's methods, which fail only before Start.
func relaySignals(ctx context.Context, signals caught, job *launcher.Job, con *console) {
	warnOfCPULimit := sync.OnceFunc(func() {
		job.Logger.Warn("golaunch itself has reached its soft limit of CPU time, and will be killed at the hard one; for the next job, raise ulimit -t")
	})
	resumed := false // by a SIGCONT that is yet to be read
	for {
		sig := signals.next(ctx.Done())
		switch {
		case sig == 0:
			followLateSignals(signals, con)
			return
		case sig == syscall.SIGTSTP && os.Getpid() == 1: // which cannot stop itself, and has no shell to resume it
		case sig == syscall.SIGCONT && resumed:
			resumed = false
		case sig == syscall.SIGCONT: // for ranks that have stopped themselves
			_ = job.Signal(sig)
		case sig == syscall.SIGXCPU && atCPULimit(): // each rank has a limit of its own
			go warnOfCPULimit() // stderr may be stalled
		case slices.Contains(passedOn, os.Signal(sig)):
			_ = job.Signal(sig)
		case sig == syscall.SIGTSTP:
			began := time.Now()
			_ = job.Suspend() // which waits for the hosts
			if time.Since(began) > time.Second {
				time.Sleep(continueWait)
			}
			con.terminal.WhileRestored(func() { resumed = signals.stopUnlessContinued() })
			_ = job.Resume()
		case con.ignoresEndings != nil && con.ignoresEndings():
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
		switch sig := signals.next(nil); {
		case sig == syscall.SIGTSTP:
			signals.stopUnlessContinued()
		case sig != syscall.SIGCONT && !slices.Contains(passedOn, os.Signal(sig)):
			con.interrupted.Store(true)
		}
	}
}

// atCPULimit reports whether the kernel has reason to send this process SIGXCPU.
func atCPULimit() bool {
	var limit syscall.Rlimit
	var usage syscall.Rusage
	if syscall.Getrlimit(syscall.RLIMIT_CPU, &limit) != nil || syscall.Getrusage(syscall.RUSAGE_SELF, &usage) != nil {
		return false
	}
	// With each signal, Linux raises the soft limit by a second. It counts in ticks, which drift from this clock.
	used := time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds()
	return 1.25*used+1.5 >= float64(limit.Cur)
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
