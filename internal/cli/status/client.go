package status

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/words"
)

var errNoJob = errors.New("no such job of yours runs on this host; golaunch --status lists them")

// query calls a job's head. It reads a view into view unless that is nil.
func query(dir socketDir, pid int, stacks bool, view *jobView) (summary jobSummary, err error) {
	conn, err := net.DialTimeout("unix", dir.socket(pid), summaryWait)
	if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, fs.ErrNotExist) {
		return summary, errNoJob
	} else if err != nil {
		return summary, err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(summaryWait)) // fails only once closed
	dec := json.NewDecoder(conn)
	err = json.NewEncoder(conn).Encode(request{view != nil, stacks})
	if err == nil {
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

// List returns a table of the user's jobs on this host.
func List(asJSON bool) (string, error) {
	dir := userDir()
	pids, err := dir.jobs()
	if err != nil {
		return "", err
	}
	dir.removeIfEmpty()
	jobs := make([]jobSummary, len(pids))
	var calls sync.WaitGroup
	for i, pid := range pids {
		calls.Go(func() {
			if summary, err := query(dir, pid, false, nil); err == nil {
				jobs[i] = summary
			} else if !errors.Is(err, errNoJob) {
				jobs[i] = jobSummary{Job: pid, State: silent}
			}
		})
	}
	calls.Wait()
	jobs = slices.DeleteFunc(jobs, func(j jobSummary) bool { return j.Job == 0 })
	if asJSON {
		return words.JSON(jobs)
	}
	return jobTable(jobs...), nil
}

// Show returns what the ranks of a job are doing.
func Show(pid int, stacks, asJSON bool) (string, error) {
	dir := userDir()
	if _, err := dir.jobs(); err != nil {
		return "", err
	}
	var view jobView
	summary, err := query(dir, pid, stacks, &view)
	switch {
	case errors.Is(err, errNoJob):
		return "", fmt.Errorf("job %d: %w", pid, err)
	case err != nil:
		return "", fmt.Errorf("job %d does not answer: %w; if it is suspended, continue it with fg or kill -CONT %[1]d", pid, err)
	case view.Err != "":
		return "", fmt.Errorf("job %d: %s", pid, view.Err)
	case asJSON:
		return words.JSON(struct {
			jobSummary
			Snapshot json.RawMessage `json:"snapshot"`
		}{summary, view.Snapshot})
	}
	return jobTable(summary) + "\n" + view.Text, nil
}
