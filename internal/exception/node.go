package exception

import (
	"slices"
	"strings"
)

const nodeFrame = "    at "

// startsNode looks for the caret with which Node.js points at the source of an uncaught error.
func startsNode(lines []string, i int) bool {
	return at(lines, i-1) == "" && strings.HasSuffix(at(lines, i-2), "^") && !isIndented(lines[i]) && nodeStack(lines[i:]) > 0
}

// nodeStack returns the index of the first frame, which follows the message, or -1.
func nodeStack(lines []string) int {
	const maxMessage = 60 // lines, as of the difference that assert prints
	return slices.IndexFunc(lines[:min(len(lines), maxMessage)], func(line string) bool { return strings.HasPrefix(line, nodeFrame) })
}

func parseNode(lines []string) report {
	stack := nodeStack(lines)
	end := slices.IndexFunc(lines, func(line string) bool { return strings.HasPrefix(line, "Node.js v") })
	if stack < 1 || end < stack {
		return report{}
	}
	name, message, _ := strings.Cut(lines[0], ": ")
	message = join(append([]string{message}, lines[1:stack]...))
	r := report{Exception: Exception{strings.TrimSuffix(name, ":"), message, join(lines[stack:end])}, own: end + 1, catcher: aFunction}
	if join(lines[end+1:]) != "" {
		r.role = background // it may be a child's, which the program quotes
	}
	return r
}
