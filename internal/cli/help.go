package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

const (
	usage = "golaunch [flags] program [arguments] [: [flags] program [arguments]]..."
	about = `Runs a program as many ranks, here and over SSH. Nothing needs to be installed
on the hosts. Flags take one dash or two, and end at the program's name.`
	exitStatus = `0 if every rank succeeded, else that of the one that caused the failure
(128+N for signal N); 124 after --timeout; 125 if golaunch itself failed;
126 or 127 if the program is not executable or not found.`
)

var examples = [][2]string{
	{"golaunch -np 4 ./a.out", "four ranks on this host"},
	{"golaunch -H node1:2,node2:2 ./a.out", "two ranks on each of two hosts"},
	{"golaunch --hostfile hosts -l hostname", "one rank per slot, labelled"},
	{"golaunch -H gpu[1-4] --ppn gpu python fit.py", "one rank per GPU"},
	{"golaunch -n 1 ./boss : -n 8 ./worker", "two programs in one job"},
}

// IsQuestion reports whether a flag such as --help has taken the place of a job.
func (o *Options) IsQuestion() bool { return o.question != "" }

// Answer returns what that flag prints, in a command of this name and version.
func (o *Options) Answer(name, version string) (string, error) {
	switch o.question {
	case "version":
		return versionText(name, version), nil
	case "man":
		return manPage(version), nil
	case "completion":
		return completion(o.topic)
	}
	if o.topic == "settings" {
		return settingsText(), nil
	}
	return helpText(o.topic == "all"), nil
}

// versionText is the answer to --version in a command called name. Tools such
// as Horovod search it for a launcher's name, to choose which flags to write.
// It gives no such launcher's version number, from which more might be inferred.
func versionText(name, version string) string {
	text := "golaunch " + version + "\n"
	switch command, variant, _ := strings.Cut(name, "."); {
	case command != "mpirun" && command != "mpiexec":
	case variant == "hydra" || variant == "mpich":
		text += "As " + name + ", it is compatible with the command line of MPICH's Hydra.\n"
	default:
		text += "As " + name + ", it is compatible with the command line of Open MPI, and takes Hydra's flags too.\n"
	}
	return text
}

func helpText(all bool) string {
	var b strings.Builder
	fmt.Fprintf(&b, "Usage: %s\n\n%s\n\nExamples:\n", usage, about)
	for _, e := range examples {
		fmt.Fprintf(&b, "  %-45s %s\n", e[0], e[1])
	}
	if !all {
		b.WriteString("\nCommon flags:\n")
		for f := range allFlags {
			if f.basic {
				writeRow(&b, f.synopsis(), f.help)
			}
		}
		b.WriteString("\nThe flags of mpirun and mpiexec work too: golaunch --help all lists them.\n")
		return b.String()
	}
	for _, g := range groups {
		fmt.Fprintf(&b, "\n%s:\n", g.title)
		for _, f := range g.flags {
			writeRow(&b, f.synopsis(), f.details()...)
		}
	}
	fmt.Fprintf(&b, "\nExit status: %s\n", exitStatus)
	return b.String()
}

// settingsText lists what becomes of other launchers' keys and variables.
func settingsText() string {
	var b strings.Builder
	b.WriteString(`Settings of other launchers, besides the variables in golaunch --help all.
A name in lower case is a key of Open MPI. It counts after --mca or --prtemca,
in a variable OMPI_MCA_KEY or PRTE_MCA_KEY, and in a parameter file. Open MPI 5
writes prte_ for orte_, and plm_ssh_ for plm_rsh_.
`)
	for _, part := range []struct {
		title    string
		settings []peerSetting
	}{{"Followed if the job can be placed so", placementSettings}, {"Followed", launchSettings}, {"Warned of", warnedSettings}} {
		fmt.Fprintf(&b, "\n%s:\n", part.title)
		for _, s := range part.settings {
			fmt.Fprintf(&b, "  %s\n", strings.ReplaceAll(s.names, " ", "\n  "))
			writeRow(&b, "", cmp.Or(s.means, s.advice))
		}
	}
	return b.String()
}

// writeRow wraps paragraphs in a column beside their heading, or under a long one.
func writeRow(b *strings.Builder, heading string, paragraphs ...string) {
	const indent, width = 23, 80
	line := "  " + heading
	if len(line) >= indent {
		b.WriteString(line + "\n")
		line = ""
	}
	for _, p := range paragraphs {
		for word := range strings.FieldsSeq(p) {
			if len(line) > indent && len(line)+1+len(word) > width {
				b.WriteString(line + "\n")
				line = ""
			}
			line = fmt.Sprintf("%-*s %s", indent, line, word)
		}
		b.WriteString(line + "\n")
		line = ""
	}
}

// synopsis returns a text such as "-n, -np N".
func (f *flag) synopsis() string {
	switch {
	case f.names == "":
		return "$" + strings.Fields(f.env)[0]
	case f.choices != nil:
		return flagList(f.names) + " [" + strings.Join(f.completions(), "|") + "]"
	}
	return strings.TrimSpace(flagList(f.names) + " " + f.value)
}

// details returns all that there is to say of a flag, in paragraphs.
func (f *flag) details() []string {
	others, variables := flagList(f.also), strings.Fields(f.env)
	if f.names == "" {
		variables = variables[1:]
	}
	for _, name := range variables {
		others += ", $" + name
	}
	if others == "" {
		return []string{cmp.Or(f.help, f.refusal)}
	}
	return []string{cmp.Or(f.help, f.refusal), "also " + strings.TrimPrefix(others, ", ")}
}

// completions returns the values that a flag is known to take.
func (f *flag) completions() []string {
	return slices.DeleteFunc(slices.Concat(f.choices, strings.Fields(f.hints)), func(s string) bool { return s == "" })
}

func flagList(names string) string {
	list := strings.Fields(names)
	for i, name := range list {
		list[i] = dashed(name)
	}
	return strings.Join(list, ", ")
}
