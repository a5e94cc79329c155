package bootstrap

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"
)

const (
	// marker starts each of the script's lines. It need not start a line of
	// the stream, because a start-up file may print without a final newline.
	marker = "golaunch-boot: "

	maxOutput = 1 << 20 // all that a login may print before the daemon runs
	maxQuoted = 200     // how much of it an error repeats
)

// A lineReader picks the script's lines out of a login's output.
type lineReader struct {
	r     io.Reader
	total int
}

// next returns the next line, without its marker and with only printable
// characters. It reads a byte at a time, since whatever follows the script's
// last line belongs to the daemon.
func (l *lineReader) next() (string, error) {
	var (
		text  []byte
		start = -1 // where the line begins in text, once the marker is seen
		b     [1]byte
	)
	for ; l.total < maxOutput; l.total++ {
		if _, err := io.ReadFull(l.r, b[:]); err != nil {
			if errors.Is(err, io.EOF) {
				return "", fmt.Errorf("the login ended before the daemon started%s: %w", lastLines(text), err)
			}
			return "", fmt.Errorf("waiting for the daemon to start%s: %w", lastLines(text), err)
		}
		if start >= 0 && b[0] == '\n' {
			return printable(text[start:]), nil
		}
		text = append(text, b[0])
		if start < 0 && bytes.HasSuffix(text, []byte(marker)) {
			start = len(text)
		}
	}
	return "", fmt.Errorf("the login printed over %d MiB before the daemon started; make the shell's start-up files quiet", maxOutput>>20)
}

// nextAfter is like next, but passes over up to limit lines that say skipped.
// They do not count as the login's output.
func (l *lineReader) nextAfter(skipped string, limit int64) (string, error) {
	for ; ; limit-- {
		line, err := l.next()
		if line != skipped || limit == 0 {
			return line, err
		}
		l.total -= len(marker) + len(line)
	}
}

// lastLines quotes the end of a login's output, which is where a locked
// account or a forced command explains itself.
func lastLines(text []byte) string {
	text = bytes.TrimSpace(text)
	if len(text) == 0 {
		return ""
	}
	return fmt.Sprintf(" (it printed %q)", text[max(0, len(text)-maxQuoted):])
}

func printable(text []byte) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return '?'
	}, string(text))
}
