// Package exception tells why a process died, from what it left behind.
//
// Nearly every runtime writes a report to stderr before it ends a process, so
// [Find] works on unmodified programs. A program that wants to be exact writes
// an error file, for [ReadFile]. When many ranks fail, [IsConsequence] tells
// the victims from the culprit, and [Same] folds those that failed alike.
//
// The reports were written for people and have no grammar, so all of this is
// best effort. It decides what a user is told, never whether a rank failed.
package exception

import "unicode/utf8"

// An Exception is the error that ended a process. The zero value means none.
type Exception struct {
	Type    string // "KeyError", "std::runtime_error", "panic"
	Message string // may have several lines
	Stack   string // as the runtime printed it, if it did
}

// Every failed rank sends its exception to the head, so the parts are bounded.
const (
	maxType    = 512
	maxMessage = 4 << 10
	maxStack   = 32 << 10
)

func (e Exception) bounded() Exception {
	return Exception{shorten(e.Type, maxType), shorten(e.Message, maxMessage), shorten(e.Stack, maxStack)}
}

// shorten drops the middle of a text that is over limit bytes. Both ends stay
// because Python prints the innermost frame last, and the others first.
func shorten(text string, limit int) string {
	const gap = " [...] "
	if len(text) <= limit {
		return text
	}
	half := (limit - len(gap)) / 2
	i, j := half, len(text)-half
	for i > 0 && !utf8.RuneStart(text[i]) {
		i--
	}
	for j < len(text) && !utf8.RuneStart(text[j]) {
		j++
	}
	return text[:i] + gap + text[j:]
}
