package exception

import (
	"slices"
	"strings"
)

const (
	traceback      = "Traceback (most recent call last):"
	groupTraceback = "  + Exception Group " + traceback
	pythonFrame    = `  File "`
	pythonCause    = "The above exception was the direct cause of the following exception:"
	pythonContext  = "During handling of the above exception, another exception occurred:"
)

const (
	hydraHeading = "Error executing job with overrides:"
	hydraFooter  = "Set the environment variable HYDRA_FULL_ERROR=1"
)

// announcesFatal knows the lines before a traceback that is fatal, though it starts in a
// function: hydra-core cuts the outer frames, and torch's spawn quotes that of its worker.
func announcesFatal(line string) bool {
	return strings.HasPrefix(line, hydraHeading) || strings.HasPrefix(line, "-- Process ") && strings.HasSuffix(line, "with the following error:")
}

func startsTraceback(lines []string, i int) bool {
	line, previous := lines[i], at(lines, i-1)
	switch {
	case isIgnoredHeading(line), isThreadHeading(line):
		return true
	case isIgnoredHeading(previous), isThreadHeading(previous), isChainLink(at(lines, i-2)):
		return false // the report has begun already
	case isTracebackHeading(line):
		return true
	case strings.HasPrefix(line, pythonFrame):
		// A syntax error in the main file has no heading, and names no function.
		_, number, ok := strings.Cut(line, `", line `)
		return ok && !strings.Contains(number, " ") && !isIndented(previous) && !strings.HasSuffix(previous, traceback)
	}
	// A cause that was never raised has no traceback of its own.
	return isChainLink(at(lines, i+2)) && isErrorLine(line) && !isIndented(previous)
}

func isErrorLine(line string) bool {
	name, _, _ := cutType(line)
	return isErrorName(name)
}

func isIgnoredHeading(line string) bool {
	return hasAnyPrefix(line, "Exception ignored ", "Error in atexit._run_exitfuncs:", "--- Logging error ---")
}

func isThreadHeading(line string) bool {
	if name, ok := strings.CutPrefix(line, "Process "); ok { // a child of multiprocessing
		return strings.HasSuffix(name, ":") && !strings.Contains(name, " ")
	}
	return strings.HasPrefix(line, "Exception in thread ") && strings.HasSuffix(line, ":") && !strings.HasPrefix(line, javaHeading)
}

func isChainLink(line string) bool { return line == pythonCause || line == pythonContext }

// isTracebackHeading allows text before the heading, since a progress bar
// leaves its line unfinished. It refuses one that is quoted in a message or
// nested in a group.
func isTracebackHeading(line string) bool {
	before, ok := strings.CutSuffix(line, traceback)
	if !ok || before == "" {
		return ok
	}
	before = strings.TrimSpace(before)
	return before != "" && before[0] != '|' && !strings.HasSuffix(before, "Original")
}

func parseTraceback(lines []string) report {
	var r report
	switch {
	case isIgnoredHeading(lines[0]):
		r.role = ignored
	case isThreadHeading(lines[0]):
		r.role = background
	}
	// The last of a chain is the exception.
	i := 0
	for j, line := range lines {
		if isChainLink(line) && isTracebackHeading(at(lines, j+2)) {
			i = j + 2
		}
	}
	if i == 0 && r.role != fatal && isTracebackHeading(at(lines, 1)) {
		i = 1
	}
	var end int
	if strings.HasSuffix(lines[i], groupTraceback) {
		end = skip(lines, i+1, isGroupLine)
		r.Type, r.Message = parseGroup(lines[i+1 : end])
		r.own = end
	} else {
		outermost := at(lines, i+1)
		inStack := isIndented
		if outermost == "" { // loguru spaces its frames out, and marks one
			inStack = func(line string) bool { return line == "" || isIndented(line) || strings.HasPrefix(line, `> File "`) }
		}
		i = skip(lines, i+1, inStack)
		name, first, ok := cutType(at(lines, i))
		if !ok {
			return report{}
		}
		r.Type, r.own, end, r.catcher = name, i+1, i+1, catcherOf(outermost, name)
		if lines[i] != name { // or else there is no message, as after a plain assert
			message, n := freeForm(first, lines[i+1:])
			r.Message, end = message, end+n
		}
	}
	heading := lines[0]
	if strings.HasSuffix(heading, groupTraceback) {
		heading = groupTraceback
	} else if strings.HasSuffix(heading, traceback) {
		heading = traceback
	}
	r.Stack = join([]string{heading, strings.Join(lines[1:end], "\n")})
	return r
}

// isImportError knows those that are likely to have been caught: modules often try an import, and log its failure.
func isImportError(name string) bool { return name == "ImportError" || name == "ModuleNotFoundError" }

// catcherOf takes the first frame of a traceback.
func catcherOf(frame, name string) catcher {
	switch {
	case frame == "": // loguru has logged it
		return aFunction
	case !strings.HasPrefix(frame, pythonFrame), isImportError(name):
		return anybody
	case strings.HasSuffix(frame, " in <module>"), strings.HasSuffix(frame, " in _run_module_as_main"):
		return likelyNobody
	case strings.Contains(frame, ", in "):
		return aFunction
	}
	return anybody
}

func isGroupLine(line string) bool {
	return isIndented(line) && hasAnyPrefix(strings.TrimLeft(line, " "), "|", "+")
}

// parseGroup adds the members of a group to its message, which alone says
// little: "unhandled errors in a TaskGroup (1 sub-exception)".
func parseGroup(lines []string) (name, message string) {
	var parts []string
	inFrames, member := true, ""
	for _, line := range lines {
		if text, ok := strings.CutPrefix(line, "  | "); ok && name == "" {
			name, message, _ = cutType(text)
		} else if text, ok := strings.CutPrefix(line, "    | "); ok {
			if _, _, ok := cutType(text); ok && inFrames {
				member = text
			}
			inFrames = isIndented(text)
		} else if hasAnyPrefix(line, "  +-", "    +-") {
			parts = append(parts, member)
			inFrames, member = true, ""
		}
	}
	parts = slices.DeleteFunc(append(parts, member), func(part string) bool { return part == "" })
	return name, join([]string{message, join(parts)})
}

// parseCutTraceback is given the lines before any report. They may be the end
// of a traceback too long to be kept whole, as that of a mutual recursion is.
func parseCutTraceback(lines []string) report {
	frames := lines[1:skip(lines, 1, isIndented)]
	if !slices.ContainsFunc(frames, func(line string) bool { return strings.HasPrefix(line, pythonFrame) }) &&
		!slices.ContainsFunc(lines, isChainLink) {
		return report{}
	}
	// With no heading to go by, a logged stack and any word would pass.
	if r := parseTraceback(lines); isErrorName(r.Type) {
		return r
	}
	return report{}
}

const pythonFatal = "Fatal Python error"

func startsPythonFatal(lines []string, i int) bool {
	return strings.Contains(lines[i], pythonFatal+": ")
}

// parsePythonFatal gives a follow-up: faulthandler reports the abort that ends
// a C++ exception, and the interpreter may crash as it shuts down.
func parsePythonFatal(lines []string) report {
	message, _ := after(lines[0], pythonFatal+": ")
	end := skip(lines, 1, func(line string) bool {
		return line == "" || isIndented(line) ||
			hasAnyPrefix(line, "Thread 0x", "Current thread", "Stack (most", "Python runtime state:", "Extension modules:")
	})
	return report{Exception: Exception{pythonFatal, message, join(lines[1:end])}, role: followUp, own: end}
}
