// Golaunch runs a program as many ranks, on this host and over SSH.
//
// Usage:
//
//	golaunch [flags] program [arguments]
//
// Run golaunch --help for the flags.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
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
	switch {
	case err != nil:
	case opts.help:
		_, err = os.Stdout.WriteString(helpText())
	case opts.version:
		_, err = fmt.Fprintln(os.Stdout, "golaunch", version())
	default:
		err = launch(opts, con)
	}
	code := launcher.ExitCode(err)
	// Like any program in a pipeline, we leave quietly when the reader has.
	_, isOutput := errors.AsType[*launcher.OutputError](err)
	if err != nil && (!isOutput || code != 128+int(syscall.SIGPIPE)) {
		con.report(describe(err))
	}
	if stop, ok := errors.AsType[*launcher.StopError](err); ok && stop.Signal == syscall.SIGINT {
		passOnInterrupt()
	}
	return code
}

func launch(opts *options, con *console) error {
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
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go relaySignals(ctx, signals, job, con)
	go con.showProgress(ctx, job)
	return job.Wait()
}

// describe returns the report of a failure, for people.
func describe(err error) string {
	var b strings.Builder
	for line := range strings.Lines(err.Error()) {
		if !strings.HasPrefix(line, " ") {
			b.WriteString("golaunch: ")
		}
		b.WriteString(line)
	}
	return b.String() + "\n"
}
