// Package control decides what a run does: when ranks start and stop, what
// counts as a failure, and whether to restart.
//
// A [Run] is a function from events to actions, [Run.Step]. It has no
// goroutine, clock or I/O, so a test can put events in any order.
//
// Each step has two parts. The event's handler only records what has happened,
// and asks for what follows directly. Then advance looks at the state as a
// whole, and moves the run on as far as it can go. So no handler runs inside
// another, and the order in which facts arrive does not decide what is done.
package control

import (
	"log/slog"
	"slices"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/hostlist"
	"github.com/golaunch/golaunch/internal/placement"
	"github.com/golaunch/golaunch/internal/proto"
)

// A Config is what a run is asked to do. Fields without a comment are those of
// launcher.Job, with the defaults filled in.
type Config struct {
	ID      string // unique to the run
	Session int

	Hosts   []Host // numbered as in the pool, with the spares last
	Spares  int
	IsLocal func(hostlist.Host) bool

	Plan     *placement.Plan // the run changes it when it uses a spare, or merges hosts
	Job      proto.Prepare   // all that does not depend on the placement
	HasInput bool            // without it, Job.Stdin is only checked

	Grace, HostTimeout, Timeout, StallTimeout, Reconnect time.Duration

	MaxRestarts                                        int
	KeepGoing, AllowEarlyExit, ListedHostsOnly, Stacks bool

	FaultTolerant bool
	ReplaceRanks  int

	Ships        bool // a daemon that ends takes its working directory with it
	NamesSources bool // the caller is told from which host each piece of output comes

	MinHosts     int
	MaxHosts     int // if positive, further hosts of the list wait for a place
	FewestHosts  int // that it must start with and keep, unless it has MinHosts
	RestartDelay time.Duration
	Listed       []Host // the host list as it was last read; nil unless each restart reads it again

	DryRun  bool // finish when the hosts are ready
	Preview bool // show the ranks to the caller before the first of them start
	Verbose bool // log each step
	Notify  bool // report each host, job and rank; may be set between steps
}

// A Run is what one command asks for, through all its attempts.
type Run struct {
	Config
	state   State
	attempt *attempt
	hosts   hostTable
	restart restarts
	merges  merges
	earlier earlierOutput
	strays  map[int]*stray // by host
	units   map[int][]int  // by host, once a survey is complete; a restart places its ranks as before

	replacedAfter []*Failure // through all attempts

	preview      previewState
	interruption *Failure // the caller's reason to end the run, or the time limit
	ending       ending
	suspension   map[int]bool // hosts yet to confirm it; nil unless suspended
	ranksAwake   bool         // in spite of it, so that they can end
	hostsPaused  bool         // by their scheduler
	inspections  map[int]*inspection

	timers  map[int]func()
	lastID  int      // of a timer or an inspection
	output  Progress // as of the last timer
	actions []Action
}

// New returns a run that has yet to begin, or the reason why it never could.
func New(c Config) (*Run, error) {
	r := &Run{
		Config: c, state: Preparing, hosts: newHostTable(c.Hosts, c.Spares),
		strays: make(map[int]*stray), inspections: make(map[int]*inspection), timers: make(map[int]func()),
	}
	r.earlier.owed = make(map[earlierShare]owedMarks)
	r.restart.spares = append(r.restart.spares, r.hosts.all[len(c.Hosts)-c.Spares:]...)
	if c.MinHosts > 0 {
		c.Plan.Shrinkable()
	}
	var err error
	r.attempt, err = r.newAttempt()
	return r, err
}

// Step takes an event, and returns what is to be done. The actions are valid
// until the next call.
func (r *Run) Step(e Event) []Action {
	clear(r.actions)
	r.actions = r.actions[:0]
	if r.state == Done {
		return nil
	}
	r.handle(e)
	r.concludeInspections()
	for before := State(""); before != r.state; {
		before = r.state
		r.advance()
	}
	return r.actions
}

func (r *Run) handle(e Event) {
	switch e := e.(type) {
	case Begin:
		r.watchTimeout()
		r.beginAttempt()
	case Signal:
		r.signalAll(e.Signal)
	case SignalRank:
		r.signalRank(e)
	case RestartRank:
		r.restartRank(e.Rank)
	case Interrupt:
		r.interrupt(&Failure{Kind: Interrupted, Err: e.Cause}, e.Signal)
	case Suspend:
		r.suspend()
	case Resume:
		r.resume()
	case HostsPaused:
		r.hostsPaused = e.Paused
		r.setClock()
	case Inspect:
		r.inspect(e.Stacks, func(ranks []RankActivity) { r.do(Inspected{e.ID, ranks}) })
	case Restart:
		r.requestRestart()
	case HostsListed:
		r.hostsListed(e)
	case Previewed:
		r.preview = previewDone
	case Fail:
		r.failHead(&Failure{Kind: HeadFailed, Err: e.Err})
	case CannotWrite:
		r.failHead(&Failure{Kind: WriterFailed, Err: e.Err})
	case Timer:
		r.ring(e)
	case Disconnected:
		r.judgeOutput()
		r.do(Flush{})
	case Flushed:
		r.enter(Done)
	default:
		if !r.ending.aborted { // every host has been written off
			r.handleHost(e)
		}
	}
}

func (r *Run) handleHost(e Event) {
	switch e := e.(type) {
	case HostUp:
		r.hostUp(r.hosts.all[e.Host])
	case HostBehind:
		r.hosts.all[e.Host].relay = r.hosts.all[e.Relay]
	case SameHost:
		r.sameHost(r.hosts.all[e.Host], r.hosts.all[e.Other])
	case HostIsHead:
		r.hostIsHead(r.hosts.all[e.Host])
	case HostLost:
		r.hostLost(r.hosts.all[e.Host], e)
	case HostEnded:
		r.hostEnded(r.hosts.all[e.Host])
	case HostEnding:
		r.hostEnding(r.hosts.all[e.Host])
	case HostLeaving:
		r.hostLeaving(r.hosts.all[e.Host], e.Err)
	case LinkChanged:
		r.linkChanged(r.hosts.all[e.Host], e)
	case Message:
		r.receive(r.hosts.all[e.Host], e.Message)
	}
}

// advance makes the one change of state that is due, if any is.
func (r *Run) advance() {
	a := r.attempt
	switch r.state {
	case Preparing:
		r.advancePreparing()
	case Running, Stopping:
		r.advanceSpawns()
		r.advanceMoves()
		r.releaseLeavers()
		if a.live == 0 {
			r.warnOfKilled()
			r.endAttempt()
		} else if a.stopWith != a.signalled {
			r.stopRanks()
		} else if a.overdue {
			r.warnOfKilled()
			r.handleStuckRanks()
		}
	case Clearing:
		r.advanceClearing()
	case Finishing:
		r.advanceFinishing()
	}
}

func (r *Run) enter(next State) { move(&r.state, next, runTransitions) }

// NeedsTopology reports whether only the hosts can tell where ranks would run.
func (r *Run) NeedsTopology() bool {
	return r.Plan.NeedsSurvey() || r.attempt.worlds[0].spec.NeedsTopology()
}

// Host returns one of the run's hosts.
func (r *Run) Host(index int) Host { return r.hosts.all[index].Host }

// State returns how far the run has come.
func (r *Run) State() State { return r.state }

// A Status counts a run's hosts and ranks.
type Status struct {
	Started             bool // the present attempt has
	Restarts            int
	Hosts, HostsReady   int
	Ranks, RanksRunning int
}

// Status returns the run's progress.
func (r *Run) Status() Status {
	s := r.attempt.status
	s.Started, s.Restarts = r.attempt.state == attemptStarted, len(r.restart.causes)
	return s
}

// An Outcome is how a run has ended.
type Outcome struct {
	Cause       *Failure   // nil after a success
	Interrupted bool       // the cause is the caller, or the time limit
	Failures    []*Failure // of the last attempt, in order of arrival, but with the survived ones first
	Restarts    []*Failure // the cause of each
	Replaced    []*Failure // the last that ranks were replaced after
}

// Outcome returns how the run has ended, once it is done.
func (r *Run) Outcome() Outcome {
	cause := blame(r.attempt.failures)
	return Outcome{cause, cause != nil && cause == r.interruption, slices.Concat(r.attempt.deaths, r.attempt.failures), r.restart.causes, r.replacedAfter}
}

// Ranks yields the ranks of the present attempt, by job and then by rank.
// A spawn that has not been started has none.
func (r *Run) Ranks(yield func(*Rank) bool) { r.attempt.ranks(yield) }

func (r *Run) do(a Action) { r.actions = append(r.actions, a) }

func (r *Run) notify(a Action) {
	if r.Notify {
		r.do(a)
	}
}

func (r *Run) send(m proto.Message, hosts ...*host) {
	if to := reachable(hosts); len(to) > 0 {
		r.do(Send{Message: m, Hosts: to})
	}
}

func (r *Run) debug(text string, args ...any) {
	if r.Verbose {
		r.do(Log{Level: slog.LevelDebug, Text: text, Args: args})
	}
}

func (r *Run) warn(text string, args ...any) {
	r.do(Log{Level: slog.LevelWarn, Text: text, Args: args})
}

// requestStop has advance end the attempt's ranks with sig. Only SIGKILL
// overrides an earlier request.
func (r *Run) requestStop(sig syscall.Signal) {
	if a := r.attempt; a.stopWith == 0 || sig == syscall.SIGKILL {
		a.stopWith = sig
	}
}

// active reports whether the attempt is still meant to go on.
func (r *Run) active() bool {
	return (r.state == Preparing || r.state == Running) && r.attempt.stopWith == 0
}
