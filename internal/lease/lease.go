// Package lease keeps a pool of hosts open, and shares them between jobs.
//
// A job's head stays in the job's own process, with its signals, output and
// report. It asks the [Pool] for slots and waits its turn. For each host of its
// grant it then gets the link to a daemon that serves no other job, on a stream
// within the pool's own link. The pool only copies those bytes, so all that it
// knows of a job is what the job holds, and whether its streams have ended.
//
// A job reaches the pool through connections, whether or not both are in one
// process. Each begins with a [call], and messages are lines of JSON.
package lease

import (
	"log/slog"
	"time"

	"github.com/golaunch/golaunch/internal/control"
	"github.com/golaunch/golaunch/internal/placement"
	"github.com/golaunch/golaunch/internal/proto"
)

// A call says what a connection is for. So that any build can list and stop the
// pool of any other, only fields may be added to it, to [Info] and to [Status].
type call struct {
	For   purpose
	Build string // the caller's

	// For a daemon: the job, as its Grant names it, and the place of a Share there.
	Job, Share int
}

type purpose string

const (
	forJob    purpose = "job"    // Info, then a Request, then notices; any further byte is a [Session.Delay]
	forDaemon purpose = "daemon" // the link: bare bytes to the pool, and frames from it
	forStatus purpose = "status" // a Status
	forStop   purpose = "stop"   // a Status, and the end of the connection when the pool has ended
)

// Info is what a job must know before it can ask for slots.
type Info struct {
	Build string // the pool's; if it is not the caller's, nothing follows
	Err   string // why the pool could not be opened

	Hosts                  []control.Host
	HostTimeout, Reconnect time.Duration
	Tree                   bool              // some hosts may be reached through others
	Slurm                  bool              // the daemons run in a step, which passes the head's limits on
	Settings               map[string]string // the flags that say how hosts are reached, for a job to compare with its own
}

// A Request is what a job asks for. Hosts have their numbers in [Info].
type Request struct {
	Placement placement.Request // without arguments and variables
	Universe  int               // the least slots, if the hosts have that many
	Spares    []int             // to be held whole
	HasSpares bool              // those, or some that the pool lacks
	Topology  proto.TopologyRequest
	Limits    []string      // under Slurm, from proc.Limits
	Grace     time.Duration // how long the job may take to stop
	Verbose   bool          // it wants the pool's debugging records too
}

// A Grant is what a job may use, until it closes its [Session].
type Grant struct {
	Job    int
	Ranks  []int // by program
	HostOf []int // by rank, a place in Shares
	Shares []Share
	Spares int // how many of the last shares are
}

// A Share is a job's part of one host.
type Share struct {
	Host, Slots int
	Allotment   proto.Allotment

	// Own says that the job starts the daemon itself, as the host is its own.
	// Its ranks then inherit from it all that they would without a pool.
	Own bool
}

// A Notice is news for a job. One of its fields is set.
type Notice struct {
	Waiting bool     `json:",omitempty"` // too few slots are free
	Grant   *Grant   `json:",omitempty"`
	Refusal *Refusal `json:",omitempty"`
	Link    *Link    `json:",omitempty"`
	Log     *Record  `json:",omitempty"`
	Stop    bool     `json:",omitempty"` // the pool is being closed
}

// A Refusal says why a job will get no grant: a text, or else some hosts' failures.
type Refusal struct {
	Text  string
	Hosts []HostFailure
}

// A HostFailure says why a host cannot be used.
type HostFailure struct{ Name, Text string }

// A Link says that the connection to the host of a share has broken, or is restored.
type Link struct {
	Share  int
	Broken bool
	Cause  string
}

// A Record is one of the pool's log.
type Record struct {
	Level slog.Level
	Text  string
	Attrs []string // keys and values in turn
}

// An end is the last frame of a daemon's link.
type end struct {
	Output string // the last of a daemon that has failed
	Err    string // why the link is lost, if the daemon itself did not end it
	Ended  bool   // nothing of the job is left on the host, or will be for long
	Behind bool   // the host has not failed itself, but its relay has
}

// A Status describes a pool.
type Status struct {
	Name        string       `json:"pool"`
	Allocation  string       `json:"allocation,omitempty"` // the scheduler's job that it belongs to
	Pid         int          `json:"pid"`
	Started     time.Time    `json:"started"`
	Slots       int          `json:"slots"`
	SlotsInUse  int          `json:"slots_in_use"`
	JobsRunning int          `json:"jobs_running"`
	JobsWaiting int          `json:"jobs_waiting"`
	Hosts       []HostStatus `json:"pool_hosts"`
}

// A HostStatus describes one of a pool's hosts.
type HostStatus struct {
	Name       string `json:"name"`
	State      string `json:"state"`
	Slots      int    `json:"slots"`
	SlotsInUse int    `json:"slots_in_use"`
	Error      string `json:"error,omitempty"`
}
