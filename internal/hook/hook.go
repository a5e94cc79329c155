// Package hook lets the command watch what the library does not export. Hooks
// travel in a job's context, as those of net/http/httptrace do in a request's.
package hook

import (
	"context"
	"io"
	"time"

	"github.com/golaunch/golaunch/internal/hostlist"
)

// Hooks are called from any goroutine, and must not block. Any may be nil.
// They may be set until the job starts.
type Hooks struct {
	// IsCommand says that the process is the golaunch command, which ends with its job.
	// It cancels the context only when it cannot write the output.
	IsCommand bool

	// MaxHosts, if positive, is how many hosts of the job's ReadHosts it may use at once.
	MaxHosts int

	// FewestHosts is how many hosts the job must start with and keep, unless it has MinHosts.
	FewestHosts int

	// OnlyOpenMPI limits the job's Terminal to programs that are linked against Open MPI.
	OnlyOpenMPI bool

	// LabelsLackHosts says that the job's Label makes no use of a source's host.
	LabelsLackHosts bool

	// Relocated says that the job's environment is that of a caller on another machine.
	Relocated bool

	// Dialing is called before each daemon is started.
	Dialing func(Daemon)

	// Unreachable is called with hosts on which ranks may run on until some time,
	// whatever becomes of the job.
	Unreachable func(hosts []string, until time.Time)

	// Shipping is called once if the job ships files, with a function that tells how many
	// bytes the hosts of the launch under way have, and need.
	Shipping func(progress func() (have, need int64))

	// Collecting is like Shipping, for the bytes of results that have arrived.
	Collecting func(progress func() int64)

	// Starting is called before the first ranks of each attempt are started.
	Starting func()

	// OutputEnded is called between calls of the job's Output, at least when a
	// rank's stream has ended in the middle of a line.
	OutputEnded func(job, rank int, stderr bool)

	// Started is called within the job's Start, if that succeeds.
	Started func(Enter)

	// Interactive, if set, gives one rank the terminal.
	Interactive *Interactive
}

// An Enter opens a stream to the host of a rank that runs, on which package
// remoteio can run a command beside it. The context governs only the opening.
type Enter func(ctx context.Context, rank int) (io.ReadWriteCloser, error)

// An Interactive is a rank that has the terminal.
type Interactive struct {
	Rank int

	// Serve is a client of package remoteio, for the rank's processes on one host.
	// It has a goroutine of its own, and returns at the end of the stream.
	Serve func(host string, conn io.ReadWriter)
}

// A Daemon is what it takes to find a daemon again.
type Daemon struct {
	Pool  string
	Index int // of its host in the pool
	Host  hostlist.Host
	Local bool
}

type key struct{}

// With returns a context that carries h.
func With(ctx context.Context, h *Hooks) context.Context { return context.WithValue(ctx, key{}, h) }

// From returns the hooks that ctx carries, if any.
func From(ctx context.Context) Hooks {
	if h, ok := ctx.Value(key{}).(*Hooks); ok {
		return *h
	}
	return Hooks{}
}
