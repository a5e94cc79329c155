package main

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/golaunch/golaunch/launcher"
)

// printPlan writes where each rank would run. Variables are left out, as they
// may hold secrets.
func printPlan(w io.Writer, job *launcher.Job) error {
	plan, err := job.Plan()
	if err != nil {
		return err
	}
	var b bytes.Buffer
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "RANK\tHOST\tCPUS\tGPUS\tCOMMAND")
	for _, a := range plan {
		fmt.Fprintf(table, "%d\t%s\t%s\t%s\t%s\n",
			a.Rank, a.Host, cmp.Or(a.CPUs, "-"), cmp.Or(strings.Join(a.GPUs, ","), "-"), quoteWords(a.Args))
	}
	table.Flush()
	if _, err := w.Write(b.Bytes()); err != nil {
		return fmt.Errorf("cannot print the plan: %w", err)
	}
	return nil
}

// quoteWords returns a command on one line, as it would be typed.
func quoteWords(args []string) string {
	quoted := make([]string, len(args))
	for i, arg := range args {
		switch {
		case strings.ContainsFunc(arg, func(c rune) bool { return !unicode.IsPrint(c) || c == unicode.ReplacementChar }):
			arg = strconv.Quote(arg)
		case arg == "" || strings.ContainsAny(arg, " !\"#$&'()*;<>?[\\]`{|}~"):
			arg = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
		}
		quoted[i] = arg
	}
	return strings.Join(quoted, " ")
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
