package cli

import (
	"cmp"
	"errors"
	"io"
	"strings"
	"unicode"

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
		var continued strings.Builder
		err := hostlist.RawLines(r, func(_ int, line string) error {
			if start, ok := strings.CutSuffix(line, `\`); ok && !strings.HasPrefix(strings.TrimSpace(line), "#") {
				continued.WriteString(start)
				return nil
			}
			words, err := splitWords(continued.String() + line)
			continued.Reset()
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
		case continued.Len() > 0:
			return errors.New("its last line ends with a backslash; remove that")
		case len(o.segments) == 0 || o.trailingFlags:
			return errors.New(`it does not end with a program; write each line as in "-n 2 ./program"`)
		}
		return nil
	})
}

// splitWords splits a line as a shell would, but expands nothing.
func splitWords(line string) ([]string, error) {
	var (
		words           []string
		word            strings.Builder
		quote           byte
		inWord, escaped bool
	)
	endWord := func() {
		if inWord {
			words = append(words, word.String())
		}
		word.Reset()
		inWord = false
	}
	for i, c := range []byte(line) {
		switch {
		case escaped:
			word.WriteByte(c)
			escaped = false
		case c == '\\' && i+1 < len(line) && (quote == 0 || quote == '"' && strings.IndexByte(`"\$`, line[i+1]) >= 0):
			escaped, inWord = true, true
		case quote != 0 && c == quote:
			quote = 0
		case quote != 0:
			word.WriteByte(c)
		case c == '"' || c == '\'':
			quote, inWord = c, true
		case c == '#' && !inWord:
			return words, nil
		case c <= unicode.MaxASCII && unicode.IsSpace(rune(c)):
			endWord()
		default:
			word.WriteByte(c)
			inWord = true
		}
	}
	if quote != 0 {
		return nil, errors.New("a quote is never closed; close it, or put a backslash before it")
	}
	endWord()
	return words, nil
}
