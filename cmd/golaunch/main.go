// Golaunch runs a program as many ranks, on this host and over SSH.
//
// Usage:
//
//	golaunch [flags] program [arguments]
//
// Run golaunch --help for the flags.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"syscall"

	"github.com/golaunch/golaunch/internal/plainlog"
	"github.com/golaunch/golaunch/launcher"
)

func main() {
	launcher.Init()
	os.Exit(run(os.Args[1:]))
}

func run(args []string) int {
	con := newConsole()
	opts, err := parseArgs(args, os.LookupEnv)
	report := failed(err)
	switch {
	case err != nil:
	case opts.help:
		_, err = os.Stdout.WriteString(helpText())
		report = failed(err)
	case opts.version:
		_, err = fmt.Fprintln(os.Stdout, "golaunch", version())
		report = failed(err)
	default:
		report = launchAndRecord(opts, con)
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

// launchAndRecord runs the job, and writes the file of --report.
func launchAndRecord(opts *options, con *console) *launcher.Report {
	if opts.report == "" {
		return launch(opts, con)
	}
	file, err := createReport(opts.report)
	if err != nil {
		return failed(err)
	}
	report := launch(opts, con)
	if err := writeReport(file, report); err != nil {
		report.Err, report.Failures = cmp.Or(report.Err, err), append(report.Failures, err)
	}
	return report
}

func launch(opts *options, con *console) *launcher.Report {
	job := opts.job
	job.Stdin = newStdin()
	job.Stdout, job.Stderr = con.stdout(), con
	job.Terminal = opts.terminal()
	job.Logger = slog.New(plainlog.New(con.diagnostics(), opts.level))

	for _, w := range opts.warnings {
		job.Logger.Warn(w)
	}

	signals := catchSignals()
	if err := job.Start(); err != nil {
		return failed(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go relaySignals(ctx, signals, job, con)
	go con.showProgress(ctx, job)
	return job.Report()
}
