package exception

import (
	"slices"
	"strings"
)

// goThreadRule comes before each other thread's dump under GOTRACEBACK=crash, for which the runtime sends it SIGQUIT.
const goThreadRule = "-----"

func startsGo(lines []string, i int) bool {
	line, next := lines[i], at(lines, i+1)
	switch {
	case hasAnyPrefix(line, "panic: ", "fatal error: "):
		return true
	case strings.HasPrefix(line, "SIG"):
		return strings.HasPrefix(next, "PC=") && at(lines, i-2) != goThreadRule
	}
	// After an unfinished line, only what follows tells a panic from a log.
	return !isIndented(line) && containsAny(line, "panic: ", "fatal error: ") &&
		(strings.HasPrefix(next, "[signal ") || next == "" && strings.HasPrefix(at(lines, i+2), "goroutine "))
}

func parseGo(lines []string) report {
	var r report
	if message, ok := after(lines[0], "fatal error: "); ok && !strings.HasPrefix(lines[0], "panic: ") {
		r.Type, r.Message = "fatal error", message
	} else if message, ok := after(lines[0], "panic: "); ok {
		r.Type, r.Message = "panic", message
	} else { // a signal, which C code may have raised
		r.Type, r.Message, _ = strings.Cut(lines[0], ": ")
		r.role = followUp
	}
	// The runtime indents further lines, and panics raised while panicking.
	i := skip(lines, 1, isIndented)
	r.Message = join([]string{r.Message, strings.ReplaceAll(strings.Join(lines[1:i], "\n")+"\n", "\t", "")})

	// Nothing runs after the dump, so its last frame ends the report.
	start := skip(lines, i, func(line string) bool { return !hasAnyPrefix(line, "goroutine ", "runtime stack:") })
	r.own = i
	for j := start; j < len(lines) && j < max(r.own, start)+maxGoGap; j++ {
		if strings.HasPrefix(lines[j], "\t") {
			r.own = j + 1
		}
	}
	if start < r.own {
		r.Stack = join(lines[start:r.own])
	}
	if slices.Contains(lines[r.own:], goThreadRule) {
		r.own = len(lines)
	}
	return r
}

// maxGoGap is more lines than lie between two frames of a dump.
const maxGoGap = 8
