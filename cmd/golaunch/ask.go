package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/golaunch/golaunch/internal/cli"
	"github.com/golaunch/golaunch/internal/cli/call"
	"github.com/golaunch/golaunch/internal/cli/status"
	"github.com/golaunch/golaunch/internal/cli/store"
	"github.com/golaunch/golaunch/internal/cli/stray"
	"github.com/golaunch/golaunch/launcher"
)

// A query is --status, --attach, --stop, --restart or --enter. It is answered on the host of the
// job's head, unless the store that we see has all there is to know.
type query struct {
	opts *cli.Options
	con  *console
	ref  cli.JobRef
	kept *store.Job // nil if the job is not in the store

	answer *call.Answer // nil in the user's own command
}

// maxHops allows for a name that leads to any of several login nodes, and then
// for a login from that one to the right one.
const maxHops = 2

func ask(opts *cli.Options, con *console) *call.Result {
	ref, err := opts.NamedJob()
	q := &query{opts: opts, con: con, ref: ref}
	switch {
	case err != nil && opts.Attach != "":
		return recordFailure(opts.Report, con, err)
	case err != nil:
		return failure(err)
	case opts.Attach == "":
		return q.run()
	case opts.Report == "":
		return q.runUntilSignal()
	}

	file, err := createReport(opts.Report)
	if err != nil {
		return failure(err)
	}
	catchBrokenPipe() // which would leave the file empty
	result := q.runUntilSignal()
	var report json.Marshaler = json.RawMessage(result.Report)
	if len(result.Report) == 0 {
		why := cmp.Or(strings.TrimSpace(strings.TrimPrefix(result.Message, "golaunch: ")), "its disk was full, or its output was not read to the end")
		report = failed(fmt.Errorf("--attach has no report of job %v: %s", ref, why))
	}
	if err := writeReport(file, report, con); err != nil {
		unwritten := failure(err)
		result.Code, result.Message = cmp.Or(result.Code, unwritten.Code), result.Message+unwritten.Message
	}
	return result
}

// askFor answers the query of a caller on another host.
func askFor(a *call.Answer, opts *cli.Options, con *console) *call.Result {
	ref, err := opts.NamedJob()
	if err != nil {
		return failure(err)
	}
	return (&query{opts: opts, con: con, ref: ref, answer: a}).run()
}

func (q *query) runUntilSignal() *call.Result {
	signals, stop := catchEndings()
	defer stop()
	ended := make(chan *call.Result, 1)
	go func() { ended <- q.run() }() // after a signal, it ends with the process
	select {
	case result := <-ended:
		return result
	case caught := <-signals:
		q.con.interrupted.Store(true)
		sig := caught.(syscall.Signal)
		return &call.Result{Code: 128 + int(sig), Signal: sig, Message: fmt.Sprintf(
			"golaunch: job %v is left running, unless it has ended; golaunch --attach %[1]v returns to it, and golaunch --stop %[1]v ends it\n", q.ref)}
	}
}

// flag returns the one that asks.
func (q *query) flag() string {
	switch {
	case q.opts.Attach != "":
		return "--attach"
	case q.opts.Stop != "":
		return "--stop"
	case q.opts.Restart != "":
		return "--restart"
	case q.opts.Enter != "":
		return "--enter"
	case q.opts.PoolStop != "":
		return "--pool-stop"
	}
	return "--status"
}

func (q *query) run() *call.Result {
	startLogging(q.opts, q.con)
	result, err := q.route()
	if err != nil {
		return failure(fmt.Errorf("%s: %w", q.flag(), err))
	}
	return result
}

// route finds where the query must be answered.
func (q *query) route() (*call.Result, error) {
	if err := q.findKept(); err != nil && q.ref.Head == "" {
		return nil, err
	}
	host := q.ref.Head
	if q.kept != nil {
		state, _, err := q.kept.Look()
		if err != nil {
			return nil, err
		}
		if state == store.Elsewhere && q.kept.IsHere() {
			return nil, fmt.Errorf("job %v is running, but its head is among other process ids than this command, as in a container; ask from where it was started", q.ref)
		}
		left, _ := stray.RecordOf(q.kept)
		if q.kept.IsHere() || state == store.Ended && (q.opts.Stop == "" || left == nil) {
			return q.here()
		}
		host = cmp.Or(host, q.kept.Host)
	}
	if host == "" {
		return q.here()
	}
	c, hangUp, err := q.dial(host)
	if err != nil {
		return q.withoutHead(fmt.Errorf("cannot reach %s, the host of the head: %w", host, err))
	}
	defer hangUp()
	return q.there(c, host)
}

// findKept looks the job up in the store.
func (q *query) findKept() error {
	ref := q.ref
	if ref.Name == "" {
		// A job that is not detached needs no store, whose file system may hang.
		if ref.Number > 0 && ref.Head == "" && (q.opts.Attach != "" || !status.Knows(ref.Number)) {
			if s, err := store.Open(); err == nil {
				q.kept = s.JobOf(ref.Number)
			}
		}
		return nil
	}
	s, err := store.Open()
	if err == nil {
		q.kept, err = s.Job(ref.Name)
	}
	if errors.Is(err, store.ErrNoJob) {
		host, _ := os.Hostname()
		return fmt.Errorf("job %v: no such job of yours is kept in %s on %s; golaunch --status lists them, and ended ones are kept for %d days",
			ref, s, host, store.RetentionDays)
	}
	return err
}

func (q *query) here() (*call.Result, error) {
	var text string
	var err error
	switch o := q.opts; {
	case o.Attach != "":
		return q.attach()
	case o.Enter != "":
		return q.enter()
	case o.Stop != "":
		err = q.stop()
	case o.Restart != "":
		err = q.restart()
	case q.kept != nil:
		text, err = status.Show(q.kept.Pid, q.kept, o.Job.Stacks, o.JSON)
	case q.ref.Number > 0:
		text, err = status.Show(q.ref.Number, nil, o.Job.Stacks, o.JSON)
	default:
		text, err = status.List(o.JSON, o.Job.Logger)
	}
	return &call.Result{Answer: text}, err
}

// runningHead returns the number of the job, unless that is known to have ended.
func (q *query) runningHead() (int, error) {
	if q.kept == nil {
		return q.ref.Number, nil
	} else if !q.kept.HeadRuns() {
		return 0, fmt.Errorf("job %v has ended; start it anew", q.ref)
	}
	return q.kept.Pid, nil
}

func (q *query) restart() error {
	number, err := q.runningHead()
	if err != nil {
		return err
	}
	if err := status.Restart(number, q.opts.Rank); err != nil {
		return fmt.Errorf("job %v: %w", q.ref, err)
	}
	return nil
}

func (q *query) attach() (*call.Result, error) {
	if q.kept == nil {
		return nil, fmt.Errorf("job %v is no detached job that runs here, and only those keep their output; golaunch --status lists their names", q.ref)
	}
	_, outcome, err := q.kept.Follow([2]io.Writer{q.con.keptStdout(), q.con}, func(loss string) { q.opts.Job.Logger.Warn(loss) })
	if errors.Is(err, syscall.EPIPE) {
		return readerLeft(), nil
	}
	if err != nil || outcome == nil {
		return nil, err
	}
	result := &call.Result{Code: outcome.ExitCode, Message: outcome.Message}
	if left, _ := stray.RecordOf(q.kept); left != nil {
		result.Message += "golaunch: its ranks may still be running; golaunch --stop " + q.kept.FullName() + " ends them\n"
	}
	if q.opts.Report != "" {
		result.Report, _ = q.kept.Report() // ask says so
	}
	return result, nil
}

// readerLeft ends us quietly, like any program in a pipeline.
func readerLeft() *call.Result { return &call.Result{Code: 128 + int(syscall.SIGPIPE)} }

// withoutHead does what it can with a shared store, for a job whose head's host cannot be reached.
func (q *query) withoutHead(unreachable error) (*call.Result, error) {
	switch {
	case q.kept == nil:
	case q.opts.Attach != "":
		if result, err := q.attach(); result != nil || err != nil {
			return result, err
		}
		return nil, fmt.Errorf("%w\n  job %v may still be running; its output so far has been printed", unreachable, q.ref)
	case q.opts.Stop != "":
		return nil, cmp.Or(q.endKeptStrays(), unreachable)
	}
	return nil, unreachable
}

func (q *query) dial(name string) (c *call.Call, hangUp func(), err error) {
	if q.answer != nil && q.answer.Hops >= maxHops {
		return nil, nil, errors.New("a login to that name has led to another host; run the command there")
	}
	host, err := cli.ParseHead(name)
	if err = cmp.Or(err, q.opts.PrepareLogin()); err != nil {
		return nil, nil, err
	}
	dialer := call.NewDialer(q.settings())
	if c, err = dialer.Dial(context.Background(), host); err != nil {
		_ = dialer.Close()
		return nil, nil, err
	}
	return c, func() { _ = dialer.Close() }, nil
}

// settings says how to log in. A caller signs for us if it will.
func (q *query) settings() call.Settings {
	s := call.SettingsOf(q.opts.Job)
	if q.answer != nil {
		self := launcher.Host{}
		self.Name, _ = os.Hostname()
		s.Transport = q.answer.NewTransport(self, s)
	}
	return s
}

// there has the query answered on another host.
func (q *query) there(c *call.Call, host string) (*call.Result, error) {
	req := &call.Request{Args: []string{q.flag()}, Hops: 1}
	if q.answer != nil {
		req.Hops += q.answer.Hops
	}
	o := q.opts
	for word, wanted := range map[string]bool{"--json": o.JSON, "--stacks": o.Job.Stacks, "--report=yes": o.Report != "", "-v": o.Level < slog.LevelInfo} {
		if wanted {
			req.Args = slices.Insert(req.Args, 0, word)
		}
	}
	if job := cmp.Or(q.ref.Local(), o.PoolStop); job != "" {
		req.Args = append(req.Args, job)
	}
	if o.PoolStop != "" { // each allocation has its own pool of a name
		req.Env = allocationVariables(os.Environ())
	}
	if o.Stop != "" { // a killed head's hosts, which that host may have no key for
		c.SignForAny()
	}
	if o.Rank != nil {
		req.Args = append(req.Args, "--rank", strconv.Itoa(*o.Rank))
	}
	if o.Enter != "" {
		return q.enterThere(c, func() (*call.Result, error) { return q.do(c, req, host) })
	}
	return q.do(c, req, host)
}

func (q *query) do(c *call.Call, req *call.Request, host string) (*call.Result, error) {
	result, err := c.Do(req, call.Listener{Stdout: q.con.keptStdout(), Stderr: q.con, Log: q.con.diagnostics()})
	if _, ok := errors.AsType[call.WriteError](err); ok && errors.Is(err, syscall.EPIPE) {
		return readerLeft(), nil
	} else if ok {
		return nil, fmt.Errorf("cannot print the job's output: %w; check where it is redirected to", err)
	} else if err != nil {
		return nil, fmt.Errorf("lost the connection to %s: %w; the job does not depend on it, so try again", host, err)
	}
	return result, nil
}
