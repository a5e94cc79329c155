package exception

import "strings"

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
	message, _ := freeForm(first, lines[end+1:])
	message, _, _ = strings.Cut(message, "\n\n")
	message = strings.ReplaceAll(message, "\n", " ") // it is wrapped to the box's width
	stack := []string{traceback}
	for _, line := range lines[1:end] {
		// Frames start at the edge, and their source further in or with a mark.
		if text := strings.TrimPrefix(line, "│ "); !hasAnyPrefix(text, " ", "❱", "│", "╭", "╰") {
			stack = append(stack, "  "+strings.TrimRight(text, " │"))
		}
	}
	return report{Exception: Exception{name, message, join(append(stack, lines[end]))}, own: end + 1}
}
