package status

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/golaunch/golaunch/internal/cli/store"
	"github.com/golaunch/golaunch/internal/cli/stray"
	"github.com/golaunch/golaunch/internal/words"
)

// The states of a job whose head gives no answer.
const (
	silent    = "silent"
	killed    = string(store.Killed)
	elsewhere = string(store.Elsewhere)
)

// A section is one table of the listing, and its part of the JSON array.
type section interface {
	text() string // empty to be left out
	entries() []any
}

func anys[T any](list []T) (all []any) {
	for _, v := range list {
		all = append(all, v)
	}
	return all
}

// List returns tables of what the user has on this host. It logs what it must leave out.
func List(asJSON bool, log *slog.Logger) (string, error) {
	jobs, err := askHeads()
	if err != nil {
		return "", err
	}
	jobs, ended := addDetached(jobs, log)
	return render(asJSON, jobs, askPools(log), ended)
}

func render(asJSON bool, sections ...section) (string, error) {
	entries, texts := []any{}, []string{}
	for _, s := range sections {
		entries = append(entries, s.entries()...)
		if text := s.text(); text != "" {
			texts = append(texts, text)
		}
	}
	if asJSON {
		return words.JSON(entries)
	}
	return strings.Join(texts, "\n"), nil
}

// askHeads returns the jobs that have a socket, or whose killed head has left a record.
func askHeads() (jobTable, error) {
	dir := userDir()
	pids, err := dir.jobs()
	if err != nil {
		return nil, err
	}
	dir.removeIfEmpty()
	jobs := make(jobTable, len(pids))
	var calls sync.WaitGroup
	for i, pid := range pids {
		calls.Go(func() {
			if summary, err := query(dial, dir, pid, request{}, nil); err == nil {
				jobs[i] = summary
			} else if !errors.Is(err, ErrNoJob) {
				jobs[i] = jobSummary{Job: pid, State: silent}
			}
		})
	}
	calls.Wait()
	jobs = slices.DeleteFunc(jobs, func(j jobSummary) bool { return j.Job == 0 })
	for _, r := range Records(0) {
		if r.Outlives > 0 && !r.HeadRuns() && !slices.ContainsFunc(jobs, func(j jobSummary) bool { return j.Job == r.Job.Job }) {
			jobs = append(jobs, r.summary())
		}
	}
	return jobs, nil
}

// storeWait keeps a home that hangs from hiding the jobs that run.
const storeWait = 10 * time.Second

// addDetached completes the list from the store.
func addDetached(jobs jobTable, log *slog.Logger) (_ jobTable, ended endedTable) {
	read := make(chan []keptJob, 1)
	go func() { read <- readStore(log) }()
	var all []keptJob
	select {
	case all = <-read:
	case <-time.After(storeWait):
		log.Warn(fmt.Sprintf("detached jobs are left out, since their folder could not be read within %v; look for a hung file system", storeWait))
	}
	for _, kept := range all {
		i := slices.IndexFunc(jobs, func(j jobSummary) bool { return j.Job == kept.Pid })
		switch {
		case kept.summary.ExitCode != nil:
			ended = append(ended, kept.summary)
			if i >= 0 && kept.HeadRuns() { // it is about to close its socket
				jobs = slices.Delete(jobs, i, i+1)
			}
		case kept.summary.State == silent && i >= 0:
			jobs[i].addFrom(kept.Job)
		case kept.summary.State == elsewhere && i >= 0 && jobs[i].Name == kept.summary.Name: // it has answered from a container
		default:
			jobs = append(jobs, kept.summary)
		}
	}
	slices.SortStableFunc(ended, func(a, b jobSummary) int { return a.Ended.Compare(b.Ended) })
	return jobs, ended
}

type keptJob struct {
	*store.Job
	summary jobSummary
}

func readStore(log *slog.Logger) (all []keptJob) {
	s, err := store.Open()
	if errors.Is(err, store.ErrNoHome) {
		return nil
	} else if err != nil {
		log.Warn("detached jobs are left out", "error", err)
		return nil
	}
	s.Prune()
	jobs, problems := s.Jobs()
	for _, j := range jobs {
		if summary, err := summarize(j); err == nil {
			all = append(all, keptJob{j, summary})
		} else {
			problems = append(problems, err)
		}
	}
	for _, err := range problems {
		log.Warn("a detached job is left out", "error", err)
	}
	return all
}

// summarize tells what the store knows of a job. One that runs here is silent
// until its head has been asked.
func summarize(j *store.Job) (jobSummary, error) {
	state, outcome, err := j.Look()
	s := jobSummary{Job: j.Pid, State: string(state), Started: j.Started}
	s.addFrom(j)
	if state == store.Running {
		s.State = silent
	}
	if state == store.Killed {
		if left, _ := stray.RecordOf(j); left != nil {
			return s, nil
		}
	}
	if outcome != nil {
		s.State, s.Ended, s.ExitCode = outcome.State, outcome.Ended, &outcome.ExitCode
		s.Restarts, s.Hosts, s.Ranks = outcome.Restarts, outcome.Hosts, outcome.Ranks
	}
	return s, err
}

func (s *jobSummary) addFrom(j *store.Job) {
	s.Name, s.Head, s.Command, s.OutputLost = j.FullName(), j.Host, j.Command, j.Losses().Describe()
}
