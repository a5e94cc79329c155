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

func hasAnyPrefix(text string, prefixes ...string) bool {
	for _, prefix := range prefixes {
		if strings.HasPrefix(text, prefix) {
			return true
		}
	}
	return false
}

// after returns what follows the first of the markers that is in line.
func after(line string, markers ...string) (rest string, ok bool) {
	for _, marker := range markers {
		if _, rest, ok := strings.Cut(line, marker); ok {
			return rest, true
		}
	}
	return "", false
}

// at returns lines[i], or nothing if there is no such line.
func at(lines []string, i int) string {
	if i < 0 || i >= len(lines) {
		return ""
	}
	return lines[i]
}

// skip returns the index of the first line from i on that is not of a kind.
func skip(lines []string, i int, is func(line string) bool) int {
	for i < len(lines) && is(lines[i]) {
		i++
	}
	return min(i, len(lines))
}

func join(lines []string) string { return strings.Trim(strings.Join(lines, "\n"), "\n") }

func firstLine(text string) string {
	first, _, _ := strings.Cut(text, "\n")
	return first
}

func isIndented(line string) bool { return hasAnyPrefix(line, " ", "\t") }

// freeForm returns a message that begins with first and goes on in more, and
// the number of those that it takes. Nothing marks the end of such a message,
// so it runs until a line that is plainly something else, and that no colon announces.
func freeForm(first string, more []string) (message string, n int) {
	for last := first; n < len(more) && (!isLog(more[n]) || strings.HasSuffix(last, ":")); n++ {
		last = more[n]
	}
	return strings.TrimSpace(first + "\n" + strings.Join(more[:n], "\n")), n
}

// isLog reports whether a line starts as those of loggers and libraries do.
func isLog(line string) bool {
	if rest, ok := strings.CutPrefix(line, "["); ok {
		// A tag holds a time or a pid, unlike the rows of an array.
		tag, _, _ := strings.Cut(rest, "]")
		if containsAny(tag, ":", "INFO", "WARN", "ERROR", "DEBUG") || strings.Contains(line, " UCX ") {
			return true
		}
	}
	// A date or a time, or the severity and date of glog: "W1225 ".
	number, rest := span(strings.TrimLeft(line, "IWEF"), isDigit)
	switch {
	case len(number) == 4 && hasAnyPrefix(rest, "-", "/"),
		len(number) == 2 && strings.HasPrefix(rest, ":"),
		(len(number) == 4 || len(number) == 8) && !isDigit(rune(line[0])):
		return true
	}
	return hasAnyPrefix(line, "INFO", "WARN", "ERROR", "DEBUG", openMPIRule, sanitizerRule,
		"  what():", "Aborted", "Segmentation fault", "Task exception was never retrieved", hydraFooter) ||
		containsAny(line, "Warning: ", " NCCL INFO ", " NCCL WARN ", "%|")
}
