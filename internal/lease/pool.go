package lease

import (
	"context"
	"io"
	"log/slog"
	"maps"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/control"
	"github.com/golaunch/golaunch/internal/hook"
	"github.com/golaunch/golaunch/internal/output"
	"github.com/golaunch/golaunch/internal/placement"
	"github.com/golaunch/golaunch/internal/pool"
	"github.com/golaunch/golaunch/internal/proc"
)

const (
	// stopWait is how long after its grace period a job may keep a pool from closing,
	// unless it keeps asking for more.
	stopWait = 10 * time.Second

	// finishWait is how long the hosts' daemons may take to end.
	finishWait = 10 * time.Second
)

// Options are the settings that only a pool with a name has.
type Options struct {
	Name, Allocation, Build string
	Settings                map[string]string

	// Idle, if positive, is how long the pool stays open without a job.
	Idle time.Duration

	// Closing, if set, is called once, before the pool turns jobs away.
	Closing func()

	Hooks hook.Hooks
}

// Library converts from and to a *launcher.Pool. That package sets it, and so need
// not export what only the command uses.
var Library struct {
	Open func(public any, o Options) (*Pool, error)
	Use  func(*Session) (public any) // for one job, which closes the session
}

// A Pool is a set of hosts that jobs share. It logs in when the first job asks.
type Pool struct {
	Options
	info    Info
	limits  func() ([]string, error) // ours, which the daemons of a Slurm step have
	started time.Time
	log     *slog.Logger

	daemons *pool.Pool
	session *pool.Session
	connect func(hosts []int) // begins to log in; the session then tells how that ends
	mergers [2]*output.Merger

	open    context.Context // ends when no job is left
	abandon context.CancelFunc
	tasks   sync.WaitGroup // that end with it
	close   sync.Once
	done    chan struct{}

	// mu guards the rest, with the hosts and jobs. Whoever has it does not block.
	mu      sync.Mutex
	state   poolState
	hosts   []*host
	moves   []placement.Move // of the names that have turned out to be another host's
	jobs    map[int]*job     // from their calls until their connections end
	queue   []*job           // those that wait, in order
	clock   int              // counts the calls of jobs
	idle    *time.Timer
	delayed bool          // a job has asked for more time to stop
	changed chan struct{} // closed and replaced when a job leaves or a host changes its state

	listeners listeners
}

type poolState int

const (
	unused poolState = iota
	serving
	closing
)

// New returns a pool whose hosts are all down. It must be closed. If c has no
// logger, the jobs get the pool's records.
func New(c pool.Config, o Options) *Pool {
	p := &Pool{
		Options: o, limits: sync.OnceValues(proc.Limits), started: time.Now(), log: c.Log,
		info: Info{Build: o.Build, Hosts: c.Hosts, HostTimeout: c.HostTimeout, Reconnect: c.Reconnect, Slurm: c.Slurm != nil, Settings: o.Settings},
		jobs: make(map[int]*job), done: make(chan struct{}), changed: make(chan struct{}),
	}
	p.info.Tree = c.FanOut > 0 && len(c.Hosts) > c.FanOut
	if p.Closing = func() {}; o.Closing != nil {
		p.Closing = sync.OnceFunc(o.Closing)
	}
	if p.log == nil {
		p.log = slog.New(&broadcast{to: &p.listeners})
	}
	for i := range p.mergers { // the hosts' own daemons have no ranks
		p.mergers[i] = output.NewMerger(io.Discard, output.Text(nil), func(error) {})
	}
	c.Log, c.Mergers, c.Hooks, c.UpWhenIdentified = p.log, p.mergers, o.Hooks, true
	p.daemons = pool.New(c)
	p.session = p.daemons.Open(1)
	p.connect = func(hosts []int) { p.session.Do(control.Connect{Hosts: hosts}) }
	p.open, p.abandon = context.WithCancel(context.Background())
	for i, h := range c.Hosts {
		p.hosts = append(p.hosts, newHost(h, i, h.Local && !p.daemons.InStep(h)))
	}
	if o.Idle > 0 {
		p.idle = time.AfterFunc(o.Idle, p.closeIfIdle)
	}
	go p.follow()
	return p
}

// follow takes the events of the hosts, until all have been given up.
func (p *Pool) follow() {
	for range p.session.Ready() {
		p.mu.Lock()
		last := false
		for _, e := range p.session.Take() {
			_, last = e.(control.Disconnected)
			p.handle(e)
		}
		p.schedule()
		p.announce()
		p.closeIfUseless()
		p.mu.Unlock()
		if last {
			break
		}
	}
	p.tasks.Wait()
	for _, m := range p.mergers {
		_ = m.Close() // nothing was written
	}
	close(p.done)
}

func (p *Pool) announce() {
	close(p.changed)
	p.changed = make(chan struct{})
}

// await waits until a condition holds, and reports whether it does. It is called
// with mu held, which it lets go of meanwhile.
func (p *Pool) await(ctx context.Context, holds func() bool) bool {
	for !holds() && ctx.Err() == nil {
		changed := p.changed
		p.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		p.mu.Lock()
	}
	return holds()
}

// awaitFor is like await, with a time limit.
func (p *Pool) awaitFor(limit time.Duration, holds func() bool) bool {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	return p.await(ctx, holds)
}

func (p *Pool) closeIfIdle() {
	p.mu.Lock()
	idle := len(p.jobs) == 0
	if idle {
		p.state = closing
	}
	p.mu.Unlock()
	if idle {
		p.Close()
	}
}

// closeIfUseless ends a pool with a name that has no job, and has never logged in
// anywhere. The next job is then free to mend a host's name, or to find new keys.
// So it ends one that has lost its Slurm step, whose allocation is over or as good as.
func (p *Pool) closeIfUseless() {
	if p.Idle == 0 || p.state == closing {
		return
	}
	for _, j := range p.jobs {
		if !j.refused {
			return
		}
	}
	needsLogin := func(h *host) bool { return !h.own }
	mayServe := func(h *host) bool { return !h.own && (h.state != down || h.hasBeenUp && !p.info.Slurm) }
	if p.state == unused || slices.ContainsFunc(p.hosts, needsLogin) && !slices.ContainsFunc(p.hosts, mayServe) {
		p.state = closing
		go p.Close()
	}
}

// Done returns a channel that is closed when the pool has ended.
func (p *Pool) Done() <-chan struct{} { return p.done }

// Close stops the jobs as SIGTERM would, and waits until the hosts are clean.
func (p *Pool) Close() {
	p.close.Do(func() {
		p.Closing()
		p.mu.Lock()
		defer p.mu.Unlock()
		p.state = closing
		p.stopJobs()
		p.abandon()
		p.endHosts()
	})
	<-p.done
}

func (p *Pool) stopJobs() {
	var grace time.Duration
	for _, j := range p.jobs {
		if j.grant == nil {
			p.refuse(j, &Refusal{Text: errClosed.Error()})
		} else {
			j.notify(Notice{Stop: true})
			if j.head > 0 && j.head != os.Getpid() {
				_ = syscall.Kill(j.head, syscall.SIGCONT) // it may be suspended, or have just ended
			}
			grace = max(grace, j.request.Grace)
		}
	}
	p.queue = nil
	stopped := func() bool {
		return !slices.ContainsFunc(slices.Collect(maps.Values(p.jobs)), func(j *job) bool { return j.request != nil })
	}
	for limit := grace + stopWait; !p.awaitFor(limit, stopped) && p.delayed; limit = stopWait {
		p.delayed = false
	}
}

func (p *Pool) delay() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.delayed = true
}

func (p *Pool) running() (n int) {
	for _, j := range p.jobs {
		if j.grant != nil {
			n++
		}
	}
	return n
}

func (p *Pool) endHosts() {
	all := make([]int, len(p.hosts))
	for i := range all {
		all[i] = i
	}
	p.session.Do(control.Release{Hosts: all})
	if !p.awaitFor(finishWait, p.allDown) {
		p.session.Do(control.Abort{})
	}
	if p.idle != nil {
		p.idle.Stop()
	}
	p.session.Do(control.Disconnect{})
}

// Dial returns a connection to the pool from within its process.
func (p *Pool) Dial() (net.Conn, error) {
	ours, theirs := net.Pipe()
	go p.Serve(theirs)
	return ours, nil
}

func (p *Pool) status() Status {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := Status{Name: p.Name, Allocation: p.Allocation, Pid: os.Getpid(), Started: p.started.Truncate(time.Second), JobsRunning: p.running(), JobsWaiting: len(p.queue)}
	for _, h := range p.hosts {
		if h.mergedInto != nil {
			continue
		}
		hs := HostStatus{Name: h.Name, State: string(h.state), Slots: h.slots, SlotsInUse: h.used}
		if h.state != up && h.err != nil {
			hs.Error = h.err.Error()
		} else if h.isReconnecting() {
			hs.State = "reconnecting"
		}
		s.Hosts, s.Slots, s.SlotsInUse = append(s.Hosts, hs), s.Slots+h.slots, s.SlotsInUse+h.used
	}
	return s
}
