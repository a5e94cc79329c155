package cli

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
)

// maxContinued limits the lines that backslashes join, in bytes.
const maxContinued = 16 << 20

// splitWords splits a line as a shell would, but expands nothing.
func splitWords(line string) ([]string, error) {
	var s splitter
	if s.add(line) {
		s.write('\\')
	}
	return s.end()
}

// A splitter splits text into words as a shell would, but expands nothing.
type splitter struct {
	words  []string
	word   []byte
	inWord bool
	quote  byte

	continued bool // the last line has ended with a backslash
	size      int
}

// addLine adds a line of a file.
func (s *splitter) addLine(line string) error {
	if s.size += len(line); s.size > maxContinued {
		return fmt.Errorf("the lines that backslashes join here are longer than %d MiB together; write one program a line", maxContinued>>20)
	}
	text := strings.TrimRight(line, " \t")
	if s.continued = s.add(text); s.continued && text != line {
		return errors.New("spaces follow its last backslash; remove them to continue on the next line, or put them in quotes")
	}
	return nil
}

// add reports whether text ends with a backslash that is neither escaped nor in a comment.
func (s *splitter) add(text string) (backslash bool) {
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\' && i+1 == len(text):
			return true
		case c == '\\' && (s.quote == 0 || s.quote == '"' && strings.IndexByte(`"\$`, text[i+1]) >= 0):
			i++
			s.write(text[i])
		case s.quote != 0 && c == s.quote:
			s.quote = 0
		case s.quote != 0:
			s.write(c)
		case c == '"' || c == '\'':
			s.quote, s.inWord = c, true
		case c == '#' && !s.inWord:
			return false
		case c <= unicode.MaxASCII && unicode.IsSpace(rune(c)):
			s.endWord()
		default:
			s.write(c)
		}
	}
	return false
}

func (s *splitter) write(c byte) { s.word, s.inWord = append(s.word, c), true }

func (s *splitter) endWord() {
	if s.inWord {
		s.words = append(s.words, string(s.word))
	}
	s.word, s.inWord = s.word[:0], false
}

// end returns the words, and makes s ready for more text.
func (s *splitter) end() ([]string, error) {
	if s.quote != 0 {
		return nil, errors.New("a quote is never closed; close it, or put a backslash before it")
	}
	s.endWord()
	words := s.words
	*s = splitter{}
	return words, nil
}
