package exception

import (
	"slices"
	"strings"
)

// IsConsequence reports whether a failure is only the result of a peer's going.
// It judges by e, or by the last lines of stderr if e is zero or gives no reason.
//
// Timeouts, refused connections and a bare end of file do not count: they are
// as often a rank's own trouble, with a wrong address or a truncated file.
func IsConsequence(e Exception, stderr string) bool {
	switch {
	case e == Exception{}:
		return slices.ContainsFunc(lastWords(splitLines(stderr)), saysPeerLeft)
	case e.Type == mpiAbort, e.Type == signal && strings.HasPrefix(e.Message, "Aborted"):
		// The program, or a library, said why before it gave up.
		all := sections(splitLines(stderr))
		return len(all) > 1 && slices.ContainsFunc(lastWords(all[len(all)-2].lines), saysPeerLeft)
	case e.Type == fatalLog:
		lines := splitLines(stderr)
		i := slices.IndexFunc(lines, func(line string) bool { return parseFatalLog(line).Type != "" })
		return slices.ContainsFunc(slices.Concat(lastWords(lines[:i+1]), lastWords(lines)), saysPeerLeft)
	case e.Type == mpiError:
		text := e.Message + "\n" + e.Stack
		return saysPeerLeft(text) || isLostTransfer(text)
	case strings.HasSuffix(e.Type, "ExceptionGroup"):
		members := strings.Split(e.Message, "\n")[1:]
		return len(members) > 0 && skip(members, 0, saysPeerLeft) == len(members)
	case isOfTensorFlowsPeer(e):
		return true
	case e.Type == "EOFError":
		return strings.Contains(e.Stack, "multiprocessing/connection.py")
	}
	return saysPeerLeft(e.Type+": "+gist(e.Message)) || slices.ContainsFunc(causes(e.Stack), saysPeerLeft)
}

// IsOfPeer reports whether a lost connection was surely to another rank, since a library for those tells of it.
func IsOfPeer(e Exception) bool {
	return e.Type == mpiError || isOfTensorFlowsPeer(e) || containsAny(strings.ToLower(e.Type+" "+gist(e.Message)), "gloo", "nccl", "torch.distributed", "jax distributed")
}

// IsUnreachablePeer reports whether MPI could not connect to another rank. That is the network's fault, unless that rank has gone.
func IsUnreachablePeer(e Exception) bool {
	return e.Type == mpiError && strings.Contains(e.Message, "Destination is unreachable")
}

// isOfTensorFlowsPeer looks at the whole message, since the reason comes after the stack of a node.
func isOfTensorFlowsPeer(e Exception) bool {
	return strings.HasSuffix(e.Type, "errors_impl.UnavailableError") && containsAny(e.Message, "aborted by: Socket closed", "stopped sending heartbeats")
}

// lastWords returns the last few lines, or all of a final box of Open MPI's.
func lastWords(lines []string) []string {
	const few, box = 3, 20
	lines = slices.DeleteFunc(withoutFrames(lines), func(line string) bool { return line == "" || isTorchFrame(line) })
	last := len(lines) - 1
	if strings.HasPrefix(at(lines, last), openMPIRule) {
		for i := last - 1; i >= max(0, last-box); i-- {
			if strings.HasPrefix(lines[i], openMPIRule) {
				return lines[i:]
			}
		}
		lines = lines[:last]
	}
	return lines[max(0, len(lines)-few):]
}

// gist returns the first line of a message and those that a colon announces,
// as NCCL's "Last error:" does. The others may be later output that was taken
// for the message, and a culprit too loses its connections as it exits.
func gist(message string) string {
	var kept []string
	lines := strings.Split(message, "\n")
	for i, line := range lines {
		if i == 0 || strings.HasSuffix(lines[i-1], ":") {
			kept = append(kept, line)
		}
	}
	return join(kept)
}

// causes returns the exceptions that the program itself named as the cause of
// the last. One that Python was merely handling is not among them.
func causes(stack string) []string {
	if i := strings.LastIndex(stack, pythonContext); i >= 0 {
		stack = stack[i:]
	}
	var found []string
	lines := strings.Split(stack, "\n")
	for i, line := range lines {
		if strings.HasPrefix(line, javaCause) || at(lines, i+2) == pythonCause {
			found = append(found, line)
		}
	}
	return found
}

// isLostTransfer knows the errors that speak of a peer only when MPI says them.
func isLostTransfer(text string) bool {
	text = strings.ToLower(text)
	call, class, _ := strings.Cut(text, ": ")
	// Over UCX, which logs to stdout, Open MPI gives no reason at all. Mistakes
	// in a call have classes of their own.
	if strings.HasPrefix(class, "mpi_err_other") {
		return containsAny(call, "send", "recv", "wait", "test", "probe", "barrier", "bcast", "reduce", "gather", "scatter", "alltoall")
	}
	return containsAny(text, "process failed", "socket closed") ||
		strings.Contains(text, "ofi poll failed") && containsAny(text, "input/output error", "canceled")
}

func saysPeerLeft(text string) bool {
	text = strings.ToLower(text)
	return containsAny(text, peerLeft...) ||
		// These libraries connect only to a peer that has said that it listens.
		strings.Contains(text, "connection refused") && containsAny(text, "gloo", "nccl", "btl_tcp", "mpid") ||
		// Go's end of file, when it names a socket.
		containsAny(text, "read tcp ", "read unix ") && strings.HasSuffix(text, "eof")
}

// peerLeft holds, in lower case, the ways to say that the other end has gone.
var peerLeft = []string{
	// The C library's words, which most runtimes pass on, and their names.
	"broken pipe", "brokenpipe",
	"connection reset", "connectionreset", "econnreset",
	"connection abort", "connectionabort",
	"transport endpoint is not connected",

	// Programs, Gloo and NCCL.
	"peer closed", "closed by peer", "closed by remote", "peer disconnected", "peer has closed",
	"socket unexpectedly closed", "remote end closed",
	"remote process exited", "ncclremoteerror",

	// Torch's TCPStore.
	"connection was likely closed",

	// JAX.
	"distributed service detected fatal errors",

	// MPICH's family.
	"communication error with rank",
	"endpoint timeout", "pmi_barrier", "pmi2_kvs_fence", "pmix_fence",
	"mpidu_bc_table_create", // all that Intel MPI says of a failed barrier at start-up

	// Open MPI.
	"err_proc_failed", "err_proc_aborted", "peer process has unexpectedly disconnected",
}
