package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/golaunch/golaunch/launcher"
)

// printStatus lists the user's jobs, or shows the one that follows --status.
func printStatus(w io.Writer, o *options) error {
	pid, err := o.statusJob()
	if err != nil {
		return err
	}
	var text []byte
	if dir := userStatusDir(); pid == 0 {
		text, err = listJobs(dir, o.json)
	} else {
		text, err = showJob(dir, pid, o.job.Stacks, o.json)
	}
	if err != nil {
		return fmt.Errorf("--status: %w", err)
	}
	if _, err := w.Write(text); err != nil {
		return fmt.Errorf("cannot print the status: %w", err)
	}
	return nil
}

// statusJob returns the job that was named, or 0. The parser has taken it for
// a program, and the flags after it for arguments.
func (o *options) statusJob() (int, error) {
	if len(o.segments) == 0 {
		if o.job.Stacks {
			return 0, errors.New("--stacks needs one job, as in golaunch --status 4121 --stacks")
		}
		return 0, nil
	}
	words := o.segments[0].Args
	if err := o.parseSegments(words[1:]); err != nil {
		return 0, err
	}
	pid, err := count(words[0])
	if err != nil || len(o.segments) > 1 {
		return 0, errors.New("--status takes one job's number at most; golaunch --status lists them")
	}
	return pid, nil
}

var errNoJob = errors.New("no such job of yours runs on this host; golaunch --status lists them")

// ask calls a job's head. It reads a view into view unless that is nil.
func ask(dir statusDir, pid int, stacks bool, view *jobView) (summary jobSummary, err error) {
	conn, err := net.DialTimeout("unix", dir.socket(pid), summaryWait)
	if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, fs.ErrNotExist) {
		return summary, errNoJob
	} else if err != nil {
		return summary, err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(summaryWait)) // fails only once closed
	dec := json.NewDecoder(conn)
	if err = json.NewEncoder(conn).Encode(statusRequest{view != nil, stacks}); err == nil {
		err = dec.Decode(&summary)
	}
	if err == nil && view != nil {
		_ = conn.SetDeadline(time.Now().Add(viewWait))
		err = dec.Decode(view)
	}
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) {
		return summary, errNoJob // it has just ended
	}
	return summary, err
}

// silent is the state of a job whose head does not answer.
const silent = "silent"

func listJobs(dir statusDir, asJSON bool) ([]byte, error) {
	pids, err := dir.jobs()
	if err != nil {
		return nil, err
	}
	dir.tidy()
	jobs := make([]jobSummary, len(pids))
	var calls sync.WaitGroup
	for i, pid := range pids {
		calls.Go(func() {
			if summary, err := ask(dir, pid, false, nil); err == nil {
				jobs[i] = summary
			} else if !errors.Is(err, errNoJob) {
				jobs[i] = jobSummary{Job: pid, State: silent}
			}
		})
	}
	calls.Wait()
	if jobs = slices.DeleteFunc(jobs, func(j jobSummary) bool { return j.Job == 0 }); asJSON {
		return indentJSON(jobs)
	}
	return jobTable(jobs...), nil
}

func showJob(dir statusDir, pid int, stacks, asJSON bool) ([]byte, error) {
	if _, err := dir.jobs(); err != nil {
		return nil, err
	}
	var view jobView
	summary, err := ask(dir, pid, stacks, &view)
	switch {
	case errors.Is(err, errNoJob):
		return nil, fmt.Errorf("job %d: %w", pid, err)
	case err != nil:
		return nil, fmt.Errorf("job %d does not answer: %w; if it is suspended, continue it with fg or kill -CONT %[1]d", pid, err)
	case view.Err != "":
		return nil, fmt.Errorf("job %d: %s", pid, view.Err)
	case asJSON:
		return indentJSON(struct {
			jobSummary
			Snapshot json.RawMessage `json:"snapshot"`
		}{summary, view.Snapshot})
	}
	return append(jobTable(summary), "\n"+view.Text...), nil
}

func indentJSON(v any) ([]byte, error) {
	var b bytes.Buffer
	enc := json.NewEncoder(&b)
	enc.SetEscapeHTML(false)
	enc.SetIndent("", "  ")
	err := enc.Encode(v)
	return b.Bytes(), err
}

func jobTable(jobs ...jobSummary) []byte {
	var b bytes.Buffer
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "JOB\tSTATE\tTIME\tHOSTS\tRANKS\tRESTARTS\tCOMMAND")
	for _, j := range jobs {
		if j.State == silent {
			fmt.Fprintf(table, "%d\t%s\t-\t-\t-\t-\t(no answer; it may be suspended)\n", j.Job, j.State)
			continue
		}
		fmt.Fprintf(table, "%d\t%s\t%v\t%d\t%d/%d\t%d\t%.200s\n",
			j.Job, j.State, time.Since(j.Started).Truncate(time.Second), j.Hosts, j.RanksRunning, j.Ranks, j.Restarts, j.Command)
	}
	table.Flush()
	return b.Bytes()
}

// rankRows is how many ranks the table shows, the odd ones first.
const rankRows = 32

func rankTable(s *launcher.Snapshot) string {
	var b strings.Builder
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "RANK\tHOST\tPID\tACTIVITY\tCPU\tMPI\tCOMMAND")
	ranks := slices.Concat(s.Groups...)
	for _, k := range ranks[:min(rankRows, len(ranks))] {
		name, pid, cpu := strconv.Itoa(k.Rank), "-", "-"
		if k.Job > 0 {
			name += fmt.Sprint(" of job ", k.Job)
		}
		if k.Command != "" {
			pid, cpu = strconv.Itoa(k.Pid), fmt.Sprint(k.CPU, "%")
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\n", name, k.Host, pid, k.Activity, cpu, mpiStage(k), cmp.Or(k.Command, "-"))
	}
	table.Flush()
	if more := len(ranks) - rankRows; more > 0 {
		fmt.Fprintf(&b, "and %d more, which --json lists\n", more)
	}
	return b.String()
}

func mpiStage(k launcher.RankActivity) string {
	switch {
	case k.Late:
		return "late"
	case k.Waiting:
		return "waiting"
	case k.Finalized:
		return "finalized"
	case k.Initialized:
		return "initialized"
	}
	return "-"
}
