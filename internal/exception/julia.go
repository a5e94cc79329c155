package exception

import (
	"cmp"
	"slices"
	"strings"
)

const (
	juliaStack = "Stacktrace:"
	juliaPlace = "in expression starting at "
	juliaLoad  = "LoadError: " // once for each file that was being included
)

func startsJulia(lines []string, i int) bool {
	rest, ok := strings.CutPrefix(lines[i], "ERROR: ")
	return ok && (strings.HasPrefix(rest, juliaLoad) || at(lines, i+1) == juliaStack)
}

func parseJulia(lines []string) report {
	first := strings.TrimPrefix(lines[0], "ERROR: ")
	for strings.HasPrefix(first, juliaLoad) {
		first = first[len(juliaLoad):]
	}
	name, message, ok := cutType(first)
	if !ok || !isErrorName(name) {
		name, message = "ErrorException", first // that of error("text"), which prints no name
	}
	stack := slices.IndexFunc(lines, func(line string) bool { return strings.TrimSpace(line) == juliaStack })
	if stack < 0 {
		return report{Exception: Exception{Type: name, Message: message}}
	}
	more := strings.TrimSpace(join(lines[1:stack]))
	end := skip(lines, stack, func(line string) bool {
		return line == "" || isIndented(line) || hasAnyPrefix(line, juliaStack, juliaPlace, "caused by: ")
	})
	return report{Exception: Exception{name, strings.TrimSpace(message + "\n" + more), join(lines[stack+1 : end])}, own: end}
}

// juliaSignal reads a line such as "[8547] signal 11 (1): Segmentation fault".
func juliaSignal(line string) (name string, ok bool) {
	if rest, found := strings.CutPrefix(line, "["); found {
		if pid, rest := span(rest, isDigit); pid != "" && strings.HasPrefix(rest, "] signal ") {
			return after(rest, ": ")
		}
	}
	return "", false
}

func startsJuliaSignal(lines []string, i int) bool {
	_, ok := juliaSignal(lines[i])
	return ok
}

// parseJuliaSignal also takes the fifty lines with which Julia answers SIGTERM, so that they hide no earlier error.
func parseJuliaSignal(lines []string) report {
	name, _ := juliaSignal(lines[0])
	end := cmp.Or(1+slices.IndexFunc(lines, func(line string) bool { return strings.HasPrefix(line, "Allocations: ") }), 1)
	r := report{Exception: Exception{signal, name, join(lines[1:end])}, role: followUp, own: end}
	if hasAnyPrefix(name, "Terminated", "Interrupt", "Quit", "User defined") {
		r.role = ignored
	}
	return r
}
