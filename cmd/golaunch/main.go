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
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"github.com/golaunch/golaunch/internal/cli"
	"github.com/golaunch/golaunch/internal/cli/status"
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
	con := newConsole()
	var report *launcher.Report
	if opts, err := cli.Parse(args, os.Environ()); err == nil && opts.IsQuestion() {
		report = failed(printAnswer(opts))
	} else if err == nil && opts.Status {
		report = failed(printStatus(opts))
	} else {
		report = record(opts.Report, func() *launcher.Report {
			if err == nil {
				err = opts.Prepare()
			}
			if err != nil {
				return failed(err)
			}
			return launch(opts, con)
		})
	}
	code := launcher.ExitCode(report.Err)
	// Like any program in a pipeline, we leave quietly when the reader has.
	_, isOutput := errors.AsType[*launcher.OutputError](report.Err)
	if code != 0 && (!isOutput || code != 128+int(syscall.SIGPIPE)) {
		con.report(describe(report))
	}
	if stop, ok := errors.AsType[*launcher.StopError](report.Err); ok && stop.Signal == syscall.SIGINT {
		passOnInterrupt()
	}
	return code
}

func printAnswer(opts *cli.Options) error {
	text, err := opts.Answer(filepath.Base(os.Args[0]), version())
	if err == nil {
		_, err = io.WriteString(ownStdout, text)
	}
	return err
}

// printStatus lists the user's jobs, or shows the one that follows --status.
func printStatus(opts *cli.Options) error {
	pid, err := opts.StatusJob()
	if err != nil {
		return err
	}
	var text string
	if pid == 0 {
		text, err = status.List(opts.JSON)
	} else {
		text, err = status.Show(pid, opts.Job.Stacks, opts.JSON)
	}
	if err != nil {
		return fmt.Errorf("--status: %w", err)
	}
	if _, err := io.WriteString(ownStdout, text); err != nil {
		return fmt.Errorf("cannot print the status: %w", err)
	}
	return nil
}

func launch(opts *cli.Options, con *console) *launcher.Report {
	job := opts.Job
	job.Logger = con.logger(opts.Level)
	for _, w := range opts.Warnings {
		job.Logger.Warn(w)
	}
	for _, note := range opts.Followed {
		job.Logger.Debug(note)
	}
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
	files, err := newRankFiles(&opts.Output)
	if err != nil {
		return failed(err)
	}
	connect(opts, con, files)

	finish, err := start(job, con)
	if err != nil {
		return failed(err)
	}
	defer finish()
	defer status.Serve(job)()
	report := job.Report()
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
	job.Stdin, job.Label = newStdin(), o.Output.Labeller()
	if !o.Output.Silent[0] {
		job.Stdout = con.stdout()
	}
	if o.Output.Merge {
		job.Stderr = job.Stdout
	} else if !o.Output.Silent[1] {
		job.Stderr = con
	}
	if !o.Output.Silent[0] || o.Pty == "always" {
		job.Terminal = terminalSize(o.Pty)
	}
	if files != nil {
		job.Output = files.write
	}
	if files != nil || o.ReportBindings {
		job.Notify = func(e launcher.Event) {
			if e.Kind == launcher.RankStarted && files != nil {
				files.started(e)
			}
			if e.Kind == launcher.RankStarted && o.ReportBindings {
				con.report(binding(e))
			}
		}
	}
}
