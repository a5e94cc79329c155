package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/cli"
	"github.com/golaunch/golaunch/internal/cli/call"
	"github.com/golaunch/golaunch/internal/pipes"
	"github.com/golaunch/golaunch/internal/words"
	"github.com/golaunch/golaunch/launcher"
)

// failed returns the report of a job that never started.
func failed(err error) *launcher.Report {
	if err == nil {
		return new(launcher.Report)
	}
	return &launcher.Report{Err: err, Failures: []error{err}}
}

// resultOf returns how the command ends after a job.
func resultOf(report *launcher.Report) *call.Result {
	result := &call.Result{Code: launcher.ExitCode(report.Err)}
	// Like any program in a pipeline, we leave quietly when the reader has.
	_, isOutput := errors.AsType[*launcher.OutputError](report.Err)
	if result.Code != 0 && (!isOutput || result.Code != 128+int(syscall.SIGPIPE)) {
		result.Message = describe(report)
	}
	if stop, ok := errors.AsType[*launcher.StopError](report.Err); ok {
		result.Signal = stop.Signal
	}
	return result
}

// failure returns the result of a command that could not do its work, or else of one that has.
func failure(err error) *call.Result { return resultOf(failed(err)) }

// describe returns a report for people, with our name on each of its headings.
func describe(report *launcher.Report) string {
	var b strings.Builder
	for line := range strings.Lines(report.String()) {
		if !strings.HasPrefix(line, " ") {
			b.WriteString("golaunch: ")
		}
		b.WriteString(line)
	}
	return b.String()
}

// warnOfFollowed names the settings of other launchers that a job has followed, if it
// has failed through no rank's fault. The user may not know of them.
func warnOfFollowed(opts *cli.Options, err error) {
	code := launcher.ExitCode(err)
	_, ofRank := errors.AsType[*launcher.RankError](err)
	if len(opts.Followed) > 0 && !ofRank && code >= 124 && code <= 127 { // the rest are signals
		opts.Job.Logger.Warn("the job has followed these settings of other launchers, in case you did not mean them: " + strings.Join(opts.Followed, "; "))
	}
}

// addFailure adds to a report what went wrong after the job, if anything did.
func addFailure(report *launcher.Report, err error) {
	if err != nil && !slices.ContainsFunc(report.Failures, func(known error) bool { return errors.Is(known, err) }) {
		report.Err, report.Failures = cmp.Or(report.Err, err), append(report.Failures, err)
	}
}

// record calls run, and writes its report to the file of --report, if any.
func record(path string, con *console, run func() *launcher.Report) *launcher.Report {
	if path == "" {
		return run()
	}
	file, err := createReport(path)
	if err != nil {
		return failed(err)
	}
	catchBrokenPipe() // which would leave the file empty
	report := run()
	addFailure(report, writeReport(file, report, con))
	return report
}

// recordFailure is like record, for a command that has failed before it could run a job.
func recordFailure(path string, con *console, err error) *call.Result {
	return resultOf(record(path, con, func() *launcher.Report { return failed(err) }))
}

// createReport opens the file of --report before the job, so that a bad path
// costs no work and an old report cannot be taken for this one.
func createReport(path string) (*os.File, error) {
	if isProgram(path) {
		return nil, fmt.Errorf("--report would overwrite the program %s; it takes the name of a file for the report, as in --report job.json %[1]s", path)
	}
	f, err := make(outputFiles).open(path, true)
	if err != nil {
		return nil, fmt.Errorf("--report: %w; choose a folder that exists and can be written", err)
	}
	return f, nil
}

// isProgram tells of a file that was named by somebody who took --report for a switch.
func isProgram(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || isOwnOutput(info) { // a log may start with the job's script
		return false
	}
	start := make([]byte, 4)
	if f, err := os.Open(path); err == nil {
		_, _ = f.Read(start) // it may be shorter
		f.Close()
	}
	isScript := slices.Contains([]string{".R", ".jl", ".pl", ".py", ".sh"}, filepath.Ext(path)) && start[0] != '{'
	return isScript || string(start) == "\x7fELF" || string(start[:2]) == "#!"
}

func isOwnOutput(info os.FileInfo) bool {
	return slices.ContainsFunc([]*os.File{os.Stdout, os.Stderr}, func(f *os.File) bool {
		own, _ := f.Stat() // a closed one is like no other
		return os.SameFile(info, own)
	})
}

// slowDisk is how long a report may take before a signal gives it up.
const slowDisk = 10 * time.Second

// writeReport closes f, unless its file system hangs.
func writeReport(f *os.File, report json.Marshaler, con *console) error {
	text, err := words.JSON(report)
	if err != nil {
		return fmt.Errorf("cannot write the report: %w", errors.Join(err, f.Close()))
	}
	signals, stop := catchEndings() // anew, since the one that has ended the job asked for its report
	defer stop()
	written := make(chan error, 1)
	go func() { written <- writeReportText(f, text, con) }() // if given up, it ends with the process
	for slow, isSlow, signalled := time.After(slowDisk), false, false; !isSlow || !signalled; {
		select {
		case err := <-written:
			return err
		case <-signals:
			signalled = true
			con.interrupted.Store(true) // which ends the wait for a pipe sooner
		case <-slow:
			isSlow = true
			go con.logger(slog.LevelWarn).Warn("the job has ended, and its report is still being written to " + f.Name() + ", whose disk or reader is slow; a signal such as Ctrl-C gives it up")
		}
	}
	return fmt.Errorf("cannot write the report: %s has not answered; look for a hung file system", f.Name())
}

// writeReportText makes another file if the job has removed f.
func writeReportText(f *os.File, text string, con *console) error {
	info, err := f.Stat()
	regular := err == nil && info.Mode().IsRegular()
	if named, _ := os.Stat(f.Name()); regular && info.Sys().(*syscall.Stat_t).Nlink == 0 && !os.SameFile(info, named) {
		f.Close()
		_ = os.MkdirAll(filepath.Dir(f.Name()), 0o777) // opening tells what is wrong
		if f, err = createReport(f.Name()); err != nil {
			return err
		}
	}
	if regular {
		forgetReport(f)
		_, err = f.WriteString(text) // a slow disk is worth the wait
	} else {
		err = con.writeUnlessStalled(pipes.Inherited{File: f}, text)
	}
	if err := errors.Join(err, f.Close()); err != nil {
		return fmt.Errorf("cannot write the report: %w", err)
	}
	return nil
}

// forgetReport empties a file to which another command has written its report
// meanwhile, as a detached job's head and --attach do. A log keeps its content.
func forgetReport(f *os.File) {
	if info, err := f.Stat(); err != nil || info.Size() == 0 || isOwnOutput(info) {
		return
	}
	if now, err := os.Open(f.Name()); err == nil {
		defer now.Close()
		var other struct{ Ranks []struct{} }
		if json.NewDecoder(now).Decode(&other) == nil && other.Ranks != nil {
			_ = f.Truncate(0) // what hinders that will hinder the write
		}
	}
}

// binding returns the line of --report-bindings for a rank that has started.
func binding(e launcher.Event) string {
	line := fmt.Sprintf("golaunch: rank %d ", e.Rank)
	if e.Job > 0 {
		line += fmt.Sprintf("of spawned job %d ", e.Job)
	}
	line += fmt.Sprintf("on %s (pid %d) ", e.Host, e.Pid)
	if e.CPUs == "" {
		line += "is not bound"
	} else {
		line += "is bound to CPUs " + e.CPUs
	}
	if len(e.GPUs) > 0 {
		line += ", with GPUs " + strings.Join(e.GPUs, ",")
	}
	return line + "\n"
}
