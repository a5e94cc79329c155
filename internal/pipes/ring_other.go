//go:build !linux

package pipes

import "os"

// A RingWriter and a RingReader have no use where no daemon runs.
type (
	RingWriter struct{ *os.File }
	RingReader struct{ *os.File }
)

// NewRingWriter returns the socket itself.
func NewRingWriter(socket *os.File) *RingWriter { return &RingWriter{socket} }

// NewRingReader returns the socket itself.
func NewRingReader(socket *os.File) *RingReader { return &RingReader{socket} }

// Stop closes the socket.
func (r *RingReader) Stop() { _ = r.Close() }
