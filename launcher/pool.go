package launcher

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/golaunch/golaunch/internal/lease"
)

// A Pool keeps daemons on some hosts for many jobs, which name it in [Job.Pool].
// It logs in when the first job starts, and again to a lost host when a job needs
// that. Each job takes slots, bound CPUs and masked GPUs that no other holds, and
// waits its turn while too few are free.
//
// A Pool may be used from many goroutines. It must not be changed or copied once
// a job has used it, and must be closed.
type Pool struct {
	// Hosts are what the jobs share. Nil means this host, with one slot.
	Hosts []Host

	// These are as in [Job], for the pool's own logins and connections.
	// WaitForHosts counts from its first job.
	Transport                            Transport
	FanOut                               int
	HostTimeout, Reconnect, WaitForHosts time.Duration
	Daemons                              []string

	// Logger receives diagnostics about the hosts. Nil gives them to the
	// loggers of the jobs that are in the pool at the time.
	Logger *slog.Logger

	mu       sync.Mutex
	shared   *lease.Pool
	logQueue *callbackQueue
	closed   bool

	session *lease.Session // in place of all else, for a job of the command
}

func init() {
	lease.Library.Open = func(p any, o lease.Options) (*lease.Pool, error) { return p.(*Pool).open(o) }
	lease.Library.Use = func(s *lease.Session) any { return &Pool{session: s} }
}

// job returns one that would log in as the pool does.
func (p *Pool) job() *Job {
	return &Job{
		Hosts: p.Hosts, Transport: p.Transport, FanOut: p.FanOut, Daemons: p.Daemons,
		HostTimeout: p.HostTimeout, Reconnect: p.Reconnect, WaitForHosts: p.WaitForHosts, ctx: context.Background(),
	}
}

func (p *Pool) open(o lease.Options) (*lease.Pool, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, errors.New("the job's pool has been closed")
	} else if p.shared != nil {
		return p.shared, nil
	}
	j := p.job()
	if err := j.validate(); err != nil {
		return nil, err
	}
	hosts := newHostSet(p.Transport)
	defer hosts.names.Close()
	if _, err := hosts.add(p.Hosts); err != nil {
		return nil, err
	}
	run := j.baseConfig()
	run.Hosts = hosts.all
	c := j.poolConfig(&run)
	c.Limits = nil // each job brings its own
	if p.Logger != nil {
		c.Log, p.logQueue = queuedLogger(p.Logger)
	}
	p.shared = lease.New(c, o)
	return p.shared, nil
}

func newID() string { return strings.ToLower(rand.Text()[:16]) }

// connect begins one job's use of the pool.
func (p *Pool) connect() (*lease.Session, error) {
	if p.session != nil {
		return p.session, nil
	}
	shared, err := p.open(lease.Options{})
	if err != nil {
		return nil, err
	}
	return lease.Connect(shared.Dial, "")
}

// Close stops the pool's jobs as [Job.Stop] with SIGTERM does, and fails those that
// wait. It returns when the hosts are clean, but for any that it cannot reach, of
// which those jobs warn. The error is always nil.
func (p *Pool) Close() error {
	p.mu.Lock()
	p.closed = true
	shared, queue := p.shared, p.logQueue
	p.mu.Unlock()
	if shared != nil {
		shared.Close()
	}
	if queue != nil {
		queue.waitUnlessBlocked(listenerWait)
	}
	return nil
}

// withoutPool returns a job that would run as j does in an empty pool, with logins
// of its own. It has only the fields that bear on where and whether it can.
func (j *Job) withoutPool() (*Job, error) {
	if j.Pool == nil {
		return j, nil
	}
	k := j.Pool.job()
	k.ctx, k.Args, k.Ranks, k.Programs, k.Pins = j.ctx, j.Args, j.Ranks, slices.Clone(j.Programs), slices.Clone(j.Pins)
	k.MapBy, k.BindTo, k.GPUsPerRank, k.Universe = j.MapBy, j.BindTo, j.GPUsPerRank, j.Universe
	k.Dir, k.Env, k.ForceEnv, k.RankEnv, k.StdinRank = j.Dir, j.Env, j.ForceEnv, j.RankEnv, j.StdinRank
	k.Ship, k.PreloadFiles, k.PreloadBinary, k.ShipLimit, k.LoginEnv = j.Ship, j.PreloadFiles, j.PreloadBinary, j.ShipLimit, j.LoginEnv
	k.Collect, k.CollectTo, k.ReplaceRanks = j.Collect, j.CollectTo, j.ReplaceRanks
	k.MaxRestarts, k.Timeout, k.Logger = j.MaxRestarts, j.Timeout, j.Logger

	set := newHostSet(k.Transport)
	defer set.names.Close()
	if _, err := set.add(k.Hosts); err != nil {
		return nil, printable(err)
	}
	ours := newPoolHosts(set.all, set)
	var lacking error
	choose := func(hosts ...Host) []Host {
		_, err := ours.add(hosts)
		lacking = cmp.Or(lacking, err)
		return ours.complete(hosts)
	}
	if k.SpareHosts = ours.complete(j.SpareHosts); len(j.Hosts) > 0 {
		k.Hosts = choose(j.Hosts...)
	} else {
		k.Hosts = slices.DeleteFunc(slices.Clone(k.Hosts), func(h Host) bool {
			return slices.ContainsFunc(k.SpareHosts, func(spare Host) bool { return strings.EqualFold(spare.Name, h.Name) })
		})
	}
	for i, p := range k.Programs {
		k.Programs[i].Hosts = choose(p.Hosts...)
	}
	for i, pin := range k.Pins {
		k.Pins[i].Host = choose(pin.Host)[0]
	}
	return k, printable(lacking)
}
