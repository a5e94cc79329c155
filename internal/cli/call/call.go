// Package call lets the command have another golaunch process do its work: be
// the head of a detached job, answer for a job on its host, or end the ranks
// that a killed head has left.
//
// A call is one request and one result, over a link of package wire. The process
// that answers has a session of its own, so it can outlive the call. Both ends
// are the same build, so nothing here is a stable format.
//
// The request is JSON on the link's Stdin. Output and then the result come on
// its Stdout, in chunks whose first byte tells them apart. Signals and the steps
// of logins are messages, which a stalled reader of output does not delay.
package call

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/hostlist"
	"github.com/golaunch/golaunch/wire"
)

// A Request is a command line, or else Strays.
type Request struct {
	Args, Env List
	Dir       []byte
	Files     []hostlist.Copy // that Args names

	// Hops counts the logins from the user's own command to here. If there are
	// any, the files of stdin and of --daemon come along.
	Hops    int
	Stdin   []byte
	Daemons [][]byte

	Strays *Strays

	Timeout time.Duration // of the link; set by Do
}

// Strays asks for the end of a job's processes on one host.
type Strays struct {
	Pool  string
	Host  int
	Grace time.Duration
}

// A Result is how a command ends.
type Result struct {
	Code    int
	Answer  string         // for stdout
	Message string         // for stderr
	Report  []byte         // for the file of --report
	Signal  syscall.Signal // that stopped the job, if one did
}

// A List is texts that need not be UTF-8, as JSON's strings must.
type List []string

// MarshalJSON implements [json.Marshaler].
func (l List) MarshalJSON() ([]byte, error) {
	raw := make([][]byte, len(l))
	for i, text := range l {
		raw[i] = []byte(text)
	}
	return json.Marshal(raw)
}

// UnmarshalJSON implements [json.Unmarshaler].
func (l *List) UnmarshalJSON(data []byte) error {
	var raw [][]byte
	err := json.Unmarshal(data, &raw)
	*l = nil
	for _, text := range raw {
		*l = append(*l, string(text))
	}
	return err
}

// The kinds of chunk.
const (
	chunkStdout byte = iota
	chunkStderr
	chunkLog
	chunkProgress
	chunkJSON // a part of the request or of the result
)

// The kinds of message.
const (
	messageSignal byte = iota + 1
	messageLoginStep
	messageLoginReply
)

const (
	chunkSize = 1 << 20
	maxJSON   = 512 << 20
)

func writeChunks(s *wire.Stream, kind byte, data []byte) error {
	for part := range slices.Chunk(data, chunkSize) {
		if _, err := s.Write(append([]byte{kind}, part...)); err != nil {
			return err
		}
	}
	return nil
}

// writeJSON ends s with v.
func writeJSON(s *wire.Stream, v any) error {
	data, err := json.Marshal(v)
	if err == nil {
		err = writeChunks(s, chunkJSON, data)
	}
	if err != nil {
		return err
	}
	return s.End()
}

// readJSON reads s to its end, and passes the chunks that are no part of v to other.
func readJSON(s *wire.Stream, v any, other func(kind byte, data []byte) error) error {
	var text []byte
	for {
		chunk, err := s.Next()
		switch {
		case err == io.EOF: //nolint:errorlint // a broken link may wrap one
			return json.Unmarshal(text, v)
		case err != nil:
		case len(chunk) == 0 || len(text) > maxJSON:
			err = fmt.Errorf("the other end sent an empty chunk, or more than %d MiB", maxJSON>>20)
		case chunk[0] == chunkJSON:
			text = append(text, chunk[1:]...)
		default:
			err = other(chunk[0], chunk[1:])
		}
		if err != nil {
			return err
		}
	}
}

// send queues a message. All are small, and made of what JSON can encode.
func send(l *wire.Link, kind byte, v any) {
	payload, _ := json.Marshal(v)
	m, _ := wire.NewMessage(kind, payload)
	l.Send(m)
}
