package rankd

import (
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/exchange"
	"github.com/golaunch/golaunch/internal/proc"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/rankenv"
	"github.com/golaunch/golaunch/pmi"
)

// A rank is one process of a job. One that replaces it is another.
type rank struct {
	proto.Proc
	self   pmi.Rank
	member *exchange.Rank
	job    *job
	cpus   []int // nil if unbound
	gpus   []string

	gpuMask []string // set as its process starts
	failed  bool     // that process has

	replacements int               // how many processes came before it
	failures     int               // of those, the ones that count against ReplaceRanks
	replaces     bool              // one of this daemon's, so the job has started without it
	undelivered  []<-chan struct{} // each closed when the output of one of those has been sent
	restarting   restartState
	ended        chan struct{} // closed when it has exited; nil until something waits for that

	state           rankState
	pid             int
	began           time.Time
	missed          []syscall.Signal // that came while it was starting
	held            []proto.Message  // about it, from that time
	inPMI           bool             // a program of it is between its init and finalize on PMI_FD
	usesOpenSHMEM   atomic.Bool
	aborted         bool
	outlasted       bool          // it still ran when it was sent SIGKILL
	abortCodeAtStop int           // see noteAborts
	exit            *proto.Exited // while it is draining
	ownStderr       string        // the tail when its own process ended, if it has drained since
	suspect         *suspect      // while it is watched for crashes

	stdin          *os.File // our end, if it gets input
	stdout, stderr *rankPipe
	sockets        []*socket
	terminal       *pty // if it is interactive
}

type rankState int

const (
	rankUnstarted rankState = iota
	rankStarting            // it may run, but we do not know its id yet
	rankRunning
	rankDraining // it has ended since the signal to stop, and the rest of its group has not
	rankExited
)

// send keeps a message about r from overtaking the news that it has started.
func (r *rank) send(m proto.Message) {
	if r.state == rankStarting {
		r.held = append(r.held, m)
	} else {
		r.job.attempt.send(m)
	}
}

// cutStdin gives the rank no more input, and no end either: a child that has
// left its process group would take what it has read for the whole.
func (r *rank) cutStdin() {
	if r.stdin != nil && r.stdin.SetWriteDeadline(time.Now()) == nil {
		r.job.attempt.cutInputs = append(r.job.attempt.cutInputs, r.stdin)
	}
}

func (r *rank) closeStdin() {
	if r.stdin != nil {
		_ = r.stdin.Close() // may be the second time
	}
}

// pipes returns those of its output, or none if it never got any.
func (r *rank) pipes() []*rankPipe {
	if r.stderr == nil {
		return nil
	}
	return []*rankPipe{r.stdout, r.stderr}
}

func (r *rank) app() *proto.App { return &r.job.Apps[r.self.App] }

// errorFile differs for each process of the rank, since a child of the last may still write.
func (r *rank) errorFile() string {
	return filepath.Join(r.job.tempDir, fmt.Sprintf("error-%d-%d-%d.json", r.Job, r.Rank, r.replacements))
}

func (r *rank) environment() []string {
	own := rankenv.Own{Rank: r.Rank, LocalRank: r.self.Local, HostRank: r.self.HostRank, ErrorFile: r.errorFile()}
	own.Restart, own.Socket = r.job.Restart+r.replacements, r.socketPath()
	return r.job.templates[r.kind()]().For(own, r.gpuMask)
}

// A rankKind is what the ranks of a job that share a template have in common.
type rankKind struct {
	app   int
	bound bool
}

func (r *rank) kind() rankKind { return rankKind{r.self.App, r.cpus != nil} }

// template returns the environment of all ranks of r's kind.
func (r *rank) template() *rankenv.Template {
	j := r.job
	id := &rankenv.Identity{
		Families:    j.Families,
		Size:        r.self.Job.Size,
		LocalSize:   len(j.ranks),
		HostIndex:   j.hostIndex,
		Hosts:       r.self.Job.Hosts,
		Run:         j.attempt.session.run,
		JobID:       r.self.Job.Name,
		Apps:        j.Apps,
		App:         r.self.App,
		SpawnErrors: j.spawnErrorsFile(),
		MasterAddr:  j.master.MasterAddr,
		MasterPort:  j.master.MasterPort,
		Restart:     j.Restart,
		MaxRestarts: j.MaxRestarts,
		Spawned:     r.Job != 0,
		HostName:    r.self.Job.HostName,
		HostAlias:   j.attempt.d.Name,
		PMIxPort:    j.pmixPort,
		TempDir:     j.tempDir,
		ShmDir:      j.shmDir,
		Bound:       r.cpus != nil,
		Crowded:     j.crowded,
		GPUs:        max(j.Binding.GPUs, j.soleGPUs),
	}
	return rankenv.NewTemplate(j.env, id, r.app().Env)
}

// signal reaches the process group of r, since a rank is often a script.
func (r *rank) signal(sig syscall.Signal) {
	switch r.state {
	case rankStarting:
		r.missed = append(r.missed, sig)
	case rankRunning:
		// A shell that is the rank must not find its program stopped.
		if sig == syscall.SIGCONT {
			r.terminal.continueForeground()
		}
		proc.SignalGroup(r.pid, sig)
		if sig == syscall.SIGSTOP {
			r.terminal.stopForeground(r.job.attempt.d, r.pid)
		}
	case rankDraining:
		syscall.Kill(-r.pid, sig)
	}
}
