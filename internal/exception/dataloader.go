package exception

import "strings"

// This file knows the errors that pass from the workers of torch's DataLoader to their rank.

// Unquoted returns the message of e. If that quotes a worker's traceback, which
// the stack has too, it gives the worker's own message in its place.
func Unquoted(e Exception) string {
	heading, quoted, ok := strings.Cut(e.Message, "\nOriginal "+traceback)
	if !ok || !strings.Contains(e.Stack, "\nOriginal "+traceback) {
		return e.Message
	}
	if own := parseTraceback(splitLines(traceback + quoted)); own.Message != "" {
		return strings.TrimSuffix(heading, ".") + ": " + own.Message
	}
	return e.Message
}

// IsOfStop reports whether e only says that a stop's signal has ended one of the rank's workers.
func IsOfStop(e Exception) bool {
	return strings.HasPrefix(e.Message, "DataLoader worker (pid") && strings.Contains(e.Message+e.Stack, "is killed by signal: Terminated")
}
