// Golaunch runs a program as many ranks, on this host and over SSH.
//
// Usage:
//
//	golaunch [flags] program [arguments] [: [flags] program [arguments]]...
//
// Run golaunch --help for the flags.
//
//go:debug updatemaxprocs=0
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/term"

	"github.com/golaunch/golaunch/internal/cli"
	"github.com/golaunch/golaunch/internal/cli/call"
	"github.com/golaunch/golaunch/internal/cli/status"
	"github.com/golaunch/golaunch/internal/cli/terminal"
	"github.com/golaunch/golaunch/internal/hook"
	"github.com/golaunch/golaunch/internal/setting"
	"github.com/golaunch/golaunch/launcher"
)

func main() {
	launcher.Init()
	setting.UseFlags()
	os.Exit(run(os.Args[1:]))
}

func run(args []string) int {
	if code, ok := singleton(args); ok {
		return code
	}
	if code, ok := call.Main(args, answer); ok {
		return code
	}
	if len(args) == 1 && args[0] == roleLeavePool {
		return leavePool()
	}
	if len(args) == 1 && args[0] == rolePool {
		return servePool()
	}
	if len(args) == 1 && args[0] == terminal.RoleRestorer {
		terminal.Restore()
		return 0
	}
	con := newConsole()
	var result *call.Result
	opts, err := cli.Parse(args, os.Environ())
	if err == nil && (opts.Detach || opts.Check || opts.DryRun || opts.PoolStop != "" || opts.AsksAboutJob()) {
		quitQuietly() // they may wait for a login; a job catches signals itself
	}
	switch {
	case err == nil && opts.IsQuestion():
		result = failure(printAnswer(opts))
	case err == nil && opts.PoolStop != "" && opts.Head != "":
		result = stopPoolThere(opts, con)
	case err == nil && opts.PoolStop != "":
		result = failure(stopPool(opts, con))
	case err == nil && opts.AsksAboutJob():
		result = ask(opts, con)
	case err == nil && opts.Detach:
		result = detach(opts, args, con)
	default:
		result = resultOf(record(opts.Report, con, func() *launcher.Report {
			if err == nil {
				err = opts.Prepare()
			}
			if err != nil {
				return failed(err)
			}
			return runAttached(opts, con)
		}))
	}
	return conclude(result, con)
}

// conclude prints a command's result, and returns its exit status.
func conclude(result *call.Result, con *console) int {
	if result.Answer != "" {
		if _, err := io.WriteString(ownStdout, result.Answer); err != nil {
			result = failure(fmt.Errorf("the command has been carried out, but its answer %.60q cannot be printed: %w", result.Answer, err))
		}
	}
	if result.Message != "" {
		con.report(result.Message)
	}
	if result.Signal == syscall.SIGINT {
		passOnInterrupt()
	}
	return result.Code
}

func printAnswer(opts *cli.Options) error {
	text, err := opts.Answer(filepath.Base(os.Args[0]), version())
	if err == nil {
		_, err = io.WriteString(ownStdout, text)
	}
	return err
}

// startLogging gives the job its logger, and logs the command line's warnings.
func startLogging(opts *cli.Options, con *console) {
	opts.Job.Logger = con.logger(opts.Level)
	for _, w := range opts.Warnings {
		opts.Job.Logger.Warn(w)
	}
}

// runAttached runs a job whose head is the command itself.
func runAttached(opts *cli.Options, con *console) *launcher.Report {
	hosts := trackHosts(opts)
	return launch(opts, con, startPool, func(enter hook.Enter) (stop func()) { return status.Serve(opts.Job, hosts, enter) })
}

// launch runs a job. It calls serve once that has started, and stop when it has ended.
func launch(opts *cli.Options, con *console, startPool poolStarter, serve func(hook.Enter) (stop func())) (report *launcher.Report) {
	job := opts.Job
	startLogging(opts, con)
	for _, note := range slices.Concat(opts.Followed, opts.Defaults) {
		job.Logger.Debug(note)
	}
	defer func() { warnOfFollowed(opts, report.Err) }()
	if opts.Check {
		return failed(cli.PrintCheck(ownStdout, job))
	}
	if opts.DryRun {
		return failed(cli.PrintPlan(ownStdout, job))
	}
	if opts.DisplayMap {
		job.Placed = func(plan []launcher.Assignment) {
			_, _ = con.diagnostics().Write(cli.PlanTable(plan)) // like any diagnostic
		}
	}
	if err := checkInteractive(opts); err != nil {
		return failed(err)
	}
	if err := joinPool(opts, startPool); err != nil {
		return failed(err)
	}
	files, err := newRankFiles(&opts.Output)
	if err != nil {
		return failed(err)
	}
	if opts.Interactive != nil {
		if err := lendTerminal(opts, con, files); err != nil {
			return failed(err)
		}
		defer con.terminal.Close()
	}
	connect(opts, con, files)
	var enter hook.Enter
	opts.Hooks.Started = func(e hook.Enter) { enter = e }

	finish, err := start(job, con)
	if err != nil {
		return failed(err)
	}
	defer finish()
	defer serve(enter)()
	report = job.Report()
	if files != nil {
		addFailure(report, files.close())
	}
	return report
}

// start starts a job, passes our signals on to it and shows its progress,
// until finish is called.
func start(job *launcher.Job, con *console) (finish func(), err error) {
	if err := job.Start(); err != nil {
		return nil, err
	}
	// This takes far less time than the first daemon does to start. A signal that
	// came sooner would end us, and the daemon with its link.
	signals := catchSignals()
	ctx, cancel := context.WithCancel(context.Background())
	go relaySignals(ctx, signals, job, con)
	go con.showProgress(ctx, job)
	return cancel, nil
}

// connect gives the job its input, and places for its output.
func connect(o *cli.Options, con *console, files *rankFiles) {
	job := o.Job
	if job.Stdin == nil {
		job.Stdin = newStdin()
	}
	job.Label, o.Hooks.LabelsLackHosts = o.Output.Labeller(), !o.Output.LabelsHosts()
	o.Hooks.Shipping = func(progress func() (have, need int64)) { con.shipping.Store(&progress) }
	o.Hooks.Collecting = func(progress func() int64) { con.collecting.Store(&progress) }
	if !o.Output.Silent[0] {
		job.Stdout = con.stdout()
	}
	if o.Output.Merge {
		job.Stderr = job.Stdout
	} else if !o.Output.Silent[1] {
		job.Stderr = con.stderr(job.Stdout)
	}
	if o.Pty != "never" {
		job.Terminal = terminalSize()
		// Open MPI's programs have always had one, and so do not flush, not even before MPI_Abort.
		o.Hooks.OnlyOpenMPI = o.Pty == "auto" && (o.Output.Silent[0] || !term.IsTerminal(1))
	}
	if files != nil {
		job.Output, o.Hooks.Starting, o.Hooks.OutputEnded = files.write, files.starting, files.ended
	}
	if next := job.Notify; files != nil || o.ReportBindings {
		job.Notify = func(e launcher.Event) {
			if e.Kind == launcher.RankStarted && files != nil {
				if err := files.started(e); err != nil {
					o.Cancel(err)
				}
			}
			if e.Kind == launcher.RankStarted && o.ReportBindings && !con.interrupted.Load() { // or each would wait for a stalled stderr
				con.report(binding(e))
			}
			if next != nil {
				next(e)
			}
		}
	}
}
