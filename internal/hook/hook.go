// Package hook lets the command watch what the library does not export. Hooks
// travel in a job's context, as those of net/http/httptrace do in a request's.
package hook

import (
	"context"
	"time"

	"github.com/golaunch/golaunch/internal/hostlist"
)

// Hooks are called from any goroutine, and must not block. Any may be nil.
// They may be set until the job starts.
type Hooks struct {
	// IsCommand says that the process is the golaunch command, which ends with its job.
	IsCommand bool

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
