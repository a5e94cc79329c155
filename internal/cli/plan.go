package cli

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/golaunch/golaunch/internal/words"
	"github.com/golaunch/golaunch/launcher"
)

// PrintPlan writes where each rank would run.
func PrintPlan(w io.Writer, job *launcher.Job) error {
	plan, err := job.Plan()
	if err != nil {
		return err
	}
	if _, err := w.Write(PlanTable(plan)); err != nil {
		return fmt.Errorf("cannot print the plan: %w", err)
	}
	return nil
}

// PlanTable has a row for each rank. Variables are left out, as they may hold secrets.
func PlanTable(plan []launcher.Assignment) []byte {
	var b bytes.Buffer
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "RANK\tHOST\tCPUS\tGPUS\tCOMMAND")
	for _, a := range plan {
		fmt.Fprintf(table, "%d\t%s\t%s\t%s\t%s\n",
			a.Rank, a.Host, cmp.Or(a.CPUs, "-"), cmp.Or(strings.Join(a.GPUs, ","), "-"), words.Command(a.Args))
	}
	table.Flush()
	return b.Bytes()
}
