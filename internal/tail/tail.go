// Package tail keeps the end of a stream of text, to quote in an error.
package tail

import (
	"regexp"
	"strings"
	"sync"
	"unicode"
)

// A Buffer is a writer that keeps the last bytes written to it.
// It is safe for concurrent use.
type Buffer struct {
	mu    sync.Mutex
	data  []byte
	limit int
}

// New returns a buffer that keeps limit bytes.
func New(limit int) *Buffer { return &Buffer{limit: limit} }

// Write never fails.
func (b *Buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	last := p[max(0, len(p)-b.limit):]
	// Twice the limit makes moving the old bytes rare.
	if len(b.data)+len(last) > 2*b.limit {
		b.data = append(b.data[:0], b.data[len(b.data)-(b.limit-len(last)):]...)
	}
	b.data = append(b.data, last...)
	return len(p), nil
}

// String returns the kept text, made safe by [Clean].
func (b *Buffer) String() string { return Clean(b.Raw()) }

// Raw returns the kept bytes as they were written, for a parser.
func (b *Buffer) Raw() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return string(b.data[max(0, len(b.data)-b.limit):])
}

// Lines returns the last n lines that are not blank.
func (b *Buffer) Lines(n int) []string { return Lines(b.String(), n) }

// Lines returns the last n lines of text that are not blank.
func Lines(text string, n int) []string {
	var lines []string
	for line := range strings.Lines(text) {
		line = strings.TrimRightFunc(line, unicode.IsSpace)
		if line != "" {
			lines = append(lines, line)
		}
	}
	return lines[max(0, len(lines)-n):]
}

// escapes matches terminal sequences: CSI, the string commands such as OSC,
// and the short ones. It is compiled on demand, since most runs never need it.
var escapes = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~])`)
})

// Clean returns text as valid UTF-8 with no terminal control codes.
// A carriage return, as a progress bar uses it, ends a line.
func Clean(text string) string {
	if strings.Contains(text, "\x1b") {
		text = escapes().ReplaceAllString(text, "")
	}
	return strings.Map(func(c rune) rune {
		switch {
		case c == '\r':
			return '\n'
		case c != '\n' && c != '\t' && (unicode.IsControl(c) || unicode.Is(unicode.Bidi_Control, c)):
			return -1
		}
		return c
	}, strings.ToValidUTF8(strings.ReplaceAll(text, "\r\n", "\n"), "\uFFFD"))
}

// Reset forgets the text, and frees its memory.
func (b *Buffer) Reset() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.data = nil
}
