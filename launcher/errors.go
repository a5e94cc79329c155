package launcher

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/control"
	"github.com/golaunch/golaunch/internal/exception"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/words"
)

// A FailureKind tells how a rank failed.
type FailureKind string

// The kinds of failure.
const (
	KindExit      FailureKind = "exit"      // it exited with a code other than 0
	KindSignal    FailureKind = "signal"    // it died of a signal
	KindOOM       FailureKind = "oom"       // the out-of-memory killer ended it
	KindAbort     FailureKind = "abort"     // it called MPI_Abort, or Abort in package worker
	KindDesertion FailureKind = "desertion" // it exited with 0 while its MPI job needed it
	KindProtocol  FailureKind = "protocol"  // it sent a malformed PMI request
	KindStart     FailureKind = "start"     // it could not be started
)

// An Exception is what a rank's language runtime said as it died, or what the
// rank wrote to the file named by GOLAUNCH_ERROR_FILE. Any part may be empty.
type Exception struct {
	Type    string // such as "std::runtime_error" or "KeyError"
	Message string
	Stack   string
}

// headline returns the type and the first line of the message.
func (e Exception) headline() string {
	first, _, _ := strings.Cut(exception.Unquoted(exception.Exception(e)), "\n")
	if e.Type == "" || first == "" {
		return e.Type + first
	}
	return e.Type + ": " + first
}

// A RankError reports the failure of a rank.
// Its texts are valid UTF-8 and hold no terminal control codes.
type RankError struct {
	Job  int // 0, or N for the Nth job that was spawned
	Rank int
	Host string
	Kind FailureKind

	// ExitCode is the status that stands for the failure, and is never 0:
	// the rank's own, that of MPI_Abort, or 128+N after signal N.
	ExitCode int

	// Signal is the name of the signal that the rank died of, if any.
	Signal string

	Program string
	Pid     int           // on its host; 0 if it never started
	Runtime time.Duration // 0 if it never started

	// Exception is empty if none was found.
	Exception Exception

	// Stack is where the rank, or a process that it had started, died of a signal
	// such as SIGSEGV or SIGABRT: one frame a line, innermost first. After an uncaught
	// C++ exception it starts at the throw. It needs [Job.Stacks], and NoStack
	// says why such a crash has none.
	Stack, NoStack string

	// CoreFile is the path of its core on its host, if one was found.
	CoreFile string

	// Stderr is the end of what the rank wrote there.
	Stderr string

	// GPUErrors puts into words the errors that the driver had raised on the
	// rank's host by then. Only daemons built with the nvml tag see them.
	GPUErrors []string

	// Consequence says that the rank only lost its connection to something
	// else. It is the cause of a job's failure only if nothing else failed.
	Consequence bool

	reason, exitSummary string // as in control.RankFailure

	crashedProcess, coreAdvice string // as in proto.Crash
}

func (e *RankError) headline() string {
	if line := e.Exception.headline(); line != "" && e.Kind != KindOOM {
		return words.Shorten(line, 4*lineWidth)
	}
	first, _, _ := strings.Cut(e.reason, "\n")
	return first
}

func (e *RankError) Error() string {
	line := e.headline()
	// A script passes on its program's signal as an exit code.
	sig := cmp.Or(e.Signal, words.Signal(syscall.Signal(max(e.ExitCode-128, 0))))
	if isFault(sig) && e.Kind != KindAbort && e.Exception.Type != "" && !exception.TellsOfFault(exception.Exception(e.Exception)) {
		line += " (it then died of " + sig + ")"
	}
	return fmt.Sprintf("%s on %s failed: %s", words.JobRanks(e.Job, e.Rank), e.Host, line)
}

// A HostError reports a host that could not be reached, was not fit to run
// the job, or was lost. If the program was missing or not executable there,
// it wraps [os/exec.ErrNotFound] or [io/fs.ErrPermission].
type HostError struct {
	Host string
	Err  error
}

func (e *HostError) Error() string { return "host " + e.Host + ": " + e.Err.Error() }
func (e *HostError) Unwrap() error { return e.Err }

// hostErrors reports all the hosts that failed together.
type hostErrors []*HostError

// Error gives hosts that failed alike one line.
func (errs hostErrors) Error() string {
	var causes []string
	hosts := make(map[string][]string)
	for _, e := range errs {
		cause := e.Err.Error()
		if hosts[cause] == nil {
			causes = append(causes, cause)
		}
		hosts[cause] = append(hosts[cause], e.Host)
	}
	for i, cause := range causes {
		causes[i] = words.Hosts(hosts[cause]) + ": " + cause
	}
	return strings.Join(causes, "\n")
}

func (errs hostErrors) Unwrap() []error {
	all := make([]error, len(errs))
	for i, e := range errs {
		all[i] = e
	}
	return all
}

// ErrTimeout is wrapped by the error of a job that ran for longer than its Timeout.
var ErrTimeout = errors.New("the job ran out of time")

// ErrStalled is wrapped, beside [ErrTimeout], by the error of a job that wrote
// nothing for its StallTimeout.
var ErrStalled = errors.New("no rank has written anything")

// A HangError reports that Timeout or StallTimeout ended a job whose ranks were running.
type HangError struct {
	Err error // wraps ErrTimeout

	// Snapshot is what the ranks were doing before they were stopped.
	// It is nil if they ended while they were being inspected.
	Snapshot *Snapshot
}

func (e *HangError) Error() string { return e.Err.Error() }
func (e *HangError) Unwrap() error { return e.Err }

// A StopError reports that [Job.Stop] ended the job.
type StopError struct{ Signal syscall.Signal }

func (e *StopError) Error() string { return "the job was ended by " + words.Signal(e.Signal) }

// An OutputError reports that the ranks' output could not be written.
type OutputError struct {
	Stream string // "stdout" or "stderr"
	Err    error

	ofFunc bool // Err is from Job.Output, of whose destination we know nothing
}

func (e *OutputError) Error() string {
	if e.ofFunc {
		return fmt.Sprintf("cannot write the job's %s: %v", e.Stream, e.Err)
	}
	return fmt.Sprintf("cannot write the job's %s: %v; check where it is redirected to", e.Stream, e.Err)
}

func (e *OutputError) Unwrap() error { return e.Err }

// ExitCode returns the status with which the golaunch command exits after err:
//
//	0      err is nil
//	1-255  the code of a *RankError
//	128+N  the job was stopped with signal N
//	124    the job ran out of time
//	141    the reader of stdout has left
//	126    the program is not executable on some host
//	127    the program was not found on some host
//	125    anything else
func ExitCode(err error) int {
	if err == nil {
		return 0
	}
	if e, ok := errors.AsType[*RankError](err); ok {
		return e.ExitCode
	}
	if e, ok := errors.AsType[*StopError](err); ok {
		return 128 + int(e.Signal)
	}
	if e, ok := errors.AsType[*OutputError](err); ok && e.Stream == "stdout" && errors.Is(e, syscall.EPIPE) {
		return 128 + int(syscall.SIGPIPE)
	}
	if e, ok := errors.AsType[*HostError](err); ok {
		if p, ok := errors.AsType[control.UnfitError](e); ok {
			return p.Code
		}
	}
	if e, ok := errors.AsType[programError](err); ok {
		return e.Code
	}
	if errors.Is(err, ErrTimeout) {
		return 124
	}
	return proto.CodeLauncher
}
