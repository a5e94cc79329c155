package exception

import (
	"strings"

	"github.com/golaunch/golaunch/internal/tail"
)

// IsConsequence reports whether a failure is only the result of a peer's going.
func IsConsequence(e Exception, stderr string) bool {
	text := e.Type + ": " + e.Message
	if e == (Exception{}) {
		text = strings.Join(tail.Lines(stderr, 3), "\n")
	}
	return containsAny(strings.ToLower(text), "broken pipe", "connection reset", "closed by peer", "peer closed")
}
