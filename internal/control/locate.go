package control

import "github.com/golaunch/golaunch/internal/proto"

// Locate returns a rank of the present attempt's first job, and the number of
// its host. It returns nil if there is no such rank, or none has been placed yet.
func (r *Run) Locate(rank int) (k *Rank, host int) {
	if k = r.attempt.rank(proto.Proc{Rank: rank}); k == nil {
		return nil, 0
	}
	return k, k.host.index
}

// A Place is where a rank's process is, or why it has none. The zero value
// says that one may yet start.
type Place struct {
	Running  bool
	Host     int
	HostName string
	Process  proto.SocketRequest

	Err   error    // if it will have none again
	Cause *Failure // of that, unless the rank has succeeded
}

// FindProcess looks for the process of a rank. Its answer changes only with the
// run's state, or with an action about that rank.
func (r *Run) FindProcess(rank int) Place {
	a, over := r.attempt, r.state == Finishing || r.state == Done
	k := a.rank(proto.Proc{Rank: rank})
	switch {
	case a.state == attemptSurveying || a.state == attemptReplaced:
		if over {
			return Place{Err: errHasEnded, Cause: blame(a.failures)}
		}
	case k == nil:
		return Place{Err: r.CannotSignalRank(rank)}
	case over || k.endOrder > 0 && r.staysEnded(k):
		return Place{Err: errHasEnded, Cause: r.whyEnded(k)}
	case k.State == RankRunning && k.Pid != 0 && r.active() && k.move == nil && (!k.restarting || r.hasJoined(k)):
		process := proto.SocketRequest{Restart: int64(a.restart), Rank: int64(rank), Replacements: int64(k.Replacements)}
		return Place{Running: true, Host: k.host.index, HostName: k.host.Name, Process: process}
	}
	return Place{}
}

// WhyAbsent says what a rank that may yet get a process is waiting for, and the
// failure that has led to that, if any. For any other rank it returns "".
func (r *Run) WhyAbsent(rank int) (why string, cause *Failure) {
	switch k, causes := r.attempt.rank(proto.Proc{Rank: rank}), r.restart.causes; {
	case r.FindProcess(rank) != Place{}:
		return "", nil
	case k != nil && k.move != nil:
		return "it is waiting for a host", k.move.cause
	case r.state == Stopping:
		return "the job's ranks are being stopped", blame(r.attempt.failures)
	case k != nil && r.active() && k.restarting:
		return "its last process on " + k.host.Name + " is being stopped", nil
	case k != nil && r.active() && k.Replacements > 0:
		return "its next process on " + k.host.Name + " has not started; check that the job's output is being read", nil
	case len(causes) > 0:
		return "the job is restarting", causes[len(causes)-1]
	}
	return "it has not started yet", nil
}

// staysEnded reports whether a rank that has ended is not about to be restarted with the others.
func (r *Run) staysEnded(k *Rank) bool {
	goesOn := r.active() && !r.attempt.awaitsCulprit
	return goesOn || !r.restartsLeft() && !r.attempt.requested && k.Failure != nil
}
