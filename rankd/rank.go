package rankd

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/exchange"
	"github.com/golaunch/golaunch/internal/output"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/rankenv"
	"github.com/golaunch/golaunch/pmi"
)

// A rank is one process of a job.
type rank struct {
	proto.Proc
	self    pmi.Rank
	member  *exchange.Rank
	job     *job
	cpus    []int // nil if unbound
	gpus    []string
	started time.Time
	stdin   *os.File // our end, if it gets input
	stderr  *rankPipe
	sockets []*socket // guarded by daemon.mu
}

// batchSize is how many ranks start between looks at the parent's orders.
const batchSize = 32

// spawners returns how many threads start some ranks at once. Each sleeps from
// its vfork until the child's exec, so one alone would leave CPUs idle.
func spawners(ranks int) int { return max(1, min(ranks/4, runtime.NumCPU(), 4)) }

// startSome starts the next few ranks. Nothing is reaped meanwhile.
func (d *daemon) startSome() {
	batch := d.unstarted[:min(len(d.unstarted), batchSize)]
	d.unstarted = d.unstarted[len(batch):]
	pids, errs := make([]int, len(batch)), make([]error, len(batch))
	var next atomic.Int64
	work := func() {
		for i := next.Add(1) - 1; i < int64(len(batch)); i = next.Add(1) - 1 {
			if !d.stopRequested(batch[i]) {
				pids[i], errs[i] = d.start(batch[i])
			}
		}
	}
	var helpers sync.WaitGroup
	for range spawners(len(batch)) - 1 {
		helpers.Go(work)
	}
	work()
	helpers.Wait()

	for i, r := range batch {
		if pids[i] != 0 {
			d.running[pids[i]] = r
			d.send(&proto.Progress{Proc: r.Proc, Stage: proto.Started, Pid: pids[i]})
		} else if errs[i] != nil {
			p := explainStart(errs[i], r.job.programs[r.self.App])
			d.send(&proto.RankFault{Proc: r.Proc, Kind: proto.FaultStart, Code: p.Code, Text: p.Text})
			d.exited(r, &proto.Exited{Proc: r.Proc})
		} else {
			d.exited(r, &proto.Exited{Proc: r.Proc, Evidence: proto.Evidence{StopRequested: true}})
		}
		if r.self.Local == len(r.job.ranks)-1 {
			d.startInput(r.job)
		}
	}
}

// startInput begins to pass stdin on, to our ranks and to the hosts behind us.
func (d *daemon) startInput(j *job) {
	if j.Stdin == proto.StdinNone {
		return
	}
	reader := j.Layout.HostOf(j.Stdin)
	d.input.start(d.relay.Inputs(func(host int) bool {
		return host == reader || j.Stdin == proto.StdinAll && j.Layout.Has(host)
	}))
}

// start may run on several goroutines at once.
func (d *daemon) start(r *rank) (pid int, err error) {
	// A child inherits this thread's signal mask and CPUs, and is killed when
	// the thread ends. Threads that are unlocked again never do.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unblockSignals(); err != nil {
		return 0, err
	}
	files, err := d.openStdio(r)
	defer closeAll(files...)
	if err != nil {
		return 0, err
	}
	app := r.job.Apps[r.self.App]
	attr := &syscall.ProcAttr{Dir: app.Dir, Env: d.environment(r), Sys: rankAttr()}
	for _, fd := range files {
		attr.Files = append(attr.Files, uintptr(fd))
	}
	r.started = time.Now()
	err = d.bound(r, func() error {
		pid, err = forkExec(r.job.programs[r.self.App], app.Args, attr)
		return err
	})
	return pid, err
}

func forkExec(path string, args []string, attr *syscall.ProcAttr) (int, error) {
	for pause := time.Millisecond; ; pause *= 2 {
		// Whoever has just written the program may be lending it to a forked child.
		pid, err := syscall.ForkExec(path, args, attr)
		if !errors.Is(err, syscall.ETXTBSY) || pause > time.Second {
			return pid, err
		}
		time.Sleep(pause)
	}
}

// openStdio connects a rank to the daemon, and returns the rank's descriptors in
// order. All are blocking. The caller closes them, also after an error.
func (d *daemon) openStdio(r *rank) (files []int, err error) {
	var ours, theirs int
	if j := r.job; j.Stdin == proto.StdinAll || j.Stdin == r.Rank {
		if theirs, ours, err = pipe(); err == nil {
			r.stdin = pollable(ours)
			d.mu.Lock()
			d.input.add(r.stdin)
			d.mu.Unlock()
		}
	} else {
		theirs, err = unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	}
	if err != nil {
		return nil, fmt.Errorf("creating its stdin: %w", err)
	}
	files = append(files, theirs)

	for fd := 1; fd <= 2; fd++ {
		if fd == 1 && r.job.Terminal {
			if ours, theirs, err = terminal(r.job.Rows, r.job.Columns); err != nil {
				return files, fmt.Errorf("creating its terminal, which --pty=never avoids: %w", err)
			}
		} else if ours, theirs, err = pipe(); err != nil {
			return files, fmt.Errorf("creating its output pipes: %w", err)
		}
		files = append(files, theirs)
		d.mu.Lock()
		if out := d.output.add(ours, output.Origin{Job: r.Job, Rank: r.Rank, FD: fd}); fd == 2 {
			r.stderr = out
		}
		d.mu.Unlock()
	}

	if !slices.Contains(r.job.Families, "pmi") {
		return files, nil
	}
	if ours, theirs, err = socketPair(); err != nil {
		return files, fmt.Errorf("creating its PMI socket: %w", err)
	}
	files = append(files, theirs)
	d.mu.Lock()
	defer d.mu.Unlock()
	s, err := d.newSocket(ours)
	if err != nil {
		return files, fmt.Errorf("watching its PMI socket: %w", err)
	}
	s.rank, s.session = r, pmi.NewSession(backend{r.member, d, r}, s)
	r.sockets = append(r.sockets, s)
	return files, nil
}

// pollable wraps our end of a pipe so that waiting on it takes no thread.
func pollable(fd int) *os.File {
	_ = syscall.SetNonblock(fd, true) // fails only on a closed descriptor
	return os.NewFile(uintptr(fd), "pipe")
}

func (d *daemon) environment(r *rank) []string {
	j := r.job
	id := &rankenv.Identity{
		Families:    j.Families,
		Rank:        r.Rank,
		Size:        r.self.Job.Size,
		LocalRank:   r.self.Local,
		LocalSize:   len(j.ranks),
		HostIndex:   j.hostIndex,
		JobID:       r.self.Job.Name,
		Dir:         j.Apps[r.self.App].Dir,
		ErrorFile:   errorFile(r),
		SpawnErrors: spawnErrors(j),
		MasterAddr:  j.start.MasterAddr,
		MasterPort:  j.start.MasterPort,
		Restart:     j.Restart,
		Spawned:     r.Job != 0,
		HostRank:    r.self.HostRank,
		HostName:    r.self.Job.HostName,
		ShmDir:      d.shm,
		Crowded:     j.crowded,
	}
	if d.pmix != nil {
		id.PMIxPort = d.pmix.Port()
	}
	return rankenv.Build(j.env, id, slices.Concat(j.Apps[r.self.App].Env, gpuMask(r)))
}

func errorFile(r *rank) string {
	return filepath.Join(r.self.Job.TempDir, fmt.Sprintf("error-%d-%d.json", r.Job, r.Rank))
}

func spawnErrors(j *job) string {
	return filepath.Join(j.ranks[0].self.Job.TempDir, fmt.Sprintf("spawn-errors-%d.jsonl", j.Job))
}

func (d *daemon) childFailed(m *proto.ChildFailed) {
	f, err := os.OpenFile(spawnErrors(d.jobs[m.Job]), os.O_WRONLY|os.O_CREATE|os.O_APPEND|syscall.O_NONBLOCK, 0o600)
	if err == nil {
		_, err = f.WriteString(m.Line)
		err = errors.Join(err, f.Close())
	}
	if err != nil {
		d.log.Warn("cannot tell a job why its child failed", "error", err)
	}
}

// explainStart puts an error from starting a program that exists into words.
func explainStart(err error, path string) proto.PrepareError {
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
