package cli

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/golaunch/golaunch/launcher"
)

// Output is what the flags ask of the ranks' output.
type Output struct {
	label      func(launcher.Source) string
	timestamp  bool
	plainFiles bool // only what is printed has labels

	Merge bool // stderr goes where stdout does

	// For stdout and stderr:
	Files  [2]Destination
	Silent [2]bool // it is not printed
}

// A Destination names the file for each rank's stream. Its zero value is none.
type Destination struct {
	Path   func(launcher.Source) string
	Dir    string // the folder that all the paths are under
	Shared bool   // several ranks have the same path

	KeepsEarlier bool // an earlier run's file is renamed, and not emptied
}

func rankLabel(s launcher.Source) string {
	if s.Job > 0 {
		return fmt.Sprintf("[%d,%d] ", s.Job, s.Rank)
	}
	return "[" + strconv.Itoa(s.Rank) + "] "
}

// tagLabel counts jobs from 1, as Open MPI does.
func tagLabel(s launcher.Source) string {
	return "[" + strconv.Itoa(s.Job+1) + "," + strconv.Itoa(s.Rank) + "]<" + streamName(s) + ">:"
}

func streamName(s launcher.Source) string {
	if s.Stderr {
		return "stderr"
	}
	return "stdout"
}

func now() string { return time.Now().Format("2006-01-02T15:04:05.000") }

// Labeller returns what starts each line, or nil.
func (out *Output) Labeller() func(launcher.Source) string {
	if out.label == nil && !out.timestamp {
		return nil
	}
	return func(s launcher.Source) (label string) {
		if out.timestamp {
			label = now() + " "
		}
		s.Stderr = s.Stderr && !out.Merge
		if out.label != nil {
			label += out.label(s)
		}
		return label
	}
}

// LabelsHosts reports whether labels differ by host.
func (out *Output) LabelsHosts() bool {
	return out.label != nil && out.label(launcher.Source{Host: "a"}) != out.label(launcher.Source{Host: "b"})
}

// FileLabeller is like Labeller, for the ranks' files.
func (out *Output) FileLabeller() func(launcher.Source) string {
	if out.plainFiles {
		return nil
	}
	return out.Labeller()
}

// parsePattern reads a text with Hydra's fields, of which it allows those given.
func parsePattern(pattern, fields string) (func(launcher.Source) string, error) {
	for i := 0; i < len(pattern); i++ {
		if pattern[i] != '%' {
			continue
		}
		i++
		if i == len(pattern) || !strings.Contains(fields+"%", pattern[i:i+1]) {
			return nil, fmt.Errorf("%q has a field that is not supported; use %%%s, or %%%% for a percent sign",
				pattern, strings.Join(strings.Split(fields, ""), ", %"))
		}
	}
	return func(s launcher.Source) string {
		var b strings.Builder
		for rest := pattern; ; rest = rest[1:] {
			text, after, found := strings.Cut(rest, "%")
			b.WriteString(text)
			if !found {
				return b.String()
			}
			rest = after
			switch rest[0] {
			case 'r':
				b.WriteString(strconv.Itoa(s.Rank))
			case 'h':
				b.WriteString(s.Host)
			case 'g':
				b.WriteString(strconv.Itoa(s.Job))
			case 't':
				b.WriteString(now())
			default:
				b.WriteByte('%')
			}
		}
	}, nil
}

func (o *Options) setLabel(pattern string) (err error) {
	o.Output.label, err = parsePattern(pattern, "rhgt")
	return err
}

// redirect sends stdout (0) or stderr (1) to files alone.
func (out *Output) redirect(stream int, pattern string) error {
	path, err := parsePattern(pattern, "rhg")
	if err != nil {
		return err
	}
	fixed, _, _ := strings.Cut(pattern, "%")
	shared := path(launcher.Source{Rank: 0}) == path(launcher.Source{Rank: 1})
	out.Files[stream], out.Silent[stream] = Destination{Path: path, Dir: filepath.Dir(fixed), Shared: shared}, true
	return nil
}

func (o *Options) setOutputDir(v string) error {
	dir, words := cutQualifiers(v)
	d := Destination{Dir: filepath.Clean(dir), Path: func(s launcher.Source) string {
		job := strconv.Itoa(s.Job + 1)
		if words["nojobid"] && s.Job == 0 { // a spawned rank would share its files
			job = ""
		}
		return filepath.Join(dir, job, "rank."+strconv.Itoa(s.Rank), streamName(s))
	}}
	o.Output.Files, o.Output.Silent = [2]Destination{d, d}, [2]bool{words["nocopy"], words["nocopy"]}
	return nil
}

// cutQualifiers takes Open MPI's from the end of a folder's name. Any other
// word after a colon is part of the name, as in a time. Files are always raw.
func cutQualifiers(v string) (dir string, words map[string]bool) {
	words = make(map[string]bool)
	for {
		i := strings.LastIndexByte(v, ':')
		list := strings.Split(strings.ToLower(v[i+1:]), ",")
		if i <= 0 || slices.ContainsFunc(list, func(word string) bool { return word != "nocopy" && word != "nojobid" && word != "raw" }) {
			return v, words
		}
		for _, word := range list {
			words[word] = true
		}
		v = v[:i]
	}
}

// warnOfMergedFile names a file for stderr that merging leaves unwritten.
func (o *Options) warnOfMergedFile() {
	out, errs := o.Output.Files[0], o.Output.Files[1]
	if o.Output.Merge && errs.Path != nil && (out.Path == nil || o.given["errfile-pattern"] && out.Path(launcher.Source{}) != errs.Path(launcher.Source{})) {
		o.warnOf("the file for stderr", "--merge-stderr-to-stdout sends that stream wherever stdout goes")
	}
}

func (o *Options) setOutput(v string) error {
	for item := range strings.SplitSeq(v, ",") {
		switch key, dir, _ := strings.Cut(item, "="); strings.ToLower(key) {
		case "tag":
			o.Output.label = tagLabel
		case "timestamp":
			o.Output.timestamp = true
		case "merge", "merge-stderr-to-stdout":
			o.Output.Merge = true
		case "dir", "directory":
			if dir == "" {
				return fmt.Errorf("%q names no folder; write dir=DIR", item)
			}
			_ = o.setOutputDir(dir) // it takes any name
		default:
			return fmt.Errorf("%q is not supported; choose from tag, timestamp, merge and dir=DIR", item)
		}
	}
	return nil
}
