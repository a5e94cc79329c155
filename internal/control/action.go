package control

import (
	"log/slog"
	"time"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/wire"
)

// An Action is one of the structs in this file. Actions are to be taken in order.
type Action any

// Actions on the pool.
type (
	// AddHost adds a host that a spawn, or a new host list, has named. It gets the next number.
	AddHost struct{ Host Host }

	// Connect starts daemons on hosts that have none.
	Connect struct{ Hosts []int }

	// Send sends a message in the run's session.
	Send struct {
		Message proto.Message
		Encoded *wire.Message // if that has been done already
		Hosts   []int
	}

	// Drop cuts a host's link, so that it is lost with Err.
	Drop struct {
		Host int
		Err  error
	}

	// Release ends the daemons of hosts in order, and gives up logins to them.
	// The hosts behind them end too, unless WhenIdle has each wait for those.
	Release struct {
		Hosts    []int
		WhenIdle bool
	}

	// KeepFiles says that the daemons of hosts are about to end only because their relay
	// does, and that the next ones will want the shipped directories.
	KeepFiles struct{ Hosts []int }

	// Abort cuts every link. The daemons clean up by themselves.
	Abort struct{}

	// Disconnect closes the pool, whose daemons are gone.
	Disconnect struct{}
)

// Actions on the clock.
type (
	// SetTimer asks for a Timer event.
	SetTimer struct {
		ID             int
		After          time.Duration
		WhileSuspended bool // it does not stand still with the clock
	}

	// PauseClock makes the timers stand still, or go on.
	PauseClock struct{ Paused bool }
)

// Actions on the caller's input and output.
type (
	// StartInput begins to copy stdin to some hosts.
	StartInput struct{ Hosts []int }

	// StopInput ends that, since nobody will read more.
	StopInput struct{}

	// NameSources gives the host of each rank of a job that is about to write.
	NameSources struct {
		Job   int
		Hosts []string
		Moved bool // it is running, and some of its ranks have another host
	}

	// ShowNotice shows a text from a rank's MPI library.
	ShowNotice struct{ Notice *proto.Notice }

	// WatchWriters gives up, from now on, on any writer that stays blocked.
	WatchWriters struct{}

	// Flush delivers the last output, events and log records.
	Flush struct{}
)

// Actions that tell the caller, or a rank, of something.
type (
	// Log writes a log record, with Failure as its error if that is set.
	Log struct {
		Level   slog.Level
		Text    string
		Args    []any
		Failure *Failure
	}

	// ExplainStall logs what the ranks were doing, for an attempt whose report
	// will never be printed.
	ExplainStall struct{ Ranks []RankActivity }

	// WarnOfStrays warns that ranks may run for some more time on hosts that
	// cannot be reached.
	WarnOfStrays struct {
		Hosts []string
		For   time.Duration
	}

	// HostReady says that a host has checked that it can run its ranks of a job.
	HostReady struct {
		Job, Parent int
		Host        string
	}

	// Preview has the caller look at [Run.Ranks], which wait for its answer.
	Preview struct{}

	// JobSpawned says that a job that a rank asked for is starting.
	JobSpawned struct{ Job, Parent int }

	// RankStarted says that a rank has a process.
	RankStarted struct{ Rank Rank }

	// RankEnded says that a rank's process has exited, or was lost with its host.
	RankEnded struct {
		Rank  Rank
		Cause *Failure // nil if it has succeeded
	}

	// RankReplaced says that a rank is getting another process.
	RankReplaced struct {
		Rank  Rank // as it is now
		Cause *Failure
	}

	// RankRetired says that a rank of the first job, whose process has ended, gets no other after all.
	RankRetired struct{ Rank int }

	// HostFailed says that a host which was up is lost, or leaving.
	HostFailed struct{ Host HostFailure }

	// LinkRepaired says that a host's connection is restored, and why it broke.
	LinkRepaired struct {
		Host string
		Err  error
	}

	// Restarting says that another attempt is to follow.
	Restarting struct{ Cause *Failure }

	// TellParent adds a failure to the file in which a job reads why one that
	// it spawned has failed.
	TellParent struct {
		Job     int
		Hosts   []int
		Failure *Failure
	}

	// RefuseSpawn answers a spawn with the text of a failure.
	RefuseSpawn struct {
		Call    proto.Call
		Failure *Failure
	}

	// Suspended says that every daemon has confirmed the suspension.
	Suspended struct{}

	// ListHosts asks for the job's host list to be read again.
	ListHosts struct{ ID int }

	// Inspected answers Inspect.
	Inspected struct {
		ID    int
		Ranks []RankActivity
	}
)
