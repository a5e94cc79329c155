package exception

import (
	"strings"
	"unicode/utf8"
)

// Python's library rich draws a traceback in a box. Programs built on typer do so unasked.

func startsRich(lines []string, i int) bool {
	return strings.HasPrefix(lines[i], "╭") && strings.Contains(lines[i], strings.TrimSuffix(traceback, ":"))
}

func parseRich(lines []string) report {
	end := skip(lines, 1, func(line string) bool { return hasAnyPrefix(line, "│", "╰") })
	name, first, ok := cutType(at(lines, end))
	if !ok {
		return report{}
	}
	own := end + 1
	for width := utf8.RuneCountInString(lines[0]); wraps(lines[own-1], at(lines, own), width); {
		own++
	}
	first = strings.TrimSpace(first + " " + strings.Join(lines[end+1:own], " "))
	message, _ := freeForm(first, lines[own:])
	stack := []string{traceback}
	for _, line := range lines[1:end] {
		// Frames start at the edge, and their source further in or with a mark.
		if text := strings.TrimPrefix(line, "│ "); !hasAnyPrefix(text, " ", "❱", "│", "╭", "╰") {
			stack = append(stack, "  "+strings.TrimRight(text, " │"))
		}
	}
	r := report{Exception: Exception{name, message, join(append(stack, name+": "+first))}, own: own, catcher: unlessLogged}
	if isImportError(name) {
		r.catcher = aFunction
	}
	return r
}

// wraps reports whether next goes on from a line on which its first word had no room.
func wraps(line, next string, width int) bool {
	word, _, _ := strings.Cut(next, " ")
	return word != "" && utf8.RuneCountInString(line+" "+word) > width
}
