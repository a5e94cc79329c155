package remoteio

import (
	"encoding/json"
	"io"
)

// A Host is the process's end. Its methods ignore a failure to write, since the
// client has then gone, and Serve returns.
type Host struct {
	stream
	Request
}

// Accept reads a client's request.
func Accept(conn io.ReadWriter) (*Host, error) {
	h := &Host{stream: stream{conn: conn}}
	kind, payload, err := h.read()
	if err == nil && (kind != frameRequest || json.Unmarshal(payload, &h.Request) != nil) {
		err = badFrame(kind)
	}
	return h, err
}

// A Process takes what a client sends. Its Write may block, and may outlast
// [Host.Serve]. Input that it fails to take is dropped.
type Process interface {
	io.Writer
	CloseInput()
	Resize(Size)
}

// Serve passes on what the client sends, and returns why there is no more.
func (h *Host) Serve(p Process) error {
	input := make(chan []byte, window+1) // nil stands for the end
	defer close(input)
	go func() {
		for data := range input {
			if data == nil {
				p.CloseInput()
				continue
			}
			_, _ = p.Write(data)
			_ = h.write(frameTaken, nil)
		}
	}()
	for {
		kind, payload, err := h.read()
		var size Size
		switch room := len(input) < cap(input); {
		case err != nil:
			return err
		case kind == frameInput && room:
			input <- payload
		case kind == frameInputEnd && room:
			input <- nil
		case kind == frameResize && json.Unmarshal(payload, &size) == nil:
			p.Resize(size)
		default:
			return badFrame(kind)
		}
	}
}

// Started precedes the output of a process.
func (h *Host) Started() { _ = h.write(frameStarted, nil) }

// Stdout sends output, which may be that of a terminal. It blocks while the client is behind.
func (h *Host) Stdout(p []byte) { h.output(frameStdout, p) }

// Stderr is like Stdout.
func (h *Host) Stderr(p []byte) { h.output(frameStderr, p) }

func (h *Host) output(kind byte, p []byte) {
	_, _ = writeParts(p, func(part []byte) error { return h.write(kind, part) })
}

// Ended follows the output of a process, or refuses the request.
func (h *Host) Ended(exit Exit) {
	exit.Err = exit.Err[:min(len(exit.Err), maxData/8)] // it may quote a name of any length, which JSON may escape
	_ = h.writeJSON(frameEnded, exit)
}
