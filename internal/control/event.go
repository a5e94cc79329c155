package control

import (
	"syscall"

	"github.com/golaunch/golaunch/internal/proto"
)

// An Event is one of the structs in this file.
type Event any

// Events from the caller.
type (
	// Begin is the first event.
	Begin struct{}

	// Restart asks for a restart now, if [Run.CanRestart].
	Restart struct{}

	// HostsListed answers [ListHosts].
	HostsListed struct {
		ID    int
		Hosts []Host
		Err   error
	}

	// Signal asks for a signal to be passed to every rank.
	Signal struct{ Signal syscall.Signal }

	// SignalRank asks for a signal to be passed to one rank of the first job.
	SignalRank struct {
		Rank   int
		Signal syscall.Signal
	}

	// RestartRank asks for another process for one, if [Run.CannotRestartRank] allows.
	RestartRank struct{ Rank int }

	// Interrupt ends the run at the caller's wish.
	Interrupt struct {
		Cause  error
		Signal syscall.Signal
	}

	// Suspend stops the ranks and the run's clock. It is answered by Suspended.
	Suspend struct{}

	// Resume undoes Suspend.
	Resume struct{}

	// Inspect asks what the ranks are doing. It is answered by Inspected.
	Inspect struct {
		ID     int
		Stacks bool
	}

	// Fail reports a failure of the head itself.
	Fail struct{ Err error }

	// CannotWrite reports that one of the caller's writers has failed.
	CannotWrite struct{ Err error }

	// Timer says that the time of a SetTimer has come.
	Timer struct {
		ID     int
		Output Progress
	}

	// Previewed answers Preview.
	Previewed struct{}

	// Flushed answers Flush.
	Flushed struct{}
)

// Progress is how far the ranks' output has come.
type Progress struct {
	Written int64
	Busy    bool // a writer is holding it up

	Collected int64 // the part of Written that is results
	Owed      bool  // a host on which ranks have started has yet to deliver its own
}

// Events from the pool. Each host of a Connect ends with HostLost, by itself or
// behind another, or after a Release or HostEnding with HostEnded.
type (
	// HostUp says that a host's daemon has started.
	HostUp struct{ Host int }

	// HostBehind says that a host which has just come up is reached through a relay.
	HostBehind struct{ Host, Relay int }

	// SameHost says that Host reaches the host that Other does, or last did.
	// It comes after Host is up, and before any of its answers.
	SameHost struct{ Host, Other int }

	// HostIsHead says that a host which was not known as the head's own has
	// turned out to be. It too comes before any answer.
	HostIsHead struct{ Host int }

	// HostLost says that a daemon could not be started, or is gone too soon.
	HostLost struct {
		Host   int
		Err    error
		Behind []int // hosts that were reached through it, and are lost too
		Ended  bool  // the daemon is dead, or has seen the end of its link
	}

	// HostEnded says that a daemon has ended in order, or was never started.
	HostEnded struct{ Host int }

	// HostEnding says that a daemon has found itself of no more use, and is
	// ending as if it had been released.
	HostEnding struct{ Host int }

	// HostLeaving says that a daemon was told to end, or cannot go on as it should.
	HostLeaving struct {
		Host int
		Err  error
	}

	// LinkChanged says that a connection has broken and is being sought
	// again, or that it is restored.
	LinkChanged struct {
		Host   int
		Broken bool
		Err    error // why it broke
	}

	// HostsPaused says that a scheduler has stopped all processes on the hosts, or lets them go on.
	HostsPaused struct{ Paused bool }

	// Message is one that is known to come from the host. Its content is not trusted.
	Message struct {
		Host    int
		Message proto.Message
	}

	// Disconnected answers Disconnect. No event from the pool follows it.
	Disconnected struct{}
)
