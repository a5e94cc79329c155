package rankd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/output"
	"github.com/golaunch/golaunch/internal/proc"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/rankenv"
	"github.com/golaunch/golaunch/internal/setting"
	"github.com/golaunch/golaunch/pmi"
)

// starters returns how many threads start some ranks at once. Each sleeps from
// its vfork until the child's exec, so even one for each CPU leaves some idle.
func starters(ranks int) int { return max(1, min(ranks/4, 2*runtime.NumCPU(), 4)) }

// startQueued begins a batch of starts, unless one is under way or none is due.
func (a *attempt) startQueued() {
	if a.batch != nil || !a.mayStart() {
		return
	}
	threads, left := starters(len(a.queued)), min(len(a.queued), proc.BatchSize)
	next := func() *rank {
		a.d.mu.Lock()
		defer a.d.mu.Unlock()
		if left == 0 || !a.mayStart() {
			return nil
		}
		left--
		r := a.queued[0]
		a.queued[0] = nil
		a.queued = a.queued[1:]
		r.state, r.began = rankStarting, time.Now()
		return r
	}
	work := func() {
		for r := next(); r != nil; r = next() {
			pid, err := a.d.machine.start(r)
			a.d.locked(func() { a.addResult(startResult{r, pid, err}) })
		}
	}
	size := left
	a.batch = make(chan struct{})
	go func() {
		a.d.limits.Starting(filesPerStart*size, func() { a.d.machine.withStarters(threads, work) })
		a.d.locked(func() {
			a.catchUp()
			close(a.batch)
			a.batch = nil
			clear(a.early)
			a.startQueued()
		})
	}()
}

// While ranks start, starts and exits are reported a few at a time. One by one,
// each would wake the link's writer and the head, and slow a launch by a sixth.
const (
	resultsAtOnce = 32
	resultsWait   = 50 * time.Millisecond
)

type startResult struct {
	rank *rank
	pid  int
	err  error
}

func (a *attempt) addResult(result startResult) {
	a.results = append(a.results, result)
	if len(a.results) == resultsAtOnce || a.state != attemptRunning {
		a.catchUp()
	} else {
		a.catchUpSoon()
	}
}

func (a *attempt) catchUpSoon() {
	if a.catchUpTimer == nil {
		a.catchUpTimer = time.AfterFunc(resultsWait, func() { a.d.locked(a.catchUp) })
	}
}

func (a *attempt) catchUp() {
	a.takeResults()
	a.d.reap()
}

func (a *attempt) takeResults() {
	if a.catchUpTimer != nil {
		a.catchUpTimer.Stop()
		a.catchUpTimer = nil
	}
	results := a.results
	a.results = nil
	for _, result := range results {
		result.rank.started(result.pid, result.err)
	}
}

func (a *attempt) mayStart() bool { return len(a.queued) > 0 && a.session.state == sessionActive }

// dropQueued reports the ranks that are now never to start.
func (a *attempt) dropQueued() {
	queued := a.queued
	a.queued = nil
	for _, r := range queued {
		if r.job.stopRequested() {
			r.started(0, context.Canceled)
		} else {
			a.queued = append(a.queued, r)
		}
	}
}

// started takes the result of r.start.
func (r *rank) started(pid int, err error) {
	j, a := r.job, r.job.attempt
	switch {
	case a.state == attemptEnded:
		if err == nil {
			proc.SignalGroup(pid, syscall.SIGKILL)
		}
	case err == nil:
		r.run(pid)
	case errors.Is(err, context.Canceled):
		r.exited(&proto.Exited{Proc: r.Proc, Evidence: proto.Evidence{StopRequested: true}})
	default:
		p := explainStart(err, j.programs[r.self.App], a.d.Timeout)
		a.send(&proto.RankFault{Proc: r.Proc, Kind: proto.FaultStart, Code: p.Code, Text: p.Text})
		r.exited(&proto.Exited{Proc: r.Proc})
	}
	if r.replaces {
		return
	}
	j.unstarted--
	if j.unstarted == 0 && a.state != attemptEnded {
		j.startInput()
	}
}

// run records that r is the process pid, and catches up with what has happened to it.
func (r *rank) run(pid int) {
	a := r.job.attempt
	r.state, r.pid, a.running[pid] = rankRunning, pid, r
	a.sendSoon(&proto.Progress{Proc: r.Proc, Stage: proto.Started, Pid: pid})
	for _, m := range r.held {
		r.send(m)
	}
	if status, ended := a.early.take(pid); ended {
		a.reaped(pid, status)
	}
	for _, sig := range r.missed {
		r.signal(sig)
	}
	r.held, r.missed = nil, nil
	a.releaseDrained()
}

// start runs without daemon.mu, for several ranks at once.
func (r *rank) start() (pid int, err error) {
	j := r.job
	files, err := r.openStdio()
	defer closeAll(files...)
	if err != nil {
		return 0, err
	}
	r.gpuMask = gpuMask(r)
	attr := &syscall.ProcAttr{Dir: r.app().Dir, Env: j.attempt.crashes.watch(r, r.environment()), Files: inherited(files), Sys: rankAttr()}
	if r.isInteractive() {
		started, err := r.takeTerminal(j.starts, attr)
		if err != nil {
			return 0, err
		}
		defer started()
	}
	ctx, cancel := context.WithTimeout(j.starts, j.attempt.d.Timeout)
	defer cancel()
	err = r.bound(func() error {
		pid, err = proc.Start(ctx, j.programs[r.self.App], r.app().Args, attr)
		return err
	})
	if errors.Is(err, syscall.ENOENT) { // a replacement starts long after the program was found
		app := proto.App{Dir: r.app().Dir, Args: []string{j.programs[r.self.App]}}
		if _, problem := locate(app, nil, pathOrigin{}); problem.Code != 0 {
			err = goneError(problem)
		}
	}
	return pid, err
}

// inherited gives stdin, stdout, stderr and any PMI socket their numbers in the rank.
func inherited(files []int) []uintptr {
	const closed = ^uintptr(0)
	numbered := slices.Repeat([]uintptr{closed}, rankenv.PMIFD+1)
	for i, number := range []int{0, 1, 2, rankenv.PMIFD}[:len(files)] {
		numbered[number] = uintptr(files[i])
	}
	return numbered
}

// A goneError says that a program, or its directory, is no longer there.
type goneError proto.PrepareError

func (e goneError) Error() string { return e.Text }

// openStdio connects a rank to the daemon, and returns the rank's descriptors in
// order. All are blocking. The caller closes them, also after an error.
func (r *rank) openStdio() (files []int, err error) {
	ours, files, err := r.job.openDescriptors(r.getsInput(), r.job.terminals[r.self.App])
	a := r.job.attempt
	a.d.mu.Lock()
	defer a.d.mu.Unlock()
	if err == nil && a.state == attemptEnded {
		err = context.Canceled
	}
	if err != nil {
		closeAll(ours...)
		return files, err
	}
	if ours[0] >= 0 {
		r.stdin = pollable(ours[0])
	}
	r.stdout = r.forward(ours[1], 1)
	r.stderr = r.forward(ours[2], 2)
	if len(ours) == 3 {
		return files, nil
	}
	s, err := a.newSocket(ours[3])
	if err != nil {
		return files, fmt.Errorf("watching its PMI socket: %w", err)
	}
	s.rank, s.protocol = r, pmi.NewSession(pmiBackend{backend{r.member, r}}, s)
	r.sockets = append(r.sockets, s)
	return files, nil
}

// openDescriptors returns both ends of a rank's stdin, stdout, stderr and, if it
// has one, PMI socket. After an error it returns those that it has made.
func (j *job) openDescriptors(input, wantsTerminal bool) (ours, theirs []int, err error) {
	add := func(what string, open func() (our, their int, err error)) {
		if err != nil {
			return
		}
		if our, their, openErr := open(); openErr != nil {
			err = fmt.Errorf("creating its %s: %w", what, openErr)
		} else {
			ours, theirs = append(ours, our), append(theirs, their)
		}
	}
	add("stdin", func() (our, their int, err error) {
		if input {
			their, our, err = pipe()
			return our, their, err
		}
		their, err = unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		return -1, their, err
	})
	if wantsTerminal {
		add("output pipes", j.terminalOrPipe)
	} else {
		add("output pipes", pipe)
	}
	add("output pipes", pipe)
	if slices.Contains(j.Families, "pmi") {
		add("PMI socket", socketPair)
	}
	return ours, theirs, err
}

// terminalOrPipe does without a terminal if the host has none left, as mpirun does.
func (j *job) terminalOrPipe() (our, their int, err error) {
	our, their, lack := terminal(j.Rows, j.Columns)
	if lack == nil {
		return our, their, nil
	}
	if our, their, err = pipe(); err == nil && !j.OnlyOpenMPI && !j.lacksTerminals.Swap(true) {
		j.attempt.d.log.Warn(fmt.Sprintf("ranks get a pipe for stdout, and may flush late, since the host has no terminal for them; raise its kernel.pty.max, or use %v", setting.NoTerminal), "error", lack)
	}
	return our, their, err
}

// forward passes on what arrives on fd, and closes it at its end.
func (r *rank) forward(fd, stream int) *rankPipe {
	a, p := r.job.attempt, newRankPipe(fd, output.Origin{Job: r.Job, Rank: r.Rank, FD: stream})
	p.stdin = r.stdin
	var turn <-chan struct{}
	if n := len(r.undelivered); n > 0 {
		turn = r.undelivered[n-1]
	}
	a.pipes[p] = true
	a.d.output.add(p, turn, func() { a.d.locked(func() { delete(a.pipes, p) }) })
	return p
}

// explainStart puts an error from starting a program that was found into words.
func explainStart(err error, path string, timeout time.Duration) proto.PrepareError {
	if errors.Is(err, context.DeadlineExceeded) {
		return hung(path+" could not be loaded", timeout)
	}
	if gone, ok := errors.AsType[goneError](err); ok {
		return proto.PrepareError(gone)
	}
	errno, _ := err.(syscall.Errno) //nolint:errorlint // a wrapped one is about a pipe, not the program
	switch errno {
	case syscall.ENOENT:
		return prepareError(proto.CodeNotFound, "the interpreter or loader that %s names was not found; check its #! line, also for Windows line ends", path)
	case syscall.ENOEXEC:
		return prepareError(proto.CodeNotExecutable, "%s is not a program for this host: it is built for another system, or is a script without a #! line", path)
	case syscall.EACCES, syscall.EPERM, syscall.ETXTBSY, syscall.ELOOP:
		return prepareError(proto.CodeNotExecutable, "%s or its interpreter cannot be executed: %v", path, err)
	case syscall.E2BIG:
		return prepareError(proto.CodeNotExecutable, "its arguments and variables are too long for this host; pass large values in a file")
	case syscall.EAGAIN, syscall.ENOMEM:
		return prepareError(proto.CodeLauncher, "no new process could be made: %v; check the host's memory and ulimit -u", err)
	}
	return prepareError(proto.CodeLauncher, "%v", err)
}
