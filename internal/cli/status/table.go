package status

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/golaunch/golaunch/launcher"
)

// label returns the word by which the user names the job.
func (j jobSummary) label() string { return cmp.Or(j.Name, strconv.Itoa(j.Job)) }

// A jobTable is the section of jobs that run, or whose ranks may.
type jobTable []jobSummary

func (t jobTable) entries() []any { return anys(t) }

func (t jobTable) text() string {
	var b strings.Builder
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "JOB\tSTATE\tTIME\tHOSTS\tRANKS\tRESTARTS\tCOMMAND")
	for _, j := range t {
		var note string
		switch j.State {
		case silent:
			note = "no answer; it may be suspended"
		case killed:
			note = "its ranks may still be running; golaunch --stop " + j.label() + " ends them"
		case elsewhere:
			note = "its head is on " + j.Head + "; golaunch --status " + j.label() + " asks there"
		default:
			fmt.Fprintf(table, "%s\t%s\t%v\t%d\t%d/%d\t%d\t%.200s\n",
				j.label(), j.State, time.Since(j.Started).Truncate(time.Second), j.Hosts, j.RanksRunning, j.Ranks, j.Restarts, j.Command)
			continue
		}
		fmt.Fprintf(table, "%s\t%s\t-\t-\t-\t-\t%s\n", j.label(), j.State, strings.TrimSpace(fmt.Sprintf("%.200s (%s)", j.Command, note)))
	}
	table.Flush()
	for _, j := range t {
		for _, loss := range j.OutputLost {
			fmt.Fprintf(&b, "%s: %s\n", j.label(), loss)
		}
	}
	return b.String()
}

// An endedTable is the section of detached jobs that have ended, oldest first.
type endedTable []jobSummary

// endedRows is how many of the latest it shows.
const endedRows = 20

func (t endedTable) entries() []any { return anys(t) }

func (t endedTable) text() string {
	if len(t) == 0 {
		return ""
	}
	var b strings.Builder
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "JOB\tSTATE\tSTATUS\tENDED\tTIME\tCOMMAND")
	for _, j := range t[max(0, len(t)-endedRows):] {
		ended, took := "-", "-"
		if j.State != killed { // nobody saw that end
			ended, took = j.Ended.Local().Format(time.DateTime), j.Ended.Sub(j.Started).String()
		}
		fmt.Fprintf(table, "%s\t%s\t%d\t%s\t%s\t%.200s\n", j.label(), j.State, *j.ExitCode, ended, took, j.Command)
	}
	table.Flush()
	if more := len(t) - endedRows; more > 0 {
		fmt.Fprintf(&b, "and %d earlier, which --json lists\n", more)
	}
	return b.String()
}

// rankRows is how many ranks the table shows, the odd ones first.
const rankRows = 32

func rankTable(s *launcher.Snapshot) string {
	var b strings.Builder
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "RANK\tHOST\tPID\tACTIVITY\tCPU\tMPI\tCOMMAND")
	var ranks, finished []launcher.RankActivity
	for _, k := range slices.Concat(s.Groups...) {
		if k.Job > 0 && k.Finalized && k.Command == "" { // a farm's past workers would fill the table
			finished = append(finished, k)
		} else {
			ranks = append(ranks, k)
		}
	}
	ranks = append(ranks, finished...)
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
