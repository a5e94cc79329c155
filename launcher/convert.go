package launcher

import (
	"fmt"
	"maps"

	"github.com/golaunch/golaunch/internal/control"
	"github.com/golaunch/golaunch/internal/setting"
	"github.com/golaunch/golaunch/internal/tail"
	"github.com/golaunch/golaunch/internal/words"
)

// This file turns a run's records into the public types. What hosts and ranks
// have said is made safe for a terminal on the way.

// An errorCache makes errors of failures. A rank's failure gives the same
// *RankError in its event, its result and the report.
type errorCache struct {
	job   *Job
	ranks map[*control.RankFailure]*RankError
}

// clone is for callers after the job's end. They may be many, so each adds only to a cache of its own.
func (c *errorCache) clone() *errorCache { return &errorCache{job: c.job, ranks: maps.Clone(c.ranks)} }

// convert returns nil for nil.
func (c *errorCache) convert(f *control.Failure) (err error) {
	if f == nil {
		return nil
	}
	switch f.Kind {
	case control.RankFailed:
		err = c.rankError(f.Rank)
	case control.HostsFailed:
		err = hostsError(f.Hosts)
	case control.TimedOut:
		err = hangError(c.job.timeoutError(f.Silent), f.Hang)
	case control.Stalled:
		err = hangError(fmt.Errorf("%w: %w for %v; raise %v if that is normal", ErrTimeout, ErrStalled, c.job.StallTimeout, setting.StallTimeout), f.Hang)
	default:
		err = printable(f.Err)
	}
	if f.Spawner != "" {
		err = fmt.Errorf("%s could not spawn a job, and its MPI library would hang on the error: %w", f.Spawner, err)
	}
	return err
}

// timeoutError names the hosts for whose answers the launch was still waiting.
func (j *Job) timeoutError(silent []string) error {
	if len(silent) > 0 {
		return fmt.Errorf("%w after %v, while it waited for %s; look for a slow login there, or raise %v", ErrTimeout, j.Timeout, words.Hosts(silent), setting.Timeout)
	}
	return fmt.Errorf("%w after %v; raise %v if it needs longer", ErrTimeout, j.Timeout, setting.Timeout)
}

func (c *errorCache) rankError(f *control.RankFailure) *RankError {
	if e := c.ranks[f]; e != nil {
		return e
	}
	k := f.Rank
	e := &RankError{
		Job: k.Job, Rank: k.Rank, Host: k.Host(), Kind: FailureKind(f.Kind), ExitCode: f.Code,
		Program: words.Printable(k.Program()), Pid: k.Pid,
		Exception: cleanException(Exception(f.Exception)), Stderr: tail.Clean(f.Stderr), Consequence: f.Consequence,
		reason: words.Printable(f.Reason), exitSummary: words.Printable(f.ExitSummary),
	}
	e.Stack, e.NoStack, e.crashedProcess = tail.Clean(f.Crash.Stack), oneLine(f.Crash.NoStack), oneLine(f.Crash.Process)
	e.CoreFile, e.coreAdvice = words.Printable(f.Crash.CoreFile), oneLine(f.Crash.CoreAdvice)
	for _, text := range f.GPUErrors {
		e.GPUErrors = append(e.GPUErrors, oneLine(text))
	}
	if k.Exit != nil {
		e.Runtime = k.Exit.Runtime
		if e.Kind == KindSignal || e.Kind == KindOOM {
			e.Signal = oneLine(k.Exit.Signal)
		}
	}
	// While it runs, its pid and runtime may be yet to come. Replaced processes are without number.
	if k.State != control.RankRunning && !k.Past {
		if c.ranks == nil {
			c.ranks = make(map[*control.RankFailure]*RankError)
		}
		c.ranks[f] = e
	}
	return e
}

func cleanException(e Exception) Exception {
	return Exception{tail.Clean(e.Type), tail.Clean(e.Message), tail.Clean(e.Stack)}
}

func hostsError(failures []control.HostFailure) error {
	var errs hostErrors
	for _, f := range failures {
		errs = append(errs, &HostError{f.Name, printable(f.Err)})
	}
	if len(errs) == 1 {
		return errs[0]
	}
	return errs
}

func hangError(err error, hang *control.Hang) error {
	if hang == nil {
		return err
	}
	e := &HangError{Err: err}
	if hang.Ranks != nil {
		e.Snapshot = snapshotOf(hang.Ranks)
	}
	return e
}

// report returns all but the ranks, which few callers ask for.
func (c *errorCache) report(o control.Outcome) *Report {
	report := &Report{keptGoing: c.job.KeepGoing}
	for _, f := range o.Failures {
		err := c.convert(f)
		report.Failures = append(report.Failures, err)
		if f == o.Cause {
			report.Err = err
		}
	}
	for _, f := range o.Replaced {
		report.Replaced = append(report.Replaced, c.convert(f))
	}
	for _, f := range o.Restarts {
		report.Attempts = append(report.Attempts, c.convert(f))
	}
	return report
}

func (c *errorCache) result(k *control.Rank) Result {
	res := Result{Job: k.Job, Rank: k.Rank, Parent: k.Parent, Host: k.Host(), Pid: k.Pid, ExitCode: -1, Replacements: k.Replacements}
	if k.Exit != nil && k.Pid != 0 {
		res.ExitCode, res.Signal, res.Runtime = k.Exit.Code, oneLine(k.Exit.Signal), k.Exit.Runtime
	}
	switch {
	case k.Failure != nil:
		res.State, res.Err = Failed, c.rankError(k.Failure.Rank)
	case k.State == control.RankLost:
		res.State = Failed
	case k.Pid == 0:
		res.State = Pending
	case k.Exit == nil:
		res.State = Stopped // stuck in the kernel, or the caller would not wait
	case k.Exit.Evidence.StopRequested || k.Exit.Code != 0:
		res.State = Stopped
		if !k.Exit.Evidence.Consequence {
			res.printed = cleanException(Exception(k.Exit.Evidence.Exception))
		}
	default:
		res.State = Succeeded
	}
	return res
}

func snapshotOf(seen []control.RankActivity) *Snapshot {
	ranks := make([]RankActivity, len(seen))
	for i, k := range seen {
		ranks[i] = RankActivity{
			Job: k.Job, Rank: k.Rank, Host: k.Host, Activity: Activity(k.Activity), Pid: k.Pid, CPU: k.CPU,
			Command: oneLine(k.Command), KernelWait: oneLine(k.KernelWait),
			Initialized: k.Initialized, Finalized: k.Finalized, Waiting: k.Waiting, Late: k.Late,
			Stack: tail.Clean(k.Stack), NoStack: oneLine(k.NoStack),
		}
	}
	return newSnapshot(ranks)
}

// A printableError is an error whose text has its control codes written out.
type printableError struct{ error }

func (e printableError) Error() string { return words.Printable(e.error.Error()) }
func (e printableError) Unwrap() error { return e.error }

// printable returns err itself, unless its text could act on a terminal.
func printable(err error) error {
	if err == nil || words.Printable(err.Error()) == err.Error() {
		return err
	}
	return printableError{err}
}
