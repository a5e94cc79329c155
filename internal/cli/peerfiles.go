package cli

import (
	"cmp"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/golaunch/golaunch/internal/hostlist"
	"github.com/golaunch/golaunch/internal/rankenv"
	"github.com/golaunch/golaunch/internal/scheduler"
)

const userParameterFile = ".openmpi/mca-params.conf"

// Which installation's mpirun golaunch stands in for is a guess, which is good for a warning only.
const adviceSite = "golaunch is part of no installation of Open MPI; "

// readParameterFiles returns the keys in Open MPI's files, the strongest first.
func (o *Options) readParameterFiles(site string) (entries []entry) {
	read := func(path string, ofSite bool) {
		var found []entry
		o.eachLine(path, func(number int, line string) {
			for _, p := range parameters(line) {
				label := fmt.Sprintf("%s in line %d of %s", p.key, number, path)
				if p.key == "-x" {
					o.warnOf(label, "golaunch takes only keys from that file; put it on the command line, or in mca_base_env_list")
					continue
				}
				if name, ok := strings.CutPrefix(p.value, "~/"); ok {
					p.value = cmp.Or(o.under("HOME", name), p.value)
				}
				found = append(found, entry{name: keyOf("OMPI_MCA_" + p.key), value: p.value, label: label, ofSite: ofSite})
			}
		})
		slices.Reverse(found) // a file's last word counts
		entries = append(entries, found...)
	}
	list := func(variables ...string) []string {
		_, paths := o.firstSet(variables)
		return strings.FieldsFunc(paths, func(c rune) bool { return c == ',' || c == ':' })
	}
	named := list("OMPI_MCA_mca_base_param_files", "OMPI_MCA_mca_param_files")
	for _, path := range slices.Concat(list("OMPI_MCA_mca_base_param_file_prefix"), named) {
		read(path, false)
	}
	if len(named) == 0 { // such a list replaces the usual files
		read(o.under("HOME", userParameterFile), false)
	}
	read(o.under("HOME", ".prte/mca-params.conf"), false)
	if site != "" {
		read(filepath.Join(site, "openmpi-mca-params-override.conf"), true)
		if len(named) == 0 {
			read(filepath.Join(site, "openmpi-mca-params.conf"), true)
		}
		read(filepath.Join(site, "prte-mca-params.conf"), true)
	}
	return entries
}

type parameter struct{ key, value string }

// parameters reads "KEY = VALUE", or a line of flags such as "--mca KEY VALUE -x NAME".
// Open MPI takes both. Each -x has that as its key.
func parameters(line string) (found []parameter) {
	if line[0] != '-' {
		key, value, _ := strings.Cut(line, "=")
		key, value = strings.TrimSpace(key), strings.TrimSpace(value)
		if len(value) > 1 && strings.Contains(`"'`, value[:1]) && value[len(value)-1] == value[0] {
			value = value[1 : len(value)-1]
		}
		return []parameter{{key, value}}
	}
	words, _ := splitWords(line) // a line with an open quote sets nothing
	for i, word := range words {
		switch flag := "-" + strings.TrimLeft(word, "-"); {
		case !strings.HasPrefix(word, "-"):
		case flag == "-mca" && i+2 < len(words):
			found = append(found, parameter{words[i+1], words[i+2]})
		case flag == "-x":
			found = append(found, parameter{key: flag})
		}
	}
	return found
}

// siteFolder returns the folder with the settings of the Open MPI that the user has chosen, or "".
func (o *Options) siteFolder() string {
	if dir := cmp.Or(o.under("OPAL_PREFIX", "etc"), o.under("OMPIHOME", "etc")); dir != "" {
		return dir
	}
	path, _ := rankenv.Lookup(o.environ, "PATH")
	for _, dir := range filepath.SplitList(path) {
		// Not mpirun, which may be a link to golaunch.
		program := filepath.Join(dir, "ompi_info")
		if !exists(program) { // one system call, where following links takes one for each folder
			continue
		}
		if program, err := filepath.EvalSymlinks(program); err == nil {
			if prefix := filepath.Dir(filepath.Dir(program)); prefix != "/usr" {
				return filepath.Join(prefix, "etc")
			}
			return "/etc/openmpi" // Debian's
		}
	}
	return ""
}

// warnOfOtherFiles names the files from which mpirun takes hosts, and Hydra and Intel MPI flags.
func (o *Options) warnOfOtherFiles(site string) {
	if site != "" && !o.inAllocation() && !o.overrides(hostFlags, o.decided) {
		for _, name := range []string{"openmpi-default-hostfile", "prte-default-hostfile"} {
			if path := filepath.Join(site, name); o.says(path) {
				o.warnOf(path, adviceSite+"name it with --hostfile, or this host with -H localhost")
			}
		}
	}
	named, _ := rankenv.Lookup(o.environ, "HYDRA_CONFIG_FILE")
	for _, path := range []string{
		named, o.under("HOME", ".mpiexec.hydra.conf"),
		"mpiexec.conf", o.under("HOME", ".mpiexec.conf"), o.under("I_MPI_ROOT", "etc/mpiexec.conf"),
	} {
		if o.says(path) {
			o.warnOf("mpiexec's file "+path, "golaunch takes no flags from it; put them on the command line, or use --app, and add --noconf")
		}
	}
}

func (o *Options) inAllocation() bool {
	getenv := func(name string) string {
		value, _ := rankenv.Lookup(o.environ, name)
		return value
	}
	job, _ := scheduler.Identify(getenv)
	return job != "" && scheduler.HasHosts(getenv)
}

// under returns a path within the folder that a variable names, or "" if that is not set.
func (o *Options) under(variable, name string) string {
	if dir, _ := rankenv.Lookup(o.environ, variable); dir != "" {
		return filepath.Join(dir, name)
	}
	return ""
}

// says reports whether a file holds more than comments.
func (o *Options) says(path string) (something bool) {
	o.eachLine(path, func(int, string) { something = true })
	return something
}

// eachLine calls each with the lines of a file that are no comments. The user has not
// asked golaunch to read it, so it may be absent, and no pipe or device is opened.
func (o *Options) eachLine(path string, each func(number int, line string)) {
	if path == "" || !hostlist.IsRegular(path) {
		return
	}
	err := hostlist.ReadFile("the settings in", path, func(r io.Reader) error {
		inComment := false
		return hostlist.RawLines(r, func(number int, line string) error {
			if line, inComment = skipBlockComments(line, inComment); line != "" && line[0] != '#' && !strings.HasPrefix(line, "//") {
				each(number, line)
			}
			return nil
		})
	})
	if err != nil {
		o.Warnings = append(o.Warnings, "cannot read "+err.Error())
	}
}

// skipBlockComments trims a line, and any /* */ at its start. Later on, those signs may be in a path.
func skipBlockComments(line string, inComment bool) (string, bool) {
	for {
		if !inComment {
			if line, inComment = strings.CutPrefix(strings.TrimSpace(line), "/*"); !inComment {
				return line, false
			}
		}
		_, rest, closed := strings.Cut(line, "*/")
		if !closed {
			return "", true
		}
		line, inComment = rest, false
	}
}
