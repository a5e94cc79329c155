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

func jobTable(jobs ...jobSummary) string {
	var b strings.Builder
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
	return b.String()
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
