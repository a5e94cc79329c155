package terminal

import (
	"bytes"
	"io"
	"regexp"
	"slices"
	"sync"
)

// maxPrompt is the longest unfinished line that is shown again.
const maxPrompt = 1 << 10

// A Screen shares a terminal between a process that has borrowed it and writers of
// plain lines. Those go above the process's unfinished line, which is mostly a prompt
// and what has been typed at it. The terminal must turn "\n" into "\r\n".
type Screen struct {
	w       io.Writer
	columns func() int

	mu            sync.Mutex
	prompt        []byte // the process's unfinished line, cut off beyond maxPrompt
	shown         bool   // the cursor is in that
	othersMidLine bool   // or else in a line of the others
	afterReturn   bool   // the process's last byte was "\r"
	bar           []byte // the others' progress bar, which is held back while it would hide the prompt
}

// NewScreen returns a screen that writes the process's output to w.
func NewScreen(w io.Writer) *Screen {
	return &Screen{w: w, columns: func() int { return int(size().Columns) }}
}

// Write shows what the process has written to its own terminal.
func (s *Screen) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var out []byte
	if s.othersMidLine {
		out = append(out, '\n')
	}
	if !s.shown {
		out = append(out, s.prompt...)
	}
	for i, b := range p {
		switch {
		case b == '\r' && i+1 < len(p) && p[i+1] == '\n':
		case b == '\n' && !s.afterReturn:
			out = append(out, '\v') // a line down, in the same column
		default:
			out = append(out, b)
		}
		if s.afterReturn = b == '\r'; b == '\n' {
			s.prompt = s.prompt[:0]
		} else if len(s.prompt) <= maxPrompt {
			s.prompt = append(s.prompt, b)
		}
		if (b == 'H' || b == 'J' || b == 'c') && endsWithClear(s.prompt) {
			s.prompt = s.prompt[:0]
		}
	}
	s.shown, s.othersMidLine = true, false
	if _, err := s.w.Write(out); err != nil {
		return 0, err
	}
	return len(p), nil
}

// endsWithClear knows the control codes of clear, reset and Ctrl-L. To repeat
// them with a prompt would erase the lines above it.
func endsWithClear(text []byte) bool {
	switch string(text[max(bytes.LastIndexByte(text, '\x1b'), 0):]) {
	case "\x1b[H", "\x1b[2J", "\x1b[3J", "\x1bc":
		return true
	}
	return false
}

// EndLine follows the last output of a process.
func (s *Screen) EndLine() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.shown && len(s.prompt) > 0 && !s.afterReturn {
		_, _ = io.WriteString(s.w, "\n") // the next writer meets any error
	}
	if len(s.bar) > 0 {
		_, _ = s.w.Write(s.bar) // likewise
		s.othersMidLine = true
	}
	s.prompt, s.bar, s.shown = nil, nil, false
}

// Others returns a writer that passes lines on to w, which is the same terminal.
func (s *Screen) Others(w io.Writer) io.Writer { return others{s, w} }

type others struct {
	*Screen
	w io.Writer
}

func (o others) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	text := o.holdBar(slices.Concat(o.bar, p))
	if len(text) == 0 {
		return len(p), nil
	}
	out := append(o.hidePrompt(), text...)
	o.othersMidLine = text[len(text)-1] != '\n'
	if o.shown = !o.othersMidLine; o.shown {
		out = append(out, o.prompt...)
	}
	if _, err := o.w.Write(out); err != nil {
		return 0, err
	}
	return len(p), nil
}

// holdBar returns the part of the others' text that is to be shown now.
func (s *Screen) holdBar(text []byte) []byte {
	s.bar = nil
	start := bytes.LastIndexByte(text, '\n') + 1
	line := text[start:]
	// Nested bars move between rows, which would be other ones by the time that they are shown.
	if !s.shown || len(s.prompt) == 0 || s.afterReturn || !bytes.ContainsRune(line, '\r') || leavesRow().Match(line) {
		return text
	}
	latest := line[max(0, bytes.LastIndexByte(bytes.TrimRight(line, "\r"), '\r')):]
	if len(latest) > maxPrompt {
		return text
	}
	s.bar = bytes.Clone(latest)
	return text[:start]
}

// leavesRow finds the control codes that move the cursor to another row, or ask where it is.
var leavesRow = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\x1b(\[[0-9;]*[ABEFHdfu]|\[6n|[8M])`) })

// hidePrompt returns what takes the cursor to the start of an empty line.
func (s *Screen) hidePrompt() []byte {
	if !s.shown || len(s.prompt) == 0 {
		return nil
	}
	// A row can be erased and written again. What involves another row must stay as it is.
	if len(s.prompt) < min(s.columns(), maxPrompt) && !leavesRow().Match(s.prompt) {
		return []byte("\r\x1b[K")
	}
	s.prompt = s.prompt[:0]
	return []byte("\n")
}
