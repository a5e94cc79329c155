package cli

import (
	"cmp"
	"errors"
	"io"

	"github.com/golaunch/golaunch/internal/hostlist"
)

// readAppFile reads a segment from each line of the file of --app. The flags
// on the command line then hold for all of them.
func (o *Options) readAppFile() error {
	outer := o.segment
	if len(o.segments) > 0 || outer.Ranks > 0 {
		return errors.New("an app file names the programs and their ranks; move -n and the program from the command line into it")
	}
	o.Job.ForceEnv = append(o.Job.ForceEnv, outer.ForceEnv...)
	o.Job.Dir = cmp.Or(outer.Dir, o.Job.Dir)
	o.common.hostLists = append(o.common.hostLists, outer.hostLists...)
	o.common.hostFiles = outer.hostFiles
	o.mapping.outer = outer.choices
	o.segment, o.trailingFlags = segment{}, false

	path, report := o.appFile, o.Report
	o.appFile = ""
	return hostlist.ReadFile("app file", path, func(r io.Reader) error {
		var split splitter
		err := hostlist.RawLines(r, func(_ int, line string) error {
			if err := split.addLine(line); err != nil || split.continued {
				return err
			}
			words, err := split.end()
			if err == nil {
				err = o.parseSegments(words)
			}
			if o.appFile != "" || o.question != "" || o.Report != report {
				return errors.New("--app, --report, --help and their like belong on the command line; move them there")
			}
			return err
		})
		switch {
		case err != nil:
			return err
		case split.continued:
			return errors.New("its last line ends with a backslash; remove that")
		case len(o.segments) == 0 || o.trailingFlags:
			return errors.New(`it does not end with a program; write each line as in "-n 2 ./program"`)
		}
		return nil
	})
}
