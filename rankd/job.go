package rankd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/rankenv"
)

// maxSpawnErrors bounds a job's GOLAUNCH_SPAWN_ERRORS file.
const maxSpawnErrors = 16 << 20

// A job is this host's share of one job, which may be no ranks at all.
type job struct {
	*proto.Prepare
	attempt   *attempt
	ranks     []*rank
	hostIndex int  // among the job's hosts
	crowded   bool // the host, or the part that they are bound to, has more ranks than CPUs

	plan                                            // once prepared
	master    *proto.Start                          // once started
	templates map[rankKind]func() *rankenv.Template // likewise

	earlyStart *proto.Start // which waits for the checks

	lacksTerminals atomic.Bool // and has said so

	starts       context.Context // ends when no more of its ranks may start
	stopStarting context.CancelFunc

	state       jobState
	cancelled   bool
	usesPMI     bool // a rank of this host has
	failed      bool // likewise
	unwanted    bool // to be forgotten as soon as it has ended
	keepsData   bool // once it is forgotten
	unstarted   int  // ranks
	alive       int  // ranks whose Exited has not been sent
	spawnErrors int  // bytes
}

type jobState int

const (
	jobPreparing jobState = iota
	jobRefused
	jobPrepared
	jobStarted
	jobEnded
	jobForgotten
)

// stopRequested reports whether we have begun to end the job's ranks.
func (j *job) stopRequested() bool { return j.attempt.state != attemptRunning || j.cancelled }

func (j *job) start(m *proto.Start) {
	if j.state == jobPreparing && m.Early {
		j.earlyStart = m
	}
	if j.state != jobPrepared {
		return
	}
	if m.Early { // the head would have said this
		m.MasterAddr, m.MasterPort = "127.0.0.1", j.masterPort
		j.attempt.node.Deliver(&proto.HostNames{Job: j.Job, Names: proto.Names{}.Add(j.attempt.d.hostName)})
	}
	if len(j.ranks) == 0 {
		j.state = jobEnded
		j.startInput()
		return
	}
	j.state, j.master, j.attempt.d.transfer.ran = jobStarted, m, true
	j.templates = make(map[rankKind]func() *rankenv.Template)
	for _, r := range j.ranks {
		if j.templates[r.kind()] == nil {
			j.templates[r.kind()] = sync.OnceValue(r.template)
		}
	}
	a, ranks := j.attempt, j.ranks
	if len(m.Only) > 0 {
		ranks = j.takeOver(m.Only)
	}
	j.unstarted, j.alive = len(ranks), len(ranks)
	a.queued = append(a.queued, ranks...)
	if j.stopRequested() {
		a.dropQueued()
	}
	a.startQueued()
}

// giveUpEarlyStart reports the ranks of a job that waits to start as ended, since
// its checks may hang. The attempt has been told to stop.
func (j *job) giveUpEarlyStart() {
	if j.startsEarly() {
		j.state = jobPrepared // no rank gets far enough to need a plan
		j.start(j.earlyStart)
	}
}

func (j *job) startsEarly() bool { return j.state == jobPreparing && j.earlyStart != nil }

func (j *job) signal(sig syscall.Signal) {
	for _, r := range j.ranks {
		r.signal(sig)
	}
}

func (j *job) cancel() {
	j.attempt.takeResults()
	j.cancelled = true
	j.stopStarting()
	j.signal(syscall.SIGKILL)
	j.attempt.dropQueued()
	j.attempt.releaseDrained()
}

// rankExited is called when a rank's Exited has been sent.
func (j *job) rankExited() {
	j.alive--
	if j.alive > 0 {
		return
	}
	j.endOutput()
	if j.unwanted {
		j.forget()
	}
}

// endOutput has OutputDone follow what the ranks have written.
func (j *job) endOutput() {
	j.state = jobEnded
	var pipes []*rankPipe
	for _, r := range j.ranks {
		pipes = append(pipes, r.pipes()...)
	}
	d, session, m := j.attempt.d, j.attempt.session.number, &proto.OutputDone{Restart: j.Restart, Job: j.Job}
	d.output.after(pipes, func() {
		d.relay.SendAfterOutput(session, m)
		d.locked(func() {
			if j.isLast(pipes) && d.relay.FinishIfChildless() {
				d.relay.Send(0, &proto.Ending{})
				d.finish()
			}
		})
	})
}

// isLast reports whether the run has no more use for this host, now that the job
// has ended here. Without these ranks, the others cannot start MPI and spawn.
func (j *job) isLast(pipes []*rankPipe) bool {
	a, d := j.attempt, j.attempt.d
	if !a.session.mayEnd || a.state != attemptRunning || len(a.jobs) != 1 || a.jobs[0] != j || j.usesPMI || j.failed {
		return false
	}
	return d.adopts && !d.wasTold && len(pipes) == 2*len(j.ranks) && !slices.ContainsFunc(pipes, (*rankPipe).isOpen) && !d.reap()
}

func (j *job) forget() {
	if j.state == jobStarted {
		j.unwanted = true
		j.cancel()
		return
	}
	j.state = jobForgotten
	j.stopStarting()
	for _, r := range j.ranks {
		r.closeStdin()
	}
	a := j.attempt
	delete(a.jobs, j.Job)
	// A Reply about the job, or a line for its file, may still be waiting its turn.
	a.inOrder(nil, func() {
		if !j.keepsData {
			a.node.Forget(j.Job)
		}
		if j.tempDir == "" {
			return
		}
		files := []string{j.spawnErrorsFile()}
		for _, r := range j.ranks {
			files = append(files, r.errorFile(), r.socketPath())
		}
		a.scratch.forget(j.Job, files)
	})
}

// startInput begins to pass stdin on, to our ranks and to the hosts behind us.
func (j *job) startInput() {
	if j.Stdin == proto.StdinNone {
		return
	}
	a, reader := j.attempt, j.Layout.HostOf(j.Stdin)
	to := &readers{
		children: a.d.relay.Inputs(func(host int) bool {
			return host == reader || j.Stdin == proto.StdinAll && j.Layout.Has(host)
		}),
		unwanted: func() { a.d.locked(func() { a.send(&proto.StdinClosed{}) }) },
	}
	for _, r := range j.ranks {
		if r.stdin != nil {
			to.pipes = append(to.pipes, r.stdin)
		}
	}
	a.d.input.copyTo(to)
}

func (j *job) spawnErrorsFile() string {
	return filepath.Join(j.tempDir, fmt.Sprintf("spawn-errors-%d.jsonl", j.Job))
}

// childFailed adds a line to the file in which the job's ranks read why a spawn failed.
func (j *job) childFailed(line string) {
	if j.tempDir == "" || j.spawnErrors+len(line) > maxSpawnErrors {
		return
	}
	j.spawnErrors += len(line)
	a := j.attempt
	a.inOrder(func() {
		if err := a.scratch.write(func() error { return appendFile(j.spawnErrorsFile(), line) }); err != nil {
			a.d.log.Warn("cannot tell a job why its child failed", "error", err)
		}
	}, func() {})
}

func appendFile(path, text string) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND|syscall.O_NONBLOCK, 0o600)
	if err != nil {
		return err
	}
	_, err = f.WriteString(text)
	return errors.Join(err, f.Close())
}
