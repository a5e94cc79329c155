package hostlist

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ReadFile passes a file to read. Its errors start with the file's kind and path.
func ReadFile(kind, path string, read func(io.Reader) error) error {
	err := WithFile(path, read)
	if pathErr, ok := err.(*fs.PathError); ok { //nolint:errorlint // a wrapped one is about another file
		err = fmt.Errorf("%w; check the path, which is read on this host", pathErr.Err)
	}
	if err != nil {
		return fmt.Errorf("%s %s: %w", kind, path, err)
	}
	return nil
}

// maxLines makes an endless file a quick error.
const maxLines = 4 * MaxHosts

// RawLines calls each with every line of a text, as any system's editor may
// have saved it. Its errors start with the line number.
func RawLines(r io.Reader, each func(number int, line string) error) error {
	lines := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(encoding.Nop.NewDecoder())))
	lines.Split(scanLines)
	n := 0
	for lines.Scan() {
		n++
		if n > maxLines {
			return fmt.Errorf("it has more than %d lines; is this the right file?", maxLines)
		}
		// Files that cat has joined keep their byte-order marks.
		if err := each(n, strings.TrimPrefix(lines.Text(), "\uFEFF")); err != nil {
			return fmt.Errorf("line %d: %w", n, err)
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("line %d is longer than %d KiB; is this the right file?", n+1, bufio.MaxScanTokenSize>>10)
	}
	return lines.Err()
}

// scanLines also ends a line at a lone CR, behind which a comment would
// otherwise swallow the rest of the file.
func scanLines(data []byte, atEOF bool) (int, []byte, error) {
	if i := bytes.IndexAny(data, "\r\n"); i >= 0 && i+1 < len(data) && data[i] == '\r' && data[i+1] != '\n' {
		return i + 1, data[:i], nil
	}
	return bufio.ScanLines(data, atEOF)
}

// Lines calls each with the words of every line that has any, after removing
// comments and the spaces around equals signs.
func Lines(r io.Reader, each func(words []string) error) error {
	return numberedLines(r, func(_ int, words []string) error { return each(words) })
}

func numberedLines(r io.Reader, each func(number int, words []string) error) error {
	inComment, opened := false, 0
	err := RawLines(r, func(n int, text string) error {
		if !inComment {
			opened = n
		}
		text, inComment = uncomment(text, inComment)
		text = strings.Join(strings.Fields(text), " ")
		text = strings.ReplaceAll(strings.ReplaceAll(text, " =", "="), "= ", "=")
		if text == "" {
			return nil
		}
		return each(n, strings.Split(text, " "))
	})
	if err == nil && inComment {
		return fmt.Errorf("line %d: a /* comment is never closed; end it with */", opened)
	}
	return err
}

// uncomment removes the comments of Open MPI's files: #, // and /* */.
func uncomment(line string, inComment bool) (string, bool) {
	var text strings.Builder
	for i := 0; i < len(line); i++ {
		switch rest := line[i:]; {
		case inComment && strings.HasPrefix(rest, "*/"), !inComment && strings.HasPrefix(rest, "/*"):
			inComment = !inComment
			text.WriteByte(' ')
			i++
		case inComment:
		case rest[0] == '#' || strings.HasPrefix(rest, "//"):
			return text.String(), false
		default:
			text.WriteByte(rest[0])
		}
	}
	return text.String(), inComment
}
