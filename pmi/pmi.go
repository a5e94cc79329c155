// Package pmi serves the Process Management Interface, through which an MPI
// library learns its rank and finds its peers.
//
// A [Session] speaks PMI-1 or PMI-2 to one rank, and package pmix does the same
// for PMIx. A session does no I/O and starts no goroutine: bytes go in through
// Feed, calls to a [Backend] and replies come out. It knows nothing of
// processes or of other hosts.
//
// Programs that run as ranks want package worker instead.
package pmi

import (
	"errors"
	"time"
)

// A Job describes a group of ranks that start together, as one host sees it.
type Job struct {
	// Name must be unique among all jobs on a host, of any user, because MPICH
	// names its shared memory after it.
	Name string

	// Parent is the name of the job that spawned this one, if any.
	Parent string

	Size, Hosts, Apps int
	Universe          int // how many ranks the run has room for

	// Mapping is the value of PMI_process_mapping, or empty if there is none.
	Mapping string

	// Local lists the job's ranks on this host, in order. It may be empty.
	Local []Rank

	HostName  string
	HostIndex int    // the same for every job of the run
	TempDir   string // exists, is private, and is removed with the run
}

// A Rank describes one process.
type Rank struct {
	Job      *Job
	Rank     int
	App      int // index of its program within the job
	Local    int // index in Job.Local
	HostRank int // unique among this host's running ranks of all jobs
}

// A Proc names a rank of any job of the run.
type Proc struct {
	Job  string
	Rank int // or AllRanks
}

// AllRanks stands for every rank of a job.
const AllRanks = -1

// Errors of a [Backend] that clients can be told apart from others.
var (
	ErrNotFound = errors.New("not found")
	ErrExists   = errors.New("already published")
	ErrTimeout  = errors.New("timed out")
)

// A Backend does what one rank asks for, under any of the protocols.
//
// Calls to a Backend, the callbacks that it is given, and Feed never run
// concurrently. A callback runs at most once, possibly before its method returns.
type Backend interface {
	Store
	Names

	// Self returns the rank that this Backend serves.
	Self() Rank

	// Init and Finalize report that the rank has joined or left its job.
	// Either may come more than once.
	Init()
	Finalize()

	// Abort ends the run.
	Abort(code int, message string)

	// Spawn calls done when every rank of the new job has called Init, or one cannot.
	Spawn(s *Spawn, done func(*Job, error))
}

// A Store holds the key-value data of a job.
type Store interface {
	// Put stores a pair, which other hosts see after the next fence.
	Put(key, value string) error

	// Get looks up a pair without waiting.
	Get(key string) (value string, ok bool)

	// PutHost stores a pair that the job's ranks on this host see at once.
	PutHost(key, value string) error

	// GetHost looks up such a pair and, if told to, waits for it.
	GetHost(key string, wait bool, done func(value string, ok bool))

	// Fence calls done when all members have entered a fence with the same
	// members and tag, or cannot. Members may overlap and come in any order;
	// none means the rank's own job. A fence with a tag yields a number, the
	// same for all members, that no other fence of the run has.
	Fence(members []Proc, tag string, done func(unique uint32, err error))
}

// Names is a directory that all jobs of a run share.
type Names interface {
	// Publish adds a name. With once, the first lookup removes it.
	Publish(name, value string, once bool, done func(error))

	// Lookup waits for a name for up to the given time, which may be zero.
	Lookup(name string, wait time.Duration, done func(value string, err error))

	Unpublish(name string, done func(error))
}
