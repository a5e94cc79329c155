package launcher

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/golaunch/golaunch/internal/hook"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/rankd"
)

// initialized keeps a program that would not act as a daemon from starting
// copies of itself, each of which would do the same.
var initialized atomic.Bool

// Init must be the first call in main, or in TestMain. In a copy of the program
// that was started as a daemon it never returns. Otherwise it returns at once.
// A program that sets [Job.Daemons] need not call it.
func Init() {
	rankd.Main()
	initialized.Store(true)
}

// Values of [Job.StdinRank] besides a rank.
const (
	AllRanks = proto.StdinAll
	NoRank   = proto.StdinNone
)

// A Job is a program to run as several ranks. It is made by [Command], can be
// run once, and must not be changed after it has started.
type Job struct {
	// Args holds the program and its arguments. Each host looks the program
	// up for itself: on the ranks' PATH, and then in Dir.
	Args []string

	// Ranks is the number of processes. Zero means one for each slot.
	Ranks int

	// Programs, if set, replaces Args and Ranks with several programs.
	Programs []Program

	// Hosts are filled in order. If there are more ranks than slots, the
	// excess is spread evenly. Nil means this host, with one slot.
	Hosts []Host

	// Pool, if set, lends the job its hosts, with no login. Hosts then chooses
	// among the pool's: nil means all, and a host without Slots has the pool's.
	// The job waits until enough slots are free, for its Ranks or its Universe,
	// and that time does not count towards Timeout. Transport, Reconnect and
	// WaitForHosts apply only to spares and spawns on hosts that the pool lacks.
	// A host is lost after the pool's HostTimeout, even if the job's is longer.
	Pool *Pool

	// ListedHostsOnly refuses a spawn on a host that the job does not name.
	// Without it, any rank can start programs on any host that the caller can
	// log in to, and on the caller's own.
	ListedHostsOnly bool

	// MapBy changes how ranks are placed, in the words of Open MPI's --map-by:
	// "node" deals them over the hosts in turn, "ppr:2:node" puts two on each,
	// and "ppr:1:gpu" one on each GPU. Other units are "socket", "numa",
	// "l3cache", "l2cache", "core" and "hwthread". Options follow a colon:
	// "PE=4" binds each rank to four cores, "PE-LIST=0-7" keeps all to those
	// cores, and "NOLOCAL" keeps them off the caller's host. docs/binding.md
	// lists them all.
	MapBy string

	// BindTo names one of those units, to whose CPUs each rank is bound.
	// Empty or "none" leaves ranks unbound. As in Hydra, "core:2" gives each
	// rank two cores, and "user:0+1,4" lists the CPUs of a host's ranks.
	BindTo string

	// GPUsPerRank, if set, shows each rank only that many GPUs, of its own.
	GPUsPerRank int

	// Pins, if set, places each rank by hand, in place of Hosts and MapBy.
	Pins []Pin

	// Universe is the MPI_UNIVERSE_SIZE that tells a program how many ranks
	// there is room for, spawned ones included. Zero means the number of slots.
	Universe int

	// Dir is the working directory, which must exist on every host.
	// Empty means the caller's. One that starts with "~/" is in each host's home.
	// If the job ships files, Dir is relative to those.
	Dir string

	// Ship gives each host a private working directory, which holds these files and
	// the contents of these folders as they are at launch. It lasts through restarts.
	// In a git work tree, .git and what git ignores stay behind, unless named.
	// A program that is named by a path on this host is shipped too, unless it is Python.
	Ship []string

	// PreloadFiles and PreloadBinary also ship, as Open MPI's flags do: files and
	// folders under their relative paths, and the programs even if found on PATH.
	PreloadFiles  []string
	PreloadBinary bool

	// ShipLimit is the most bytes that a job may ship. Zero means 4 GiB.
	ShipLimit int64

	// Collect names files and folders to bring back from each host when the job has
	// ended, in failure too. They arrive as CollectTo/HOST/PATH, where an empty CollectTo
	// means "collected". An earlier folder of a host is renamed, with a warning.
	// If no rank has written to one of the paths, or a link in them leads to other files, shipped
	// directories in which ranks made other files are kept. A warning and a file in CollectTo say where.
	Collect   []string
	CollectTo string

	// LoginEnv gives ranks the environment of a login on their host, with Env added,
	// and nothing of the caller's own.
	LoginEnv bool

	// Env is the environment that ranks inherit, as NAME=VALUE. Nil means the
	// caller's. The variables that identify a rank are replaced, and on other
	// hosts so are those that describe a login, such as HOME.
	Env []string

	// ForceEnv is like Env, but overrides everything else.
	ForceEnv []string

	// RankEnv names the families of variables that identify a rank, out of
	// "own", "pmi", "pmix" and "torch". Nil means all of them.
	RankEnv []string

	// Stdin is copied to the rank StdinRank, which may be AllRanks or NoRank.
	// Other ranks read the null device, as all do if Stdin is nil. Input that
	// is left unread is no error, but AllRanks go at the pace of the slowest.
	// A Read cannot be interrupted, so one may be in progress when Wait returns.
	Stdin     io.Reader
	StdinRank int

	// Stdout and Stderr receive the ranks' output, with lines kept whole.
	// Nil discards it. A slow writer slows the ranks. If the two are equal,
	// only one goroutine calls Write. A write error ends the job.
	Stdout, Stderr io.Writer

	// Label, if set, returns the start of each line written to those two.
	// Calls never overlap. It must not block.
	Label func(Source) string

	// Output, if set, also gets each rank's bytes, unchanged. It must not keep
	// data. Calls never overlap, and an error ends the job.
	Output func(from Source, data []byte) error

	// Terminal, if not nil, gives each rank a terminal of this size for its
	// stdout in place of a pipe, so that it flushes every line. Open MPI's
	// programs count on that: without it, an abort loses their last lines.
	Terminal *TerminalSize

	// Grace is how long ranks have to end after being asked to, before they
	// are killed. Zero means 10 seconds, and a negative value no time at all.
	Grace time.Duration

	// HostTimeout is how long a host may be silent, or take to accept a login,
	// before it counts as lost. Zero means 30 seconds.
	HostTimeout time.Duration

	// Timeout, if positive, ends the job that long after Start, as Stop with
	// SIGTERM does. Time for which the job is suspended does not count. If all
	// ranks have ended by then, their last output gets two seconds more.
	Timeout time.Duration

	// StallTimeout, if positive, ends the job when no rank has written anything
	// for that long. Unlike Timeout, it allows a restart.
	StallTimeout time.Duration

	// Stacks adds the ranks' stacks to the [HangError] of those two timeouts,
	// and that of a rank that crashes to its [RankError]. Either can delay the end
	// by 20 seconds. See [Job.Inspect].
	Stacks bool

	// MaxRestarts is how often all ranks may be started again after a rank has
	// failed or a host was lost. Ranks that start again get no Stdin.
	MaxRestarts int

	// RestartDelay is the wait before the first restart. It doubles for each that
	// follows within ten minutes of running, up to 32 times as much. It needs MaxRestarts.
	RestartDelay time.Duration

	// MinHosts, if positive, lets a restart go on without hosts that have failed and
	// got no spare, while so many remain. Ranks are numbered afresh, and Ranks becomes
	// a ceiling. The job must be one program on Hosts, without a Pool.
	MinHosts int

	// ReadHosts, if set, is called from another goroutine before each restart of such
	// a job. Where its result differs from the last, or from Hosts, hosts join or leave.
	ReadHosts func() ([]Host, error)

	// ReplaceRanks is how often each rank may be started again alone, after it has
	// failed or its host was lost, while the others run on. It keeps its number, and
	// gets no Stdin. A rank that has joined an MPI world, or was spawned, is not replaced.
	ReplaceRanks int

	// SpareHosts take the places of lost hosts, in order, when ranks are restarted or replaced.
	SpareHosts []Host

	// Reconnect, if positive, is how long ranks run on without a connection to
	// their host, while a new one is sought. No input or output is lost.
	Reconnect time.Duration

	// FanOut is the most hosts that the caller, or any daemon, logs in to. With
	// more than that, daemons log in to the rest, as a tree. Zero means 128.
	// With a Transport, the caller starts every daemon itself.
	FanOut int

	// KeepGoing lets the other ranks run on when a rank fails or a host is
	// lost. A barrier that needs a failed rank then fails. MPI_Abort still
	// ends the job that calls it.
	KeepGoing bool

	// FaultTolerant turns on Open MPI 5's fault tolerance, ULFM. When a rank
	// dies or a host is lost, the other ranks are told and run on. The job
	// succeeds if they finalize, and its Report still lists the failures.
	FaultTolerant bool

	// AllowEarlyExit lets a rank exit with status 0, without having finalized
	// MPI, while others still use it. A barrier that needs it still fails.
	AllowEarlyExit bool

	// Transport starts the daemons of other hosts than the caller's. Nil means
	// SSH, with the user's own ssh config, keys and known hosts. That of
	// [Allocation] starts the caller's too, if it is a node of a Slurm job.
	Transport Transport

	// WaitForHosts is how long to keep trying hosts that cannot be reached yet.
	WaitForHosts time.Duration

	// Notify, if set, is called with each event, in order, from a goroutine of
	// its own. A slow listener does not slow the job, but Wait waits for it,
	// within Timeout, so it must not call Wait itself. Once the job has been stopped,
	// a call that takes over 5 seconds may be the last, and may outlast Wait.
	Notify func(Event)

	// Placed, if set, is called once with the place of each rank, when their
	// hosts are ready. It is called as Notify is, and no rank starts until it
	// has returned.
	Placed func([]Assignment)

	// Daemons lists golaunch binaries to send to other hosts, in preference
	// to the calling program. Each host gets the first that suits it.
	// A program that has not called Init is never sent or started again:
	// these then serve every host, the caller's own too. They should be of
	// the same release as this package.
	Daemons []string

	// Logger receives diagnostics, from the daemons too. Nil discards them.
	// A slow handler does not slow the job.
	Logger *slog.Logger

	ctx    context.Context
	driver atomic.Pointer[driver]
}

// A Program is one part of a job that runs several. Their ranks are numbered
// in order, and share one MPI_COMM_WORLD.
type Program struct {
	Args []string

	// Ranks may be zero for one program, which then gets the remaining slots.
	Ranks int

	// Dir and Hosts, if set, replace the job's. ForceEnv adds to the job's.
	Dir      string
	Hosts    []Host
	ForceEnv []string

	// MapBy and BindTo, if set, replace the job's. If MapBy chooses hosts in
	// another way than the job's, the program is placed by itself, from the
	// first host on, and a count such as "ppr:2:node" is of its ranks alone.
	MapBy, BindTo string
}

// A Pin says where one rank runs.
type Pin struct {
	Host Host

	// CPUs, if set, binds the rank as in Open MPI's rank files: "4,6" is two
	// cores, and "1:0-2" three cores of the second socket. Numbers count only
	// what the rank's daemon is allowed to use.
	CPUs string
}

// A Source is where some output comes from.
type Source struct {
	Job, Rank int
	Host      string
	Stderr    bool
}

// TerminalSize is the size of a terminal, in characters.
type TerminalSize struct{ Rows, Columns int }

// Command returns a job that runs the named program. If ctx ends first, the
// job is stopped as by SIGTERM, and its error wraps the context's.
func Command(ctx context.Context, name string, args ...string) *Job {
	return &Job{Args: append([]string{name}, args...), ctx: ctx}
}

var errNotStarted = errors.New("the job has not been started")

// Run starts the job and waits for it.
func (j *Job) Run() error {
	if err := j.Start(); err != nil {
		return err
	}
	return j.Wait()
}

// Start checks the job's settings and begins to launch it. It does not wait
// for the hosts: whatever goes wrong on them is reported by Wait.
func (j *Job) Start() error {
	d, err := newDriver(j)
	if err != nil {
		return err
	}
	if !j.driver.CompareAndSwap(nil, d) {
		d.leavePool()
		return errors.New("the job has already been started")
	}
	if started := hook.From(j.ctx).Started; started != nil {
		started(d.enter)
	}
	go d.loop()
	return nil
}

// An Assignment says where and how a rank would run.
type Assignment struct {
	Rank int
	Host string
	CPUs string // as in Event
	GPUs []string
	Args []string
}

// Plan returns what Start would do, and starts no rank. It logs in to the hosts
// only if the job asks for CPUs or GPUs, which only they know. Without that
// it may take two names of one host for two hosts; [Job.Placed] never does.
// Like Check, it takes a Pool for its hosts and logins alone, as if it were empty.
func (j *Job) Plan() ([]Assignment, error) {
	j, err := j.withoutPool()
	if err != nil {
		return nil, err
	}
	d, err := newDriver(j)
	if err != nil {
		return nil, err
	}
	if d.run.NeedsTopology() {
		d.run.DryRun = true
		d.loop()
		if d.report.Err != nil {
			return nil, d.report.Err
		}
	}
	return d.assignments(), nil
}

func (d *driver) assignments() (plan []Assignment) {
	for k := range d.run.Ranks {
		plan = append(plan, Assignment{k.Rank, k.Host(), k.Binding.CPUs, k.Binding.GPUs, slices.Clone(k.Args())})
	}
	return plan
}

// Wait waits until the ranks have ended, their output has been delivered and
// the hosts are clean. It returns nil if every rank succeeded, and otherwise
// the cause: a [*RankError], one or more [*HostError], a [*StopError],
// an [*OutputError], or an error that wraps [ErrTimeout] or the context's.
// It may be called more than once, and from several goroutines.
func (j *Job) Wait() error {
	d := j.driver.Load()
	if d == nil {
		return errNotStarted
	}
	<-d.done
	return d.report.Err
}
