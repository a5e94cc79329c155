package exception

import (
	"strings"
	"unicode"
)

// Same reports whether a and b are alike but for numbers such as ranks, pids,
// addresses and ports. Stacks are not compared: ranks reach one mistake by
// different paths, and the stack of one of them is enough to find it.
func Same(a, b Exception) bool {
	return a.Type == b.Type && Key(a.Message) == Key(b.Message)
}

// Key returns text with each number replaced by "#" and each run of white
// space by one blank, since numbers are often padded to a width.
func Key(text string) string {
	var key strings.Builder
	for _, field := range strings.Fields(text) {
		if key.Len() > 0 {
			key.WriteByte(' ')
		}
		for field != "" {
			var word, marks string
			word, field = span(field, isAlphanumeric)
			marks, field = span(field, func(c rune) bool { return !isAlphanumeric(c) })
			key.WriteString(maskNumbers(word))
			key.WriteString(marks)
		}
	}
	return key.String()
}

func maskNumbers(word string) string {
	digits, prefixed := strings.CutPrefix(word, "0x")
	if _, rest := span(digits, isHex); rest == "" && (prefixed || strings.ContainsFunc(digits, isDigit)) {
		return "#"
	}
	// Ranks and hosts are numbered within words: "rank3", "node12".
	var masked strings.Builder
	for word != "" {
		var letters, number string
		letters, word = span(word, func(c rune) bool { return !isDigit(c) })
		number, word = span(word, isDigit)
		masked.WriteString(letters)
		if number != "" {
			masked.WriteByte('#')
		}
	}
	return masked.String()
}

func isDigit(c rune) bool        { return '0' <= c && c <= '9' }
func isHex(c rune) bool          { return isDigit(c) || 'a' <= c && c <= 'f' || 'A' <= c && c <= 'F' }
func isAlphanumeric(c rune) bool { return isDigit(c) || unicode.IsLetter(c) }
