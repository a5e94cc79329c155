package exception

import "strings"

const errorStop = "ERROR STOP"

// IsFortranStop reports whether a call of MPI_Abort, which has left e in
// stderr, stands for a STOP statement. OpenCoarrays ends a program in that way.
func IsFortranStop(e Exception, stderr string) bool {
	before := Reason(e, stderr)
	last := before[strings.LastIndexByte(before, '\n')+1:]
	return last == "STOP" || last == "STOP 0"
}

func startsFortran(lines []string, i int) bool {
	if isFortranPlace(lines[i]) {
		return fortranError(at(lines, i+1)).Type != ""
	}
	return fortranError(lines[i]).Type != "" && !isFortranPlace(at(lines, i-1))
}

func isFortranPlace(line string) bool { return strings.HasPrefix(line, "At line ") }

func fortranError(line string) Exception {
	const runtimeError = "Fortran runtime error"
	if message, ok := after(line, runtimeError+": "); ok {
		return Exception{Type: runtimeError, Message: message}
	}
	if message, ok := strings.CutPrefix(line, "Operating system error: "); ok {
		return Exception{Type: runtimeError, Message: message}
	}
	if rest, ok := strings.CutPrefix(line, "In file '"); ok && strings.Contains(rest, "', around line ") {
		_, message, _ := strings.Cut(rest, ": ")
		return Exception{Type: runtimeError, Message: message}
	}
	if rest, ok := strings.CutPrefix(line, "fatal "+runtimeError+"("); ok { // flang
		place, message, _ := strings.Cut(rest, "): ")
		return Exception{Type: runtimeError, Message: message + " (" + place + ")"}
	}
	if message, ok := strings.CutPrefix(line, "Fortran "+errorStop); ok { // flang
		return Exception{Type: errorStop, Message: strings.TrimPrefix(strings.TrimPrefix(message, ": "), "code ")}
	}
	if message, ok := strings.CutPrefix(line+" ", "ERROR STOP "); ok {
		return Exception{Type: errorStop, Message: strings.TrimSpace(message)}
	}
	return Exception{}
}

func parseFortran(lines []string) report {
	i := 0
	if isFortranPlace(lines[0]) {
		i++
	}
	r := report{Exception: fortranError(at(lines, i)), own: skip(lines, i+1, isFortranStack)}
	if i < r.own {
		r.Stack = strings.TrimSpace(join(lines[:i]) + "\n" + join(lines[i+1:r.own]))
	}
	return r
}

func isFortranStack(line string) bool {
	return line == "" || hasAnyPrefix(line, "#", "\tat ", "Error termination.", "Backtrace for this error:")
}
