// Package remoteio carries the input, output and window size of a process on
// another host, over one stream of bytes. It serves a command that is entered
// beside a rank, and the terminal of an interactive rank.
//
// The client sends a request, and then input and sizes. The host sends Started,
// output and Ended for each process. It acknowledges input as the process takes
// it, so it can always read on, and sees at once when the client has gone.
package remoteio

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"sync"
)

// Version changes with the frames. A client need not be the same build as its job.
const Version = 1

// The kinds of frame. The first four are the client's.
const (
	frameRequest byte = iota + 1
	frameInput
	frameInputEnd
	frameResize

	frameStarted
	frameStdout
	frameStderr
	frameTaken
	frameEnded
)

const (
	maxData  = 32 << 10
	maxFrame = 8 << 20 // more than the arguments of any command
	window   = 32      // frames of input that the process has yet to take
)

// A Request says what the client wants.
type Request struct {
	Rank int
	Args [][]byte // which need not be UTF-8; none means a shell

	Terminal *Terminal // nil for pipes
}

// A Terminal describes the client's.
type Terminal struct {
	Size
	Type   string // as in TERM
	Stderr bool   // goes there too
	Erase  byte   // what its Backspace sends; 0 if that is unknown
}

// A Size is that of a window, in characters.
type Size struct{ Rows, Columns uint16 }

// An Exit is how a process has ended.
type Exit struct {
	Code int    // 128 + N after signal N
	Err  string // why it could not start, or was ended
}

// A stream reads frames on one goroutine, and writes them from any.
type stream struct {
	conn    io.ReadWriter
	writing sync.Mutex
}

func (s *stream) write(kind byte, payload []byte) error {
	frame := append(binary.BigEndian.AppendUint32([]byte{kind}, uint32(len(payload))), payload...)
	s.writing.Lock()
	defer s.writing.Unlock()
	_, err := s.conn.Write(frame)
	return err
}

func (s *stream) writeJSON(kind byte, v any) error {
	payload, _ := json.Marshal(v) // strings and numbers cannot fail
	return s.write(kind, payload)
}

// read returns [io.EOF] only between frames.
func (s *stream) read() (kind byte, payload []byte, err error) {
	var header [5]byte
	if _, err := io.ReadFull(s.conn, header[:]); err != nil {
		return 0, nil, err
	}
	kind, size := header[0], binary.BigEndian.Uint32(header[1:])
	if size > maxFrame || size > maxData && kind != frameRequest {
		return 0, nil, badFrame(kind)
	}
	payload = make([]byte, size)
	if _, err = io.ReadFull(s.conn, payload); err == io.EOF {
		err = io.ErrUnexpectedEOF
	}
	return kind, payload, err
}

func badFrame(kind byte) error { return fmt.Errorf("the stream carried a bad frame of kind %d", kind) }

// writeParts passes p to write in parts that each fit a frame.
func writeParts(p []byte, write func(part []byte) error) (n int, err error) {
	for part := range slices.Chunk(p, maxData) {
		if err := write(part); err != nil {
			return n, err
		}
		n += len(part)
	}
	return n, nil
}
