package main

import (
	"fmt"
	"strings"
)

const helpIntro = `Usage: golaunch [flags] program [arguments]

Runs a program as many ranks, here and over SSH. Nothing needs to be installed
on the hosts. Flags take one dash or two, and end at the program's name.

Examples:
  golaunch -np 4 ./a.out                        four ranks on this host
  golaunch -np 4 -H node1:2,node2:2 ./a.out     two ranks on each of two hosts
  golaunch --hostfile hosts -l hostname         one rank per slot, labelled
  golaunch -np 2 -x SEED=7 python fit.py        with a variable set

Flags:
`

const helpEnd = `
Exit status: 0 if every rank succeeded, else that of the first to fail (128+N
for signal N); 124 after --timeout; 125 if golaunch itself failed; 126 or 127 if
the program is not executable or not found.
`

func helpText() string {
	var b strings.Builder
	b.WriteString(helpIntro)
	for _, f := range flags {
		fmt.Fprintf(&b, "  %-26s %s\n", f.synopsis(), f.help)
	}
	b.WriteString(helpEnd)
	return b.String()
}

// synopsis returns a text such as "-np, -n N".
func (f flag) synopsis() string {
	names := strings.Fields(f.names)
	for i, name := range names {
		if names[i] = "--" + name; len(name) <= 2 || name == "wdir" {
			names[i] = "-" + name
		}
	}
	if f.choices != nil {
		return strings.Join(names, ", ") + "[=" + strings.Join(f.choices, "|") + "]"
	}
	return strings.TrimSpace(strings.Join(names, ", ") + " " + f.value)
}
