package exception

import "strings"

// A summary is what a tool that runs a program prints after that has ended.
// Its functions know its first line, any later one, and its last.
type summary struct{ starts, continues, ends func(line string) bool }

func startingWith(prefixes ...string) func(string) bool {
	return func(line string) bool { return hasAnyPrefix(line, prefixes...) }
}

func containing(parts ...string) func(string) bool {
	return func(line string) bool { return containsAny(line, parts...) }
}

// timeSignal is worth keeping, since time itself exits with a code.
const timeSignal = "Command terminated by signal "

func startsGNUTime(line string) bool {
	rest := strings.TrimLeft(line, "0123456789.")
	return rest != line && strings.HasPrefix(rest, "user ") || strings.HasPrefix(line, "\tCommand being timed: ")
}

func isOfGNUTime(line string) bool {
	return strings.HasPrefix(line, "\t") || containsAny(line, "elapsed ", "pagefaults ")
}

func endsGNUTime(line string) bool { return containsAny(line, "Exit status: ", "pagefaults ") }

var summaries = []summary{
	{startingWith("Command exited with non-zero status ", timeSignal), isOfGNUTime, endsGNUTime},
	{startsGNUTime, isOfGNUTime, endsGNUTime}, // after a code of 0
	{ // a shell's time
		startingWith("real\t", "real "), startingWith("user\t", "sys\t", "user ", "sys "),
		func(line string) bool {
			return strings.HasPrefix(line, "sys") && strings.Trim(line[3:], " \t0123456789.,ms") == ""
		},
	},
	{startingWith(" Performance counter stats for "), isIndented, containing(" seconds sys", " seconds time elapsed")},
	{startingWith("% time     seconds "), startingWith(" ", "------ ", "100.00 "), startingWith("100.00 ")}, // strace -c
	{ // valgrind, unless it has found errors
		containing("== HEAP SUMMARY:", "== Events    :"), startingWith("=="),
		containing("== ERROR SUMMARY: 0 errors", " refs: ", " miss rate: ", "== Mispred rate: "),
	},
	{containing("== I   refs: "), startingWith("=="), containing(" refs: ", " miss rate: ", "== Mispred rate: ")}, // cachegrind
}

// WithoutSummary returns stderr up to a profiler's closing summary, which would pass for the program's last words.
func WithoutSummary(stderr string) string {
	before, last := cutLastLine(strings.TrimRight(stderr, "\n"))
	for _, s := range summaries {
		if !s.ends(last) {
			continue
		}
		for rest, line := before, last; rest != "" && (line == "" || s.continues(line)); {
			if rest, line = cutLastLine(rest); strings.HasPrefix(line, timeSignal) {
				return rest + line + "\n"
			} else if s.starts(line) {
				return rest
			}
		}
		if s.starts(last) && s.continues(last) { // cachegrind's may be one line
			return before
		}
	}
	return stderr
}

// OwnWords returns what [WithoutSummary] has left, less the line that it keeps of a summary.
func OwnWords(stderr string) string {
	if before, last := cutLastLine(stderr); strings.HasPrefix(last, timeSignal) {
		return before
	}
	return stderr
}

// cutLastLine returns that line without its newline, and all that comes before it.
func cutLastLine(text string) (before, line string) {
	text = strings.TrimSuffix(text, "\n")
	start := strings.LastIndexByte(text, '\n') + 1
	return text[:start], text[start:]
}
