package exception

import "strings"

// Python has the same words, but does not quote the thread's name.
const javaHeading = `Exception in thread "`

func startsJava(lines []string, i int) bool { return strings.Contains(lines[i], javaHeading) }

func parseJava(lines []string) report {
	rest, _ := after(lines[0], javaHeading)
	thread, rest, _ := strings.Cut(rest, `" `)
	name, first, ok := cutType(rest)
	if !ok {
		return report{}
	}
	r := report{Exception: Exception{Type: name}}
	if thread != "main" {
		r.role = background
	}
	start := skip(lines, 1, func(line string) bool { return !hasAnyPrefix(line, "\tat ", javaCause) })
	r.Message, _ = freeForm(first, lines[1:start])
	if start == len(lines) {
		return r
	}
	// The message of a cause may have several lines too.
	inMessage := false
	for i := start; i < len(lines); i++ {
		if line := lines[i]; hasAnyPrefix(line, "\t", javaCause) {
			r.own, inMessage = i+1, !hasAnyPrefix(strings.TrimLeft(line, "\t"), "at ", "... ")
		} else if !inMessage {
			break
		}
	}
	r.Stack = join(lines[start:r.own])
	return r
}

const javaCause = "Caused by: "
