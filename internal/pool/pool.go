// Package pool keeps the head's daemons: it logs in to hosts, shapes the tree,
// and knows which host is up. It knows nothing of ranks.
//
// A run uses a pool through a [Session], which takes package control's actions
// on hosts and gives it their events. No method waits for a host.
//
// Nothing that a daemon sends is trusted. The pool checks that a message comes
// from the host that it names, and drops a host that sends what it must not.
package pool

import (
	"context"
	"crypto/rand"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/golaunch/golaunch/internal/bootstrap"
	"github.com/golaunch/golaunch/internal/control"
	"github.com/golaunch/golaunch/internal/hook"
	"github.com/golaunch/golaunch/internal/hostlist"
	"github.com/golaunch/golaunch/internal/output"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/scheduler"
	"github.com/golaunch/golaunch/internal/sshlogin"
	"github.com/golaunch/golaunch/internal/step"
)

// A Config says how hosts are reached.
type Config struct {
	ID    string // unique to the pool
	Hosts []control.Host

	// Login runs a script on a host other than the head. Nil means SSH, with
	// the user's own settings.
	Login func(ctx context.Context, h hostlist.Host, script string, stderr io.Writer) (io.ReadWriteCloser, error)

	// Slurm, if set, is a job on whose nodes the daemons run as one step, for as long
	// as the pool is open. Login is then only for other hosts.
	Slurm *scheduler.SlurmJob

	// Loan, if set, says how a host gets its daemon from a pool that is kept open.
	// It returns nil for a host that is not that pool's, and must not block.
	Loan func(index int, h control.Host) *Loan

	// OpaqueErrors says that Login's errors do not tell a host that cannot be
	// reached from one that refuses, so WaitForHosts tries again after any.
	OpaqueErrors bool

	// UpWhenIdentified holds HostUp back until it is known whether the host is
	// another's, or the head. A run has its hosts' answers to wait for instead.
	UpWhenIdentified bool

	// FanOut is the most hosts that one parent logs in to. Zero means no tree.
	FanOut int

	// Daemons are binaries to run as daemons. With Self, so is this program.
	Daemons []string
	Self    bool

	HostTimeout, Reconnect, WaitForHosts time.Duration

	// LoginEnv and Transfers are as in [proto.Setup].
	LoginEnv, Transfers bool

	// Limits, if set, returns those to which other hosts raise their ranks'. Its first call may start a shell.
	Limits func() proto.Limits

	Mergers [2]*output.Merger // for stdout and stderr
	Log     *slog.Logger      // which must not block
	Hooks   hook.Hooks
}

// A Pool is a set of hosts, and the daemons that run on them.
type Pool struct {
	config     Config
	secret     string // that a new connection to a daemon must know
	ssh        *sshlogin.Client
	warmSSH    sync.Once
	shipper    *bootstrap.Shipper
	retryUntil time.Time
	excuses    atomic.Int64  // calls of ExcuseLogins
	steps      *step.Manager // nil without Slurm
	headInStep bool          // the head's own host gets a task too, if it is a node
	ranInStep  atomic.Bool   // a daemon has

	open    context.Context // ends with abort
	abort   context.CancelFunc
	logins  sync.WaitGroup // tasks that a hung file system or agent can hold up
	serving sync.WaitGroup // tasks that use a link or the mergers

	mu       sync.Mutex
	room     *sync.Cond // a session has taken its events
	hosts    []*host
	sessions map[int]*Session
	refusals int // logins that relays could not make

	identities identities
}

type host struct {
	control.Host
	index      int
	generation int     // how many daemons it has been sent a Setup for
	daemon     *daemon // nil while it is down
	loan       *Loan
}

// New returns a pool whose hosts are all down. It must be sent Disconnect.
func New(c Config) *Pool {
	newShipper := bootstrap.Only
	if c.Self {
		newShipper = bootstrap.New
	}
	p := &Pool{
		config: c, secret: rand.Text(), sessions: make(map[int]*Session),
		ssh:        sshlogin.New(sshlogin.Options{Logger: c.Log, Timeout: c.HostTimeout}),
		shipper:    newShipper(c.Daemons, c.Log),
		retryUntil: time.Now().Add(c.WaitForHosts),
	}
	p.room = sync.NewCond(&p.mu)
	p.open, p.abort = context.WithCancel(context.Background())
	for _, h := range c.Hosts {
		p.add(h)
	}
	if c.Slurm != nil {
		p.steps = p.newSteps()
	}
	return p
}

func (p *Pool) add(spec control.Host) {
	h := &host{Host: spec, index: len(p.hosts)}
	if p.config.Loan != nil {
		h.loan = p.config.Loan(h.index, spec)
	}
	p.hosts = append(p.hosts, h)
}

// loginWait is how long a login that has been cancelled may take to end. One
// that takes longer is stuck in the kernel, and is left to end by itself.
const loginWait = localKillWait + 2*time.Second

// disconnect tells the sessions when all that the daemons sent has been delivered.
func (p *Pool) disconnect() {
	go func() {
		p.serving.Wait()
		p.abort()
		ended := make(chan struct{})
		go func() {
			p.logins.Wait()
			if p.steps != nil {
				p.steps.Close()
			}
			_ = p.ssh.Close()   // every login has ended
			p.shipper.Release() // a program may keep its jobs
			close(ended)
		}()
		select {
		case <-ended:
		case <-time.After(loginWait):
			p.config.Log.Warn("a login is stuck on this host, and was left behind; look for a hung file system")
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.emit(control.Disconnected{})
	}()
}
