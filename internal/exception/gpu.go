package exception

import (
	"cmp"
	"slices"
	"strings"
)

// The reports of CUDA, and of the thread with which torch watches NCCL.

// parseKernelAssertion knows the line that each of a kernel's threads prints:
// "a.cu:11: f(): block: [0,0,0], thread: [2,0,0] Assertion `i < n` failed."
// The process runs on, until one of its calls to CUDA fails.
func parseKernelAssertion(line string) report {
	place, rest, _ := strings.Cut(line, ": block: [")
	_, rest, _ = strings.Cut(rest, "] Assertion `")
	condition, ok := strings.CutSuffix(rest, "` failed.")
	if !ok {
		return report{}
	}
	place, _, _ = strings.Cut(place, ": ") // a long signature follows
	return report{Exception: Exception{Type: kernelAssertion, Message: condition + " (" + place + ")"}, role: background}
}

const (
	kernelAssertion = "assertion failed in a GPU kernel"

	watchdogError     = "c10::DistBackendError"
	watchdogEnded     = "watchdog thread terminated with exception: "
	watchdogAborted   = "NCCL communicator was aborted"
	collectiveTimeout = "Watchdog caught collective operation timeout"
	collectiveStack   = "Stack trace of the failed collective:"
)

// IsCollectiveTimeout reports whether e says that a rank gave up waiting for others in NCCL.
func IsCollectiveTimeout(e Exception) bool { return strings.Contains(e.Message, collectiveTimeout) }

// watchdogText returns what the watchdog logs in a line, if anything.
func watchdogText(line string) string {
	_, rest, _ := strings.Cut(line, " ProcessGroupNCCL.cpp:")
	_, text, _ := strings.Cut(rest, "] ")
	return text
}

func startsWatchdog(lines []string, i int) bool {
	return containsAny(watchdogText(lines[i]), watchdogEnded, collectiveTimeout)
}

// parseWatchdog reads the log, and not the throw that follows it, which is written in
// pieces just as the main thread raises. A timeout is also logged a minute before that,
// so even the ranks that are stopped first have told of theirs.
func parseWatchdog(lines []string) report {
	r := report{Exception: Exception{Type: watchdogError, Message: watchdogText(lines[0])}, role: background, ofWatchdog: true}
	if first, ok := after(r.Message, watchdogEnded); ok {
		frames := skip(lines, 1, func(line string) bool { return !isTorchFrame(line) })
		r.Message, _ = freeForm(first, lines[1:frames])
		r.role = fatal // its stack is always the same, and so is left out
	}
	return r
}

// awaitsAbort reports whether r is the first log of a timeout. Other threads may
// print any amount in the minute before the watchdog ends the process.
func (r report) awaitsAbort() bool { return r.ofWatchdog && r.role == background }

// followsWatchdog reports whether r is only the watchdog's way to end the process.
func followsWatchdog(r report) bool {
	return !r.ofWatchdog && (r.Type == watchdogError || containsAny(r.Message, watchdogEnded, watchdogAborted))
}

// A gpuNotes holds what earlier reports add to the cause.
type gpuNotes struct {
	assertion Exception // the last, since the first may be cut
	watchdog  bool      // it has reported
	raised    string    // the traceback of the call that it has aborted
}

func (n *gpuNotes) note(r report) {
	if r.Type == kernelAssertion {
		n.assertion = r.Exception
	}
	if strings.HasPrefix(r.Message, watchdogAborted) {
		n.raised = r.Stack
	}
	n.watchdog = n.watchdog || r.ofWatchdog
}

// complete adds the assertion, of which later errors say only that there was one.
// The watchdog's error gets the stack of the program's call, if torch has logged that.
func (n gpuNotes) complete(cause report, lines []string) Exception {
	e := cause.Exception
	if e.Type == kernelAssertion {
		e = n.assertion
	} else if e.Type != "" && n.assertion.Type != "" {
		e = e.withAssertion(n.assertion.Message)
	}
	if cause.ofWatchdog {
		e.Stack = n.raised
		for i, line := range slices.Backward(lines) {
			if watchdogText(line) == collectiveStack && isCollectiveFrame(at(lines, i+1)) {
				e.Stack = join(lines[i+1 : skip(lines, i+1, isCollectiveFrame)])
				break
			}
		}
	}
	return e
}

func (e Exception) withAssertion(text string) Exception {
	first, rest, _ := strings.Cut(e.Message, "\n")
	e.Message = join([]string{first, kernelAssertion + ": " + text, rest})
	return e
}

// Merge returns the exception of an error file, with what only the one found on stderr
// can tell: the main thread learns neither why NCCL was aborted nor which assertion failed.
func Merge(reported, found Exception) Exception {
	if strings.HasPrefix(reported.Message, watchdogAborted) && found.Type == watchdogError {
		found.Stack = cmp.Or(found.Stack, reported.Stack)
		return found
	}
	assertion, ok := after(found.Type+": "+found.Message, kernelAssertion+": ")
	if ok && strings.Contains(reported.Message, "CUDA error") {
		return reported.withAssertion(firstLine(assertion)).bounded()
	}
	return reported
}

// isCollectiveFrame knows "#2 main from fit.py:39".
func isCollectiveFrame(line string) bool {
	return len(line) > 1 && line[0] == '#' && isDigit(rune(line[1])) && strings.Contains(line, " from ")
}
