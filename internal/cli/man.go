package cli

import (
	"fmt"
	"strings"
)

// manPage returns golaunch(1) in roff.
func manPage(version string) string {
	var b strings.Builder
	escape := strings.NewReplacer(`\`, `\e`, "-", `\-`, `"`, `\(dq`, "'", `\(aq`).Replace
	// The empty glyph keeps a line that starts with a dot from being a request.
	write := func(request, text string) { fmt.Fprintf(&b, "%s\n\\&%s\n", request, escape(text)) }
	item := func(heading string) { fmt.Fprintf(&b, ".TP\n\\fB%s\\fR", escape(heading)) }

	fmt.Fprintf(&b, ".TH GOLAUNCH 1 \"\" \"golaunch %s\"\n.nh\n.ad l\n", escape(version))
	b.WriteString(".SH NAME\ngolaunch \\- run a program as many ranks, on this host and others\n")
	write(".SH SYNOPSIS", usage)
	write(".SH DESCRIPTION", about)
	write(".PP", "A colon starts another program of the same job. A TIME is in seconds, or has units as in 2h30m. "+
		"A variable that is listed with a flag stands in for it, as does --mca for one of Open MPI.")
	b.WriteString(".SH OPTIONS\n")
	for _, g := range groups {
		fmt.Fprintf(&b, ".SS %s\n", g.title)
		for _, f := range g.flags {
			item(f.synopsis())
			details := f.details()
			write("", details[0])
			for _, more := range details[1:] {
				write(".br", more)
			}
		}
	}
	write(".SH EXIT STATUS", exitStatus)
	b.WriteString(".SH EXAMPLES\n")
	for _, e := range examples {
		item(e[0])
		write("", e[1])
	}
	write(".SH SEE ALSO", "ssh(1), ssh_config(5), mpirun(1)")
	return b.String()
}
