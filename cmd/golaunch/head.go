package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/cli"
	"github.com/golaunch/golaunch/internal/cli/call"
	"github.com/golaunch/golaunch/internal/cli/status"
	"github.com/golaunch/golaunch/internal/cli/store"
	"github.com/golaunch/golaunch/internal/cli/stray"
	"github.com/golaunch/golaunch/internal/hook"
	"github.com/golaunch/golaunch/internal/words"
	"github.com/golaunch/golaunch/launcher"
)

// A head runs a detached job. Until the ranks have started, the job is still
// the caller's: that gets our own lines, and its signals or its end stop the
// launch. A launch that fails leaves nothing in the store.
type head struct {
	answer    *call.Answer
	opts      *cli.Options
	con       *console
	transport *call.Transport // nil unless the caller is on another host

	kept     *store.Writer
	hosts    *stray.Tracker
	progress launchProgress
	named    bool // the caller has been sent the job's name
	newPool  bool // this job has started a pool whose first logins the caller signs
}

// run returns the result for a caller that has not had one yet.
func (h *head) run() *call.Result {
	job := h.opts.Job
	s, err := store.Open()
	if err == nil {
		h.kept, err = s.Create(job.Programs[0].Args[0], status.Command(job), h.opts.Head)
	}
	if err != nil {
		return recordFailure(h.opts.Report, h.con, err)
	}
	defer h.kept.Close()
	_ = debug.SetCrashOutput(h.kept.CrashFile(), debug.CrashOptions{}) // a crash is then only a killed head
	h.con.out, h.con.err = h.kept.Stream(0), h.kept.Stream(1)
	h.progress = launchProgress{job: job, settled: make(map[int]bool), complete: make(chan struct{})}
	job.Notify = h.progress.note
	h.hosts = trackHosts(h.opts)

	closeSocket := func() {} // only after the outcome, so that --status always finds one of them
	defer func() { closeSocket() }()
	report := record(h.opts.Report, h.con, func() *launcher.Report {
		report := launch(h.opts, h.con, h.startPool, func(enter hook.Enter) (stop func()) {
			closeSocket = status.ServeDetached(job, h.kept.Job, enter)
			go s.Prune() // it may be cut short anywhere
			ctx, cancel := context.WithCancel(context.Background())
			var tasks sync.WaitGroup
			tasks.Go(func() { h.hosts.Keep(ctx, h.saveHosts) })
			tasks.Go(func() { h.accompanyLaunch(ctx) })
			return func() { cancel(); tasks.Wait() }
		})
		addFailure(report, h.kept.Flush())
		return report
	})
	result := resultOf(report)
	if !h.named && !h.progress.launched(report.Err) {
		h.discard()
		h.dropPool()
		return result
	}
	if err := h.keepOutcome(report, result); err != nil && !h.named {
		h.discard()
		return failure(fmt.Errorf("the job has ended with status %d, which cannot be recorded: %w; make room there", result.Code, err))
	}
	if !h.named {
		h.finishPoolLogins()
	}
	return h.name()
}

func (h *head) saveHosts(r stray.Record) error { return h.kept.SaveHosts(r) }

func (h *head) name() *call.Result { return &call.Result{Answer: h.kept.FullName() + "\n"} }

// accompanyLaunch returns when the caller has the job's name, or ctx ends with the job.
func (h *head) accompanyLaunch(ctx context.Context) {
	ready := make(chan struct{})
	go func() { // ends with ctx
		h.holdSpares(ctx)
		select {
		case <-h.progress.complete:
			h.awaitPoolLogins(ctx)
			close(ready)
		case <-ctx.Done():
		}
	}()
	var interrupted time.Time
	for launched, gone := ready, h.answer.Gone; ; {
		sig := syscall.SIGHUP
		select {
		case <-ctx.Done():
			return
		case <-launched:
			_ = h.hosts.Save(h.saveHosts) // so that whoever has the name can stop the ranks; Keep tries again
			h.named = true
			go h.answer.Finish(h.name()) // which a suspended caller holds up
			return
		case <-gone:
			gone = nil
		case sig = <-h.answer.Signals:
		}
		launched = nil // it is no longer wanted
		if interrupted.IsZero() {
			interrupted = time.Now()
		} else if sig == syscall.SIGINT && time.Since(interrupted) > duplicateWait {
			sig = syscall.SIGKILL
		}
		_ = h.opts.Job.Stop(sig) // fails only before Start
	}
}

// holdSpares logs in to the spares while the caller is there to sign for them.
func (h *head) holdSpares(ctx context.Context) {
	if _, signed := h.opts.Job.Transport.(*call.Transport); !signed {
		return
	}
	spares := h.opts.Job.SpareHosts
	if h.opts.Job.MinHosts > 0 && h.opts.Pool == "" {
		spares = slices.Concat(spares, h.opts.BeyondNodes)
	}
	var logins sync.WaitGroup
	for _, spare := range spares {
		logins.Go(func() {
			if err := h.transport.Hold(ctx, spare); err != nil && ctx.Err() == nil {
				h.opts.Job.Logger.Warn("spare host "+spare.Name+" can be used only if the head's host can log in there by itself", "error", err)
			}
		})
	}
	logins.Wait()
}

// discard gives the caller whatever ranks have written, and removes the job.
func (h *head) discard() {
	to := h.answer.Listener()
	_ = h.kept.Copy([2]io.Writer{to.Stdout, to.Stderr}) // the launch's own failure matters more
	_ = h.kept.Close()                                  // NFS cannot remove a file that is open
	_ = h.kept.Remove()                                 // or else it is pruned
}

func (h *head) keepOutcome(report *launcher.Report, result *call.Result) error {
	now := h.opts.Job.Status()
	if now.State == launcher.Succeeded && report.Err != nil {
		now.State = launcher.Failed
		result.Message += "  the ranks themselves succeeded\n"
	}
	// Without --reconnect, a login to such a host would outlast its ranks.
	if left := h.hosts.Left(); left != nil && h.opts.Job.Reconnect > 0 {
		_ = h.saveHosts(*left) // or else the record of all hosts stays
	} else {
		h.kept.ForgetHosts()
	}
	text, _ := words.JSON(report) // strings and numbers cannot fail
	return h.kept.End(store.Outcome{
		State: string(now.State), ExitCode: result.Code, Message: result.Message,
		Restarts: now.Restarts, Hosts: now.Hosts, Ranks: now.Ranks,
	}, []byte(text))
}

// A launchProgress tells from a job's events when its ranks have started.
type launchProgress struct {
	job      *launcher.Job
	complete chan struct{}

	settled map[int]bool // ranks that have started, or that the job goes on without
	started bool         // some have
	done    bool
}

func (p *launchProgress) note(e launcher.Event) {
	goesOn := p.job.KeepGoing || p.job.FaultTolerant
	if p.done || e.Kind != launcher.RankStarted && (e.Kind != launcher.RankExited || !goesOn) {
		return
	}
	p.settled[e.Rank], p.started = true, p.started || e.Kind == launcher.RankStarted
	// Spawned ranks are counted among the job's, and show that it is under way.
	if p.done = p.started && (e.Job > 0 || len(p.settled) >= p.job.Status().Ranks); p.done {
		close(p.complete)
	}
}

// launched reports whether a job that has ended with err got beyond its launch.
// It has if a rank failed by itself, even before the last had started, or else a
// quick failure would be --detach's on one day and --attach's on the next.
func (p *launchProgress) launched(err error) bool {
	if _, stopped := errors.AsType[*launcher.StopError](err); stopped {
		return false
	}
	select {
	case <-p.complete:
		return true
	default:
		e, ok := errors.AsType[*launcher.RankError](err)
		return err == nil || ok && e.Kind != launcher.KindStart
	}
}
