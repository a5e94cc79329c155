package exception

import (
	"slices"
	"strings"
)

// A recogniser knows the reports of one runtime.
type recogniser struct {
	// starts reports whether a report begins in lines[i]. It looks no further
	// than a few lines either way, which keeps Find linear.
	starts func(lines []string, i int) bool
	// parse is given that line and all up to the next report.
	parse func(lines []string) report
}

// The first recogniser to claim a line has it.
var recognisers = []recogniser{
	{startsTerminate, parseTerminate},
	{startsTraceback, parseTraceback},
	{startsRich, parseRich},
	{startsPythonFatal, parsePythonFatal},
	{startsGo, parseGo},
	{startsRust, parseRust},
	{startsJava, parseJava},
	{startsFortran, parseFortran},
	{startsSanitizer, parseSanitizer},
	{startsMPICH, parseMPICH},
	{startsOpenMPI, parseOpenMPI},
	{startsOpenMPIAbort, parseOpenMPIAbort},
	{startsSignal, parseSignal},
	{startsWatchdog, parseWatchdog},
	{startsNode, parseNode},
	{startsJulia, parseJulia},
	{startsJuliaSignal, parseJuliaSignal},
	oneLine(parseKernelAssertion),
	oneLine(parseAssertion),
	oneLine(parseLoader),
	oneLine(parseHeap),
	oneLine(parseVirtualCall),
	oneLine(parseFatalLog),
}

// oneLine makes a recogniser of reports that are a single line.
func oneLine(parse func(line string) report) recogniser {
	return recogniser{
		func(lines []string, i int) bool { return parse(lines[i]).Type != "" },
		func(lines []string) report { return parse(lines[0]) },
	}
}

// A report is one runtime's account of an error.
type report struct {
	Exception
	role role
	// own is the number of lines that surely belong to it. A message in free
	// form is not sure: nothing marks its end.
	own int
	// ownIfAborted includes that message, where the report is one that ends in SIGABRT.
	ownIfAborted int

	catcher    catcher
	mayGoOn    bool // as a program has, if any output of its own follows
	ofWatchdog bool // logged by the thread with which torch watches NCCL
}

// A catcher is who has caught a Python exception, as the first frame of its traceback tells.
type catcher int

const (
	anybody   catcher = iota
	aFunction         // which has logged it
	likelyNobody
	unlessLogged // nobody, or else a function: only the line before it tells
)

// A role is the part that a report plays in a death.
type role int

const (
	fatal      role = iota // ends the process
	background             // of another thread: the cause only for want of a fatal one
	followUp               // says that the process is dying: the cause only for want of those
	aside                  // likewise, but its stack is not that of the death
	ignored                // never the cause
)

// maxStray is how many lines of other output may follow a report before it
// counts as handled. Exit handlers and destructors log a few of their own.
const maxStray = 40

// maxBeforeExit is how many may come before what an exit handler logs. After more, the program had gone on.
const maxBeforeExit = 4

// Find returns the exception that killed a process, given the end of its
// stderr, free of control codes. The text may start in the middle of a line.
func Find(stderr string) Exception { return find(stderr, false) }

// FindAborted is [Find] for a process that has itself died of SIGABRT. That is how an
// uncaught C++ exception ends one, so for want of another reason for the signal,
// the lines after such an exception are its message, however many.
func FindAborted(stderr string) Exception {
	e := Find(stderr)
	if e.Type == "" || e.Type == signal || e.Type == pythonFatal && e.Message == aborted {
		return find(stderr, true)
	}
	return e
}

func find(stderr string, ofAbort bool) Exception {
	var cause report
	var notes gpuNotes
	lines, stray, previous := splitLines(dropLaterThrows(stderr)), 0, ""
	for _, s := range sections(lines) {
		r := s.parse(s.lines)
		switch logged := containsAny(previous, "ERROR", "CRITICAL"); { // a logger's heading
		case logged && r.catcher == likelyNobody:
			r.catcher = anybody
		case logged && r.catcher == unlessLogged:
			r.catcher = aFunction
		case r.catcher == unlessLogged, announcesFatal(previous):
			r.catcher = likelyNobody
		}
		if ofAbort {
			r.own = max(r.own, r.ownIfAborted)
		}
		if stray > maxBeforeExit {
			cause.catcher = anybody
		}
		previous = at(s.lines, len(s.lines)-1)
		notes.note(r)
		switch {
		case r.Type == "" || r.role == ignored:
		case notes.watchdog && followsWatchdog(r):
			stray = 0
		case cause.Type == "" || r.displaces(cause):
			cause, stray = r, 0
		case r.role == followUp && cause.Stack == "":
			cause.Stack = r.Stack
		}
		stray += countStray(s.lines[min(max(r.own, 1), len(s.lines)):])
		if stray > maxStray && !cause.awaitsAbort() || stray > 0 && cause.mayGoOn {
			cause, notes = report{}, gpuNotes{}
		}
	}
	return notes.complete(cause, lines).bounded()
}

// displaces reports whether r is a better cause than an earlier report. Of two
// that are fatal, the first evidently was not. Of two others, the first is
// nearer to the root. What exit handlers and threads log after the death is no cause.
func (r report) displaces(earlier report) bool {
	if r.catcher == aFunction && earlier.catcher == likelyNobody {
		return false
	}
	if r.ofWatchdog && !earlier.ofWatchdog && firstLine(r.Message) == firstLine(earlier.Message) {
		return false // the program has met the same error, and has the better stack
	}
	return r.role == fatal || r.role < earlier.role
}

// A section runs from the start of one report to the start of the next.
type section struct {
	lines []string
	parse func(lines []string) report
}

func sections(lines []string) []section {
	var all []section
	start, parse := 0, parseCutTraceback
	for i, line := range lines {
		if line == "" {
			continue
		}
		n := slices.IndexFunc(recognisers, func(r recogniser) bool { return r.starts(lines, i) })
		if n < 0 {
			continue
		}
		if i > start {
			all = append(all, section{lines[start:i], parse})
		}
		start, parse = i, recognisers[n].parse
	}
	return append(all, section{lines[start:], parse})
}

// splitLines returns at least one line, and none with the prefix that torch
// gives to each line of a traceback.
func splitLines(text string) []string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		if rest, ok := strings.CutPrefix(line, "[rank"); ok {
			_, rest = span(rest, isDigit)
			rest, ok = strings.CutPrefix(rest, "]:")
			if ok {
				line = strings.TrimPrefix(rest, " ")
			}
		}
		lines[i] = strings.TrimRight(line, " \t")
	}
	return lines
}

// countStray counts the lines that look like ordinary output. Deeply indented
// ones do not: they are how long messages and stacks go on.
func countStray(lines []string) int {
	n := 0
	for _, line := range lines {
		if line != "" && !hasAnyPrefix(line, "\t", "    ", "frame #") && !isCollectiveFrame(line) {
			n++
		}
	}
	return n
}
