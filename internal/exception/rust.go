package exception

import "strings"

func startsRust(lines []string, i int) bool {
	rest, ok := after(lines[i], "thread '")
	return ok && containsAny(rest, " panicked at ", " has overflowed its stack")
}

func parseRust(lines []string) report {
	r := report{Exception: Exception{Type: "panic"}}
	if !strings.Contains(lines[0], "thread 'main'") {
		r.role = background
	}
	place, ok := after(lines[0], " panicked at ")
	if !ok {
		return report{Exception: Exception{Type: "fatal runtime error", Message: "stack overflow"}}
	}
	end := skip(lines, 1, func(line string) bool { return !hasAnyPrefix(line, "note: run with ", "stack backtrace:") })
	if first, old := strings.CutPrefix(place, "'"); old {
		// Before Rust 1.73: panicked at 'message', file:line:column
		r.Message, _ = freeForm(first, lines[1:end])
		if i := strings.LastIndex(r.Message, "', "); i >= 0 {
			place, _, _ = strings.Cut(r.Message[i+len("', "):], "\n")
			r.Message = r.Message[:i]
		}
	} else if end > 1 {
		r.Message, _ = freeForm(lines[1], lines[2:end])
	}
	r.Stack = "at " + strings.TrimSuffix(place, ":")
	if at(lines, end) == "stack backtrace:" {
		r.own = skip(lines, end+1, isIndented)
		r.Stack += "\n" + join(lines[end:r.own])
	}
	// These only pass on an earlier panic.
	if containsAny(r.Message, "value: Any { .. }", "PoisonError", "JoinError::Panic", "a scoped thread panicked",
		"panic in a function that cannot unwind", "panic in a destructor during cleanup") {
		r.role = followUp
	}
	return r
}
