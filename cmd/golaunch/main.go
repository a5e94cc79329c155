// Golaunch runs a program as many ranks, on this host and over SSH.
//
// Usage:
//
//	golaunch [flags] program [arguments] [: [flags] program [arguments]]...
//
// Run golaunch --help for the flags.
package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"syscall"

	"github.com/golaunch/golaunch/internal/plainlog"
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
	if opts, err := parseArgs(args, os.Environ()); err == nil && opts.question != "" {
		report = failed(printAnswer(opts))
	} else if err == nil && opts.status {
		report = failed(printStatus(os.Stdout, opts))
	} else {
		report = record(opts.report, func() *launcher.Report {
			if err == nil {
				err = opts.prepare()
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

func printAnswer(opts *options) error {
	text, err := answer(opts.question, opts.topic, filepath.Base(os.Args[0]))
	if err == nil {
		_, err = os.Stdout.WriteString(text)
	}
	return err
}

func launch(opts *options, con *console) *launcher.Report {
	job := opts.job
	job.Logger = slog.New(plainlog.New(con.diagnostics(), opts.level))
	for _, w := range opts.warnings {
		job.Logger.Warn(w)
	}
	if opts.check {
		return failed(printCheck(os.Stdout, job))
	}
	if opts.dryRun {
		return failed(printPlan(os.Stdout, job))
	}
	if opts.displayMap {
		if err := printPlan(con.diagnostics(), job); err != nil {
			return failed(err)
		}
	}
	files, err := newRankFiles(&opts.output)
	if err != nil {
		return failed(err)
	}
	opts.connect(con, files)

	signals := catchSignals()
	if err := job.Start(); err != nil {
		return failed(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go relaySignals(ctx, signals, job, con)
	go con.showProgress(ctx, job)
	defer offerStatus(job)()
	report := job.Report()
	if files != nil {
		addFailure(report, files.close())
	}
	return report
}

// connect gives the job its input, and places for its output.
func (o *options) connect(con *console, files *rankFiles) {
	job := o.job
	job.Stdin, job.Label = newStdin(), o.output.labeller()
	if !o.output.silent[0] {
		job.Stdout = con.stdout()
	}
	if o.output.merge {
		job.Stderr = job.Stdout
	} else if !o.output.silent[1] {
		job.Stderr = con
	}
	if !o.output.silent[0] || o.pty == "always" {
		job.Terminal = o.terminal()
	}
	if files != nil {
		job.Output = files.write
	}
	if files != nil || o.reportBindings {
		job.Notify = func(e launcher.Event) {
			if e.Kind == launcher.RankStarted && files != nil {
				files.started(e)
			}
			if e.Kind == launcher.RankStarted && o.reportBindings {
				con.report(binding(e))
			}
		}
	}
}
