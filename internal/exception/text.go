package exception

import (
	"strings"
	"unicode"
)

// span splits text after its leading runes that are in a class.
func span(text string, in func(rune) bool) (head, rest string) {
	rest = strings.TrimLeftFunc(text, in)
	return text[:len(text)-len(rest)], rest
}

// cutType splits "module.Name: message" or a bare "Name", as Python and Java
// print an exception.
func cutType(text string) (name, message string, ok bool) {
	name, rest := span(text, func(c rune) bool { return isAlphanumeric(c) || strings.ContainsRune("._$<>", c) })
	message, colon := strings.CutPrefix(rest, ":")
	if name == "" || isDigit(rune(name[0])) || rest != "" && !colon {
		return "", "", false
	}
	trimmed := strings.TrimLeftFunc(message, unicode.IsSpace)
	return name, trimmed, message == "" || trimmed != message
}

func containsAny(text string, parts ...string) bool {
	for _, part := range parts {
		if strings.Contains(text, part) {
			return true
		}
	}
	return false
}
