package exception

import (
	"regexp"
	"slices"
	"strings"
	"sync"
)

// Reason returns the lines of stderr whose last ones may say why a process has
// failed. It returns none if e does.
func Reason(e Exception, stderr string) string {
	lines := splitLines(stderr)
	if e != (Exception{}) {
		if !e.onlyEnds() {
			return ""
		}
		lines = linesBefore(e.Type, lines)
	}
	if own := petscMessage(lines); len(own) > 0 {
		return join(own)
	}
	if own := headedMessage(lines); own != "" {
		return own
	}
	if own := valgrindMessage(lines); own != "" {
		return own
	}
	if words := join(withoutFrames(lines)); words != "" {
		return words
	}
	return join(lines)
}

// onlyEnds reports whether e tells only of a call that ends a program, or of the leaks that such an end leaves.
func (e Exception) onlyEnds() bool {
	_, words := span(e.Message, isDigit)
	return e.Type == mpiAbort || e.Type == leakSanitizer || e.Type == errorStop && words == "" || e.Type == signal && e.Message == aborted
}

// linesBefore returns those before the first report of a type.
func linesBefore(typ string, lines []string) []string {
	n := 0
	for _, s := range sections(lines) {
		if s.parse(s.lines).Type == typ {
			return slices.DeleteFunc(lines[:n], func(line string) bool { return hasAnyPrefix(line, openMPIRule, sanitizerRule) })
		}
		n += len(s.lines)
	}
	return nil
}

// petscMessage returns the start of PETSc's last error. Its end is the same for all.
func petscMessage(lines []string) (own []string) {
	const few = 2
	for _, line := range lines {
		switch text, ok := after(line, "]PETSC ERROR: "); {
		case !ok, strings.Contains(text, "End of Error Message"):
		case strings.HasPrefix(text, "-----"):
			own = []string{}
		case own != nil && len(own) < few:
			own = append(own, line)
		}
	}
	return own
}

var gromacsHeadings = []string{"Fatal error:", "Error in user input:", "Inconsistency in user input:", "File input/output error:"}

// headedMessage returns the start of the last error of OpenFOAM or GROMACS, if little has followed it.
func headedMessage(lines []string) string {
	const few = 4
	for i := len(lines) - 1; i >= max(len(lines)-maxStray, 0); i-- {
		if !strings.Contains(lines[i], "--> FOAM FATAL") && !slices.Contains(gromacsHeadings, lines[i]) {
			continue
		}
		if end := skip(lines, i+1, func(line string) bool { return strings.Trim(line, "[]0123456789") != "" }); end > i+1 { // even a blank one has the rank
			return join(lines[i:min(end, i+1+few)])
		}
	}
	return ""
}

// valgrindMessage returns where valgrind saw the process die. Its last lines are the same advice for all.
func valgrindMessage(lines []string) string {
	const few = 5
	for i := len(lines) - 1; i >= max(len(lines)-maxStray, 0); i-- {
		if strings.Contains(lines[i], "== Process terminating with default action of signal") {
			end := skip(lines, i+1, func(line string) bool {
				return strings.Contains(line, "==  ") && !strings.Contains(line, "If you believe")
			})
			return join(lines[i:min(end, i+few)])
		}
	}
	return ""
}

// withoutFrames drops the lines of stacks, which would crowd out the words before them.
func withoutFrames(lines []string) (kept []string) {
	inStack := false
	for _, line := range lines {
		inStack = slices.Contains(stackHeadings, line) || inStack && (isIndented(line) || strings.HasPrefix(line, juliaPlace))
		if !inStack && !framePattern().MatchString(line) {
			kept = append(kept, line)
		}
	}
	return kept
}

// stackHeadings are those of Julia, Octave and Lua, whose frames look like any list.
var stackHeadings = []string{juliaStack, "error: called from", "stack traceback:"}

var framePattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile("^(" + strings.Join([]string{
		`#\d+ +0x`, `\s+at \S+:\d+$`, // gfortran
		` *\d+: 0x`, `-+ Native stack trace -+$`, // Node.js
		hydraFooter,
		`\s+@ +0x`,                    // glog
		`\s+\d+: (<.*>|[\w{}]+)::`,    // Rust
		`\tfrom \S+:\d+:in `,          // Ruby
		` +at \w+\.[\w.<>+]+ ?\(`,     // .NET and Mono
		`\t.* called at \S+ line \d+`, // Perl
	}, "|") + ")")
})
