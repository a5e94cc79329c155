package exception

import (
	"strings"
)

// A summary is what a tool that runs a program prints after that has ended.
type summary struct{ starts, continues func(line string) bool }

func startingWith(prefixes ...string) func(string) bool {
	return func(line string) bool { return hasAnyPrefix(line, prefixes...) }
}

var summaries = []summary{
	{ // GNU time
		startingWith("Command exited with non-zero status ", "Command terminated by signal "),
		func(line string) bool {
			return strings.HasPrefix(line, "\t") || containsAny(line, "elapsed ", "pagefaults ")
		},
	},
	{startingWith("real\t", "real "), startingWith("user\t", "sys\t", "user ", "sys ")}, // a shell's time
	{startingWith(" Performance counter stats for "), isIndented},
	{startingWith("% time     seconds "), startingWith(" ", "------ ", "100.00 ")}, // strace -c
	{ // valgrind, unless it has found errors
		func(line string) bool { return containsAny(line, "== HEAP SUMMARY:", "== Events    :") },
		func(line string) bool {
			return strings.HasPrefix(line, "==") && (!strings.Contains(line, "ERROR SUMMARY") || strings.Contains(line, ": 0 errors"))
		},
	},
}

// WithoutSummary returns stderr up to a profiler's closing summary, which would pass for the program's last words.
func WithoutSummary(stderr string) string {
	for _, s := range summaries {
		for rest, followed := stderr, false; rest != ""; {
			start := strings.LastIndexByte(strings.TrimSuffix(rest, "\n"), '\n') + 1
			line := strings.TrimSuffix(rest[start:], "\n")
			if rest = rest[:start]; followed && s.starts(line) {
				return rest
			} else if line != "" && !s.continues(line) {
				break
			}
			followed = followed || line != ""
		}
	}
	return stderr
}
