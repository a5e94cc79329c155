package wire

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
)

const (
	marker = "golaunch-wire "

	// version covers the streams and their frames.
	version = "3"

	// schema is a hash of the types of the messages, so that builds that differ
	// in those refuse each other. A test in internal/proto computes it.
	schema = "9b18af473d0af37d"

	// resumeOption ends the greeting of a parent that wants a resumable link.
	resumeOption = " resume"

	// maxNoise is how much a program may print before it becomes a daemon.
	maxNoise = 64 << 10
)

func writeGreeting(w io.Writer, resumable bool) {
	line := marker + version + " " + schema
	if resumable {
		line += resumeOption
	}
	_, _ = io.WriteString(w, line+"\n") // see transport.Write
}

// readGreeting skips to the peer's greeting, which may start in mid-line.
func readGreeting(r *bufio.Reader) (resumable bool, err error) {
	var seen []byte
	for len(seen) < maxNoise {
		c, err := r.ReadByte()
		if errors.Is(err, io.EOF) {
			return false, fmt.Errorf("the connection was closed before the handshake%s", quoteEnd(seen))
		} else if err != nil {
			return false, fmt.Errorf("the connection broke before the handshake: %w", err)
		}
		if c != '\n' {
			seen = append(seen, c)
			continue
		}
		line := seen[bytes.LastIndexByte(seen, '\n')+1:]
		if _, theirs, ok := bytes.Cut(line, []byte(marker)); ok {
			theirs, resumable = bytes.CutSuffix(theirs, []byte(resumeOption))
			return resumable, checkVersion(string(theirs))
		}
		seen = append(seen, c)
	}
	return false, fmt.Errorf("no handshake in the first %d KiB%s", maxNoise>>10, quoteEnd(seen))
}

func checkVersion(greeting string) error {
	switch theirVersion, theirSchema, _ := strings.Cut(greeting, " "); {
	case theirVersion != version:
		return fmt.Errorf("the other end speaks protocol version %.20q and this one %q; use the same release of golaunch for both", theirVersion, version)
	case theirSchema != schema:
		return fmt.Errorf("the other end was built with other messages (schema %.20q, and here %q); use the same build of golaunch for both", theirSchema, schema)
	}
	return nil
}

func quoteEnd(seen []byte) string {
	if len(seen) == 0 {
		return ""
	}
	return fmt.Sprintf(", after %q", seen[max(0, len(seen)-200):])
}
