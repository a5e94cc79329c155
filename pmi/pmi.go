// Package pmi serves the Process Management Interface, through which an MPI
// library learns its rank and finds its peers.
//
// A [Session] speaks to one rank. It does no I/O and starts no goroutine:
// bytes go in through Feed, calls to a [Backend] and replies come out.
// It knows nothing of processes or of other hosts.
//
// Programs that run as ranks want package worker instead.
package pmi

// A Job describes a group of ranks that start together, as one host sees it.
type Job struct {
	// Name must be unique among all jobs on a host, of any user, because MPICH
	// names its shared memory after it.
	Name string

	Size     int
	Universe int // how many ranks the run has room for

	// Mapping is the value of PMI_process_mapping, or empty if there is none.
	Mapping string
}

// A Rank identifies the client of a session.
type Rank struct {
	Job  *Job
	Rank int
	App  int // index of its program within the job
}

// A Backend does what one rank asks for.
//
// Calls to a Backend, the callbacks that it is given, and Feed never run
// concurrently. A callback runs at most once, possibly before its method returns.
type Backend interface {
	// Self returns the rank that this Backend serves.
	Self() Rank

	// Init and Finalize report that the rank has joined or left its job.
	// Either may come more than once.
	Init()
	Finalize()

	// Abort ends the run.
	Abort(code int, message string)

	// Put stores a pair, which other hosts see after the next barrier.
	Put(key, value string) error

	// Get looks up a pair without waiting.
	Get(key string) (value string, ok bool)

	// Barrier calls done when every rank of the job has entered, or cannot.
	Barrier(done func(error))
}
