// Package proto defines the messages between the head and its daemons.
//
// A pool's hosts are numbered from 0, and so are the jobs of each attempt at a
// run. A daemon holds its part of a run in a session. Messages name sessions,
// hosts, jobs and ranks, never links, so their meaning does not depend on the
// path that they take.
//
// Any change to a message needs a new schema hash in package wire, and a change
// to docs/wire.md. The tests say which.
package proto

import (
	"time"

	"github.com/golaunch/golaunch/internal/exception"
)

// A Message is a pointer to one of the structs listed in kinds.
type Message any

// firstUpward is the lowest kind of a message that daemons send.
const firstUpward = 32

var kinds = map[byte]Message{
	1:  (*Setup)(nil),
	2:  (*Prepare)(nil),
	3:  (*Start)(nil),
	4:  (*Signal)(nil),
	5:  (*Suspend)(nil),
	6:  (*Finish)(nil),
	7:  (*Release)(nil),
	8:  (*Cancel)(nil),
	9:  (*ChildFailed)(nil),
	10: (*Forward)(nil),
	11: (*Dial)(nil),
	12: (*Login)(nil),
	13: (*Clear)(nil),
	14: (*Open)(nil),
	15: (*Close)(nil),
	16: (*Forget)(nil),
	17: (*Drop)(nil),
	18: (*HostNames)(nil),
	19: (*Died)(nil),

	20: (*Inspect)(nil),
	21: (*Check)(nil),
	22: (*AskTime)(nil),
	23: (*Survey)(nil),
	24: (*Collect)(nil),
	28: (*SignalRank)(nil),

	32: (*Prepared)(nil),
	33: (*Progress)(nil),
	34: (*RankFault)(nil),
	35: (*Exited)(nil),
	36: (*DaemonError)(nil),
	37: (*Log)(nil),
	38: (*Suspended)(nil),
	39: (*StdinClosed)(nil),
	40: (*Fence)(nil),
	41: (*Publish)(nil),
	42: (*Lookup)(nil),
	43: (*Unpublish)(nil),
	44: (*Spawn)(nil),
	45: (*Notice)(nil),
	46: (*Connected)(nil),
	47: (*Gone)(nil),
	48: (*AskLogin)(nil),
	49: (*CheckKey)(nil),
	50: (*Sign)(nil),
	51: (*Cleared)(nil),
	52: (*Reconnecting)(nil),
	53: (*OutputDone)(nil),
	54: (*Subscribed)(nil),

	55: (*Inspected)(nil),
	56: (*Traced)(nil),
	57: (*Checked)(nil),
	58: (*Time)(nil),
	59: (*Surveyed)(nil),
	60: (*Identity)(nil),
	61: (*Ending)(nil),
	62: (*Signalled)(nil),
	63: (*Joined)(nil),

	64: (*Share)(nil),
	65: (*Fetch)(nil),
	66: (*Reply)(nil),

	70: (*Crashed)(nil),
}

// A Proc names one rank of a run.
type Proc struct{ Job, Rank int }

// Setup is the first message to a daemon.
type Setup struct {
	Host    int
	Name    string // the host's name, as the user wrote it
	Remote  bool   // the daemon was started by a login, not by the head itself
	Pool    string // unique to the pool
	Timeout time.Duration
	Debug   bool // send Log messages of every level
	Flags   bool // name settings as the command's flags

	// Generation counts the daemons that the pool has tried to start on this
	// host before. This one ends whatever is left of those.
	Generation int

	// Reconnect is how long to outlive the connection. A new one must know Secret.
	Reconnect time.Duration
	Secret    string

	// Patience adds to Timeout on a link that runs within one that may reconnect.
	Patience  time.Duration
	Allotment Allotment

	LoginEnv  bool // ranks get the environment of a login, and then the job's
	Transfers bool // a stream of [TransferService] will come, and jobs wait for it
	Relocated bool // the job's environment is from another machine, even if not Remote

	Limits Limits // the head's, to which the ranks' are raised
}

// Limits are soft limits, in bytes or files. The largest number stands for none.
type Limits struct{ Stack, Core, LockedMemory, OpenFiles int64 }

// An Allotment is the part of a host that a pool has given a run for binding
// and masking. If it is not Limited, the run has the host to itself.
type Allotment struct {
	Limited bool
	CPUs    []int
	GPUs    []string // by their keys
}

// Identity comes before a daemon's answers. Two daemons of a pool that give the
// same ID are on one host, as one user.
type Identity struct{ ID string }

// Open begins a session, and is the first message that names it.
type Open struct {
	Run   string        // unique to the run
	Grace time.Duration // for ranks that the daemon must stop without the head

	// MayEnd says that no attempt will follow unless the user asks for one, so the daemon may send Ending.
	MayEnd bool
}

// Ending says that a daemon has begun to end as if it had been sent Finish, since
// nothing more can be wanted of it. That saves a short job a round trip.
type Ending struct{}

// Close ends a session. The daemon removes what is left of it, as for Clear.
type Close struct{}

// Prepare describes a job to every host. Those that have ranks in it check
// that they can run them, and answer.
type Prepare struct {
	Job      int
	Layout   Layout
	Apps     []App
	Universe int // how many ranks the run has room for

	Restart      int // how many attempts came before
	MaxRestarts  int
	ReplaceRanks int     // how often a host may start each rank of job 0 again
	Parent       int     // the job that spawned it, if Job is not 0
	Spawner      int     // and the rank of that which asked
	Offset       int     // how many ranks the attempt's earlier jobs have
	Data         []Entry // in its store from the start
	Lost         bool    // the ranks that it has on this host were an earlier daemon's

	Env      []string // NAME=VALUE; the rank's identity takes precedence
	Families []string // which families of identity variables to set

	FaultTolerant bool // ranks may subscribe to deaths
	Stacks        bool // take those of ranks that crash

	Binding Binding
	CPUs    []string // by rank, from a rank file

	AppBindings []Binding // by app, in place of Binding, if they differ from it

	Stdin         int  // a rank, StdinAll or StdinNone
	Terminal      bool // stdout is a terminal of this size
	OnlyOpenMPI   bool // only that of Open MPI's programs is, and a lack of terminals gets no warning
	Rows, Columns int

	Interactive     bool // in job 0, this rank has the head's terminal
	InteractiveRank int
}

// Values of [Prepare.Stdin] besides a rank.
const (
	StdinAll  = -1
	StdinNone = -2
)

// An App is a program, and the number of consecutive ranks that run it.
type App struct {
	Ranks int
	Args  []string // the program, then its arguments
	Dir   string
	Path  string   // folders to search before PATH
	Env   []string // NAME=VALUE; takes precedence over everything
}

// Prepared answers Prepare.
type Prepared struct {
	Job      int
	Err      PrepareError
	Name     string        // what the host calls itself
	Bindings []RankBinding // if the job needs the topology

	// The rest lets the head choose where torch's ranks meet.
	Addrs      []string // of the host's interfaces, in CIDR form
	LoginAddr  string   // the host's address in its SSH connection
	ClientAddr string   // the other address in that connection
	FreePort   int      // only from the host of rank 0
}

// A RankBinding is the CPUs and GPUs of one rank.
type RankBinding struct {
	Rank int
	CPUs string
	GPUs []string
}

// A PrepareError says why something cannot be done. The zero value is no error.
type PrepareError struct {
	Code int // the exit status that it calls for
	Text string
}

// Values of [PrepareError.Code], as shells use them.
const (
	CodeLauncher      = 125
	CodeNotExecutable = 126
	CodeNotFound      = 127
)

// Start tells a host to start its ranks of a prepared job.
type Start struct {
	Job        int
	MasterAddr string
	MasterPort int

	// Early says that this is the job's only host, and the head has not waited for
	// its Prepared. The host starts the ranks if it can, and fills in the rest.
	Early bool

	// Only, if set, lists the ranks to start. They were lost with a host, and its others have ended.
	Only []Replacement
}

// Signal sends a signal to the process group of every rank.
type Signal struct {
	Name string // such as SIGTERM; numbers differ between systems
	Stop bool   // the run is ending, so no more ranks may start

	Confirm bool // with Signalled
}

// Signalled confirms a Signal. A broken link may have held that up for long.
type Signalled struct{}

// Cancel kills the ranks of one job, and keeps the rest of them from starting.
type Cancel struct{ Job int }

// Forget says that a job's ranks have ended on every host, or will never start.
type Forget struct {
	Job      int
	KeepData bool // that its ranks have put, for the survivors of their deaths
}

// OutputDone says that a host's ranks of a job have ended, and that what they
// wrote has gone before. So that it cannot overtake that, it travels within
// stdout and within stderr, once in each.
type OutputDone struct {
	Restart, Job int

	// Alone says that it is only about one process, which has succeeded. Under ReplaceRanks
	// the job may outlive its host, and must know whether that process's output has too.
	Alone              bool
	Rank, Replacements int
}

// Suspend stops the ranks and the daemon's judging of silence, or resumes both.
type Suspend struct {
	Resume    bool
	KeepRanks bool // they are being ended, and must run on, or wake, to do so
}

// Suspended confirms a Suspend that stops.
type Suspended struct{}

// Clear tells a daemon to kill and remove all that is left of a session's jobs,
// because the run starts again with job 0.
type Clear struct{}

// Cleared confirms a Clear. Of the messages about the old jobs, only answers to
// an Inspect can follow it.
type Cleared struct {
	Err string // why a process of the run may still be there
}

// Finish tells a daemon to close its sessions, deliver the remaining output and end.
type Finish struct{}

// Collect tells a daemon that gets no more ranks to send its results now, and go on relaying.
type Collect struct{}

// A Stage is how far a running rank has come.
type Stage int

// The stages. A rank reaches Initialized again with each MPI program that it runs.
const (
	Started Stage = iota + 1
	Initialized
	Finalized
)

// Progress reports that a rank has reached a stage.
type Progress struct {
	Proc
	Stage Stage
	Pid   int
}

// A FaultKind tells what a rank did.
type FaultKind int

// The kinds of fault.
const (
	FaultStart    FaultKind = iota + 1 // could not be started
	FaultAbort                         // asked to abort the job
	FaultProtocol                      // sent a malformed request

	// Aborts that end a job with success, and so are no faults.
	FaultStop       // of Fortran
	FaultGlobalExit // of OpenSHMEM
)

// RankFault reports that a rank has failed other than by its exit status.
// Its Exited message follows later.
type RankFault struct {
	Proc
	Kind     FaultKind
	Code     int
	Text     string
	Evidence Evidence
}

// Exited reports the end of a rank's process.
type Exited struct {
	Proc
	Code       int    // 128+N after signal N; 0 if the rank never started
	Signal     string // its name, if the rank died of one
	Core       bool
	Runtime    time.Duration
	OOM        bool // the out-of-memory killer was the likely sender of a SIGKILL
	KilledByUs bool // it ended as a signal that the daemon sent would end it
	Outlasted  bool // it, or the rest of its group, still ran when the daemon sent SIGKILL
	Replaced   bool // the daemon is starting another
	AbortCode  int  // of an abort that only its stderr has told of, before any stop
	Evidence   Evidence
}

// Evidence is what a daemon knows of why a rank is failing.
type Evidence struct {
	StopRequested bool // the daemon had begun to stop the rank
	Consequence   bool // the rank only complains that a peer has gone
	Exception     Exception
	Stderr        string // its end
	GPUErrors     []string
	Crash         Crash
}

// An Exception is what a rank's runtime, or the rank itself, reported.
type Exception = exception.Exception

// ChildFailed adds a line to the file in which a job's ranks on a host read
// why a job that they spawned has failed.
type ChildFailed struct {
	Job  int // the parent
	Line string
}

// DaemonError reports that a daemon cannot go on as it should, or was told to
// end, as when its host shuts down. It goes on serving until Finish.
type DaemonError struct{ Text string }

// Log carries a daemon's diagnostics to the head's logger.
type Log struct {
	Level int // as in log/slog
	Text  string
	Attrs []string // keys and values in turn
}

// StdinClosed says that no rank on a host will read more input.
type StdinClosed struct{}

// Notice carries a text that a rank's MPI library wants shown on stderr.
type Notice struct {
	Proc
	Topic string // if not empty, only the run's first notice on it is shown
	Text  string
}
