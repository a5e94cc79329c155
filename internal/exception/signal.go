package exception

import (
	"regexp"
	"strings"
	"sync"
)

// Libraries catch fatal signals to print a stack. Their reports all get this
// type, and the name of the signal as the message.
const signal = "signal"

// aborted is the name of SIGABRT.
const aborted = "Aborted"

// shellsNotice matches what bash, or else dash, says of a program that has crashed.
var shellsNotice = sync.OnceValue(func() *regexp.Regexp {
	const name = "(Aborted|Segmentation fault|Bus error|Floating point exception|Illegal instruction)"
	return regexp.MustCompile(`: line \d+: +\d+ ` + name + `|^` + name + `( \(core dumped\))?$`)
})

// TellsOfFault reports whether e is a runtime's own account of a signal such as SIGSEGV.
func TellsOfFault(e Exception) bool {
	return e.Type == signal || e.Type == pythonFatal ||
		strings.HasSuffix(e.Type, "Sanitizer") && containsAny(e.Message, " on unknown address ", "stack-overflow on ")
}

func startsSignal(lines []string, i int) bool {
	_, ok := caughtSignal(lines, i)
	return ok
}

func caughtSignal(lines []string, i int) (name string, ok bool) {
	line := lines[i]
	if strings.HasSuffix(line, "*** Process received signal ***") { // Open MPI
		name, _ = after(at(lines, i+1), "Signal: ")
		name, _, _ = strings.Cut(name, " (")
		return name, true
	}
	if rest, ok := after(line, "] Caught signal "); ok { // UCX
		_, name, _ = strings.Cut(rest, "(")
		return strings.TrimSuffix(name, ")"), true
	}
	if rest, ok := strings.CutPrefix(line, "Program received signal "); ok { // gfortran
		_, name, _ = strings.Cut(rest, ": ")
		return strings.TrimSuffix(name, "."), true
	}
	// UCX also prints its stack alone, after an error of its own. So does gfortran for a call of abort.
	if line == "Program aborted. Backtrace:" || strings.HasPrefix(line, "==== backtrace (tid:") && !strings.Contains(at(lines, i-1), "] Caught signal ") {
		return aborted, true
	}
	return "", false
}

func parseSignal(lines []string) report {
	name, _ := caughtSignal(lines, 0)
	end := skip(lines, 1, func(line string) bool {
		return isOpenMPIStack(line) || isUCXStack(line) || isFortranStack(line)
	})
	r := report{Exception: Exception{signal, name, join(lines[:end])}, role: followUp, own: end}
	if name == "" { // the process has died before it could tell, as when several threads fault
		r.role = ignored
	}
	return r
}

func isOpenMPIStack(line string) bool {
	return containsAny(line, "] [", "] Signal", "] Failing at", "] Associated errno", "*** End of error message")
}

func isUCXStack(line string) bool {
	number, rest := span(strings.TrimLeft(line, " "), isDigit)
	return number != "" && hasAnyPrefix(rest, "  ", " 0x") || strings.HasPrefix(line, "====")
}
