package launcher

import (
	"time"
)

// A State is how far a job or a rank has come. Only Failed is a failure.
type State string

// The states. They only ever advance, and the last three are final.
const (
	Pending   State = "pending" // not started; for a rank in a Report, never started
	Waiting   State = "waiting" // for free slots in its pool
	Starting  State = "starting"
	Running   State = "running"
	Succeeded State = "succeeded"
	Failed    State = "failed"
	Stopped   State = "stopped" // ended by the launcher, not by a fault of its own
)

// A Report tells how a job ended. Its String method gives the text that the
// golaunch command prints, and it marshals to the JSON of golaunch --report.
type Report struct {
	// Err is the cause, as Wait returns it.
	Err error

	// Failures holds every failure, the cause included, in the order in
	// which the launcher heard of them. Those that a FaultTolerant job has
	// survived come first, and are there even if Err is nil.
	Failures []error

	// Attempts holds the cause of each restart, oldest first.
	// The other fields, except Replaced, describe only the last attempt.
	Attempts []error

	// Replaced holds the failures after which ranks were replaced, oldest
	// first. It keeps the last 1,000.
	Replaced []error

	// Ranks holds every rank, by job and then by rank.
	Ranks []Result

	keptGoing bool // so each failure is news, and none is left out of the text
}

// A Result is the fate of one rank.
type Result struct {
	Job, Rank int
	Parent    int // the job that spawned Job, if that is not 0
	Host      string
	Pid       int
	State     State

	// ExitCode is the process's own, 128+N after signal N, or -1 if it never
	// started or was lost with its host.
	ExitCode int
	Signal   string
	Runtime  time.Duration

	// Replacements counts the processes that the rank had before this one.
	Replacements int

	// Err is the rank's own failure, if it had one.
	Err *RankError

	printed Exception // by a rank that was then stopped
}

// Report waits as Wait does, and returns all that is known of how the job
// ended. It returns nil if the job has not been started.
func (j *Job) Report() *Report {
	d := j.driver.Load()
	if d == nil {
		return nil
	}
	_ = j.Wait() // the report has the error
	report := *d.report
	errs := d.errors.clone()
	for k := range d.run.Ranks {
		report.Ranks = append(report.Ranks, errs.result(k))
	}
	return &report
}
