package exception

import "strings"

// Find returns the exception that killed a process, given the end of its stderr.
func Find(stderr string) Exception {
	_, rest, ok := strings.Cut(stderr, "terminate called after throwing an instance of '")
	if !ok {
		return Exception{}
	}
	name, rest, _ := strings.Cut(rest, "'\n")
	message, _, _ := strings.Cut(strings.TrimPrefix(rest, "  what():  "), "\n")
	return Exception{Type: name, Message: message}.bounded()
}
