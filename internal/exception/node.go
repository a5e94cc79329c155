package exception

import (
	"slices"
	"strings"
)

const nodeFrame = "    at "

// startsNode looks for the caret with which Node.js points at the source of an uncaught error.
func startsNode(lines []string, i int) bool {
	return strings.HasPrefix(at(lines, i+1), nodeFrame) && at(lines, i-1) == "" && strings.HasSuffix(at(lines, i-2), "^")
}

func parseNode(lines []string) report {
	name, message, _ := strings.Cut(lines[0], ": ")
	end := slices.IndexFunc(lines, func(line string) bool { return strings.HasPrefix(line, "Node.js v") })
	if end < 1 {
		return report{}
	}
	r := report{Exception: Exception{name, message, join(lines[1:end])}, own: end + 1, catcher: aFunction}
	if join(lines[end+1:]) != "" {
		r.role = background // it may be a child's, which the program quotes
	}
	return r
}
