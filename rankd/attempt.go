package rankd

import (
	"cmp"
	"context"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/exchange"
	"github.com/golaunch/golaunch/internal/proto"
)

// An attempt is all of a session that a restart replaces.
type attempt struct {
	d       *daemon
	session *session
	clean   <-chan struct{} // closed when all that came before it is gone
	scratch *scratch
	node    *exchange.Node

	discovery *discovery
	crashes   *crashWatch

	state      attemptState
	stopSignal syscall.Signal
	jobs       map[int]*job
	pipes      map[*rankPipe]bool // not yet at their end, also of forgotten jobs
	cutInputs  []*os.File         // see cutStdin

	queued   []*rank
	batch    chan struct{} // closed when the present batch has started; nil if there is none
	early    earlyExits    // during a batch
	running  map[int]*rank // by process id
	draining map[int]*rank // by process group; see rankDraining

	watchingCatchers     bool // see drainWhileCaught
	warnedOfTwoLibraries bool
	warnedOfLate         bool // see lateProgram

	results      []startResult // not yet taken
	catchUpTimer *time.Timer

	deferred   []proto.Message // see sendSoon
	deferTimer *time.Timer

	steps   queue // see inOrder
	pending int   // of those

	tracing     context.Context // of debuggers
	stopTracing context.CancelFunc
}

type attemptState int

const (
	attemptRunning  attemptState = iota
	attemptStopping              // its ranks have got stopSignal, and no more start
	attemptEnded                 // the head hears no more of it
)

func newAttempt(s *session) *attempt {
	d := s.d
	d.attempts++
	a := &attempt{
		d:        d,
		session:  s,
		clean:    d.clean,
		scratch:  newScratch(folderName(s.run, d.Host, d.Generation, d.attempts), d.keeper),
		jobs:     make(map[int]*job),
		pipes:    make(map[*rankPipe]bool),
		early:    make(earlyExits),
		running:  make(map[int]*rank),
		draining: make(map[int]*rank),
	}
	a.node = exchange.NewNode(exchange.Host{Run: s.run, Index: d.Host, Name: d.hostName, Send: a.sendForNode})
	a.tracing, a.stopTracing = context.WithCancel(context.Background())
	a.discovery, a.crashes = newDiscovery(d), newCrashWatch(a)
	return a
}

func (a *attempt) send(m proto.Message) {
	a.sendDeferred()
	if a.state != attemptEnded {
		a.session.send(m)
	}
}

// deferFor is how long a message may wait for another to travel with.
const deferFor = 25 * time.Millisecond

// sendSoon is like send, for news that nothing waits for. In a pool each write
// wakes four processes, and the ranks of a short job end within that time.
func (a *attempt) sendSoon(m proto.Message) {
	if !a.d.lent {
		a.send(m)
		return
	}
	a.deferred = append(a.deferred, m)
	if len(a.deferred) == 1 {
		a.deferTimer = time.AfterFunc(deferFor, func() { a.d.locked(a.sendDeferred) })
	}
}

func (a *attempt) sendDeferred() {
	deferred := a.deferred
	if len(deferred) > 0 {
		a.deferred = nil
		a.deferTimer.Stop()
	}
	for _, m := range deferred {
		a.send(m)
	}
}

func (a *attempt) sendForNode(m proto.Message) {
	switch m := m.(type) {
	case *proto.Progress:
		a.rank(m.Proc).send(m)
	case *proto.Joined:
		a.rank(m.Proc).send(m)
	case *proto.Spawn:
		a.rank(m.Parent).send(m)
	default:
		a.send(m)
	}
}

// rank returns a rank of this host, or nil.
func (a *attempt) rank(p proto.Proc) *rank {
	j := a.jobs[p.Job]
	if j == nil {
		return nil
	}
	if i, ok := slices.BinarySearchFunc(j.ranks, p.Rank, func(r *rank, n int) int { return r.Rank - n }); ok {
		return j.ranks[i]
	}
	return nil
}

// inOrder calls work, which may be nil, without daemon.mu, and next with it unless
// the attempt has ended. Both come after those of earlier calls, since the head
// tells cause from effect by the order of failures. Work must not take long.
func (a *attempt) inOrder(work, next func()) {
	if work == nil && a.pending == 0 {
		next()
		return
	}
	a.pending++
	a.steps.add(func() {
		if work != nil && !a.hasEnded() {
			work()
		}
		a.d.locked(func() {
			a.pending--
			if a.state != attemptEnded {
				next()
			}
		})
	})
}

// hasEnded is for a caller that does not hold daemon.mu.
func (a *attempt) hasEnded() bool {
	a.d.mu.Lock()
	defer a.d.mu.Unlock()
	return a.state == attemptEnded
}

func (a *attempt) signal(sig syscall.Signal) {
	a.takeResults()
	for _, j := range a.jobs {
		j.signal(sig)
	}
}

func (a *attempt) stop(sig syscall.Signal) {
	a.stopTracing() // debuggers would keep signals from the ranks
	a.tracing, a.stopTracing = context.WithCancel(context.Background())
	a.catchUp() // whoever is dead already did not die of this
	if a.state == attemptRunning {
		a.noteAborts()
	}
	if sig == syscall.SIGKILL {
		for _, ranks := range []map[int]*rank{a.running, a.draining} {
			for _, r := range ranks {
				r.outlasted = true
			}
		}
	}
	again := a.state == attemptStopping && a.stopSignal == sig // for this host, and now for the whole job
	a.state, a.stopSignal = attemptStopping, sig
	a.crashes.noteStop()
	a.crashes.hurry(sig)
	if (!again || sig == syscall.SIGKILL) && !a.d.step.alreadySent(sig) {
		a.signal(sig)
	}
	a.signal(syscall.SIGCONT) // a stopped rank must wake to die
	for _, j := range a.jobs {
		j.stopStarting()
		j.giveUpEarlyStart()
	}
	a.dropQueued()
	a.releaseDrained()
}

// end kills the ranks at once, and the rest of the attempt in the background.
// It then calls done, without daemon.mu, with why some process may be left.
func (a *attempt) end(linger lingerMode, done func(survivors error)) {
	d, how := a.d, a.ending()
	if how == ranksExited && linger == lingerBriefly { // a restart does the children's work again, so they need no warning
		how = ranksStopped
	}
	a.state = attemptEnded
	a.takeResults()
	stopTracing := a.stopTracing
	if how != ranksExited {
		stopTracing()
	}
	a.crashes.end(errStackStop)
	a.discovery.cancel()
	for _, j := range a.jobs {
		j.stopStarting()
		j.signal(syscall.SIGKILL)
		succeeded := how == ranksExited && !slices.ContainsFunc(j.ranks, func(r *rank) bool { return r.failed })
		for _, r := range j.ranks {
			if succeeded {
				r.closeStdin()
			} else {
				r.cutStdin()
			}
			r.wakeWaiters()
		}
	}
	a.queued = nil

	batch, clean := a.batch, make(chan struct{})
	d.clean = clean
	go func() {
		defer close(clean)
		<-a.clean
		if batch != nil { // the sweep reports a child that cannot be killed
			within(fileWait, func() { <-batch })
		}
		if how == ranksExited {
			d.awaitCommands()
			stopTracing()
		}
		a.awaitChildren(how, linger)
		survivors := d.sweep()
		if how == ranksKilled { // with any golaunch among them, and its daemon
			within(fileWait, reclaimFolders)
		}
		for _, p := range a.openPipes() {
			p.cutOff()
		}
		d.locked(a.release)
		if err := a.scratch.remove(); err != nil {
			d.log.Warn("could not clean up", "error", err)
		}
		done(cmp.Or(survivors, d.survivors))
	}()
}

// release lets go of what the processes of an ended attempt were connected to.
func (a *attempt) release() {
	for _, s := range a.d.sockets {
		if s.attempt == a {
			s.close()
		}
	}
	for _, j := range a.jobs {
		if j.state == jobStarted {
			j.endOutput()
		}
	}
	for _, pipe := range a.cutInputs {
		_ = pipe.Close() // may be the second time
	}
	a.jobs, a.running, a.draining, a.node = nil, nil, nil, nil
}

// openPipes is for a caller that does not hold daemon.mu.
func (a *attempt) openPipes() (pipes []*rankPipe) {
	a.d.locked(func() {
		for p := range a.pipes {
			pipes = append(pipes, p)
		}
	})
	return pipes
}
