package exception

import (
	"strconv"
	"strings"
)

// Both families get the same types, so that a script need not know which ran.
const (
	mpiError = "MPI error"
	mpiAbort = "MPI_Abort"
)

// mpiRole makes a follow-up of a failure to finalize, which an exit handler
// attempts after an exception.
func mpiRole(message string) role {
	if call, _, _ := strings.Cut(message, ":"); strings.HasSuffix(call, "_Finalize") {
		return followUp
	}
	return fatal
}

// MPICH, and with it MVAPICH and Intel MPI.

const mpichAbort = "application called MPI_Abort("

// AbortCode returns the exit status with which stderr says that MPICH has aborted, or 0.
func AbortCode(stderr string) int {
	end := strings.LastIndex(stderr, ") on node ")
	start := strings.LastIndex(stderr[:max(end, 0)], "Abort(")
	if start < 0 {
		return 0
	}
	code, _ := strconv.Atoi(stderr[start+len("Abort(") : end]) // other text gives 0
	return code & 0xff
}

func startsMPICH(lines []string, i int) bool {
	_, ok := mpichError(lines[i])
	return ok || strings.Contains(lines[i], mpichAbort)
}

func mpichError(line string) (message string, ok bool) {
	if rest, ok := after(line, "Fatal error in "); ok && hasAnyPrefix(rest, "MPI", "PMPI", "internal_") {
		return strings.TrimSuffix(rest, ", error stack:"), true
	}
	if strings.HasPrefix(line, "Attempting to use an MPI routine") {
		return line, true
	}
	if strings.HasPrefix(line, "Abort(") && !strings.Contains(line, mpichAbort) {
		return after(line, "): ")
	}
	return "", false
}

func parseMPICH(lines []string) report {
	if rest, ok := after(lines[0], mpichAbort); ok {
		arguments, _, _ := strings.Cut(rest, ")")
		_, code, _ := strings.Cut(arguments, ", ")
		return report{Exception: Exception{Type: mpiAbort, Message: "called with error code " + code}, role: followUp}
	}
	message, _ := mpichError(lines[0])
	end := 1
	if strings.HasSuffix(lines[0], "error stack:") {
		// A frame reads "function(line)....: text", or "(unknown)(): text".
		end = skip(lines, 1, func(line string) bool {
			function, _, ok := strings.Cut(line, ":")
			return ok && !strings.Contains(function, " ") && strings.HasSuffix(strings.TrimRight(function, "."), ")")
		})
	}
	// The heading names only a class, mostly "Other MPI error". The deepest
	// frame with something to say has the reason.
	for i := end - 1; i > 0; i-- {
		if _, reason, _ := strings.Cut(lines[i], ": "); reason != "" && !strings.HasSuffix(message, reason) {
			message += ": " + strings.TrimSpace(reason)
			break
		}
	}
	return report{Exception: Exception{mpiError, message, join(lines[1:end])}, role: mpiRole(message), own: end}
}

// Open MPI. Its lines may begin with "[host:pid] ".

const (
	openMPIError = "*** An error occurred in "
	openMPIRule  = "----------------------------------------"
)

func startsOpenMPI(lines []string, i int) bool {
	return containsAny(lines[i], openMPIError, "*** The MPI_")
}

func parseOpenMPI(lines []string) report {
	end := skip(lines, 1, func(line string) bool { return strings.Contains(line, "*** ") })
	message, ok := after(lines[0], openMPIError)
	if !ok {
		message, _ = after(lines[0], "*** ")
	}
	for _, line := range lines[1:end] {
		if class, ok := after(line, "*** "); ok && hasAnyPrefix(class, "MPI_ERR_", "MPIX_ERR_") {
			message += ": " + class
		}
	}
	return report{Exception: Exception{Type: mpiError, Message: message}, role: mpiRole(message), own: end}
}

func startsOpenMPIAbort(lines []string, i int) bool {
	return strings.HasPrefix(lines[i], "MPI_ABORT was invoked on rank ")
}

func parseOpenMPIAbort(lines []string) report {
	r := report{Exception: Exception{Type: mpiAbort}, role: followUp}
	for i, line := range lines[:min(len(lines), 10)] {
		if code, ok := after(line, "Errorcode: ", "with errorcode "); ok {
			r.Message = "called with error code " + strings.TrimSuffix(code, ".")
		}
		if strings.HasPrefix(line, openMPIRule) {
			r.own = i + 1
			break
		}
	}
	return r
}
