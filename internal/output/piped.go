package output

import (
	"io"
	"os"
)

// MaxPiped is the size limit of a [Piped]. Below minPiped, a pipe saves nothing.
const (
	MaxPiped = readSize
	minPiped = 32 << 10
)

// A Piped is whole lines that wait in a pipe. Within one host, a flood of output
// can so pass the head without being copied.
type Piped struct {
	Pipe *os.File
	Size int
}

// A Piper is a merger's writer that has a pipe to its reader.
type Piper interface {
	// CanPipe reports whether the pipe holds [MaxPiped] bytes, with room to spare.
	CanPipe() bool

	// Pipe puts lines in the pipe, and then writes a batch whose last piece stands for them.
	Pipe(batch, lines []byte) error
}

// tryPipe emits a piece through the writer's pipe, if that is possible and worth it.
func (m *Merger) tryPipe(p Piece) bool {
	w, ok := m.w.(Piper)
	if n := len(p.Data); !ok || p.End || n < minPiped || n > m.pipedSize() || p.Data[n-1] != '\n' || !w.CanPipe() {
		return false
	}
	m.batch = m.format(m.batch, Piece{From: p.From, Piped: Piped{Size: len(p.Data)}})
	m.write(len(p.Data), func(batch []byte) error { return w.Pipe(batch, p.Data) })
	return true
}

// pipedSize is more than a link's batch, since each piece wakes several threads of the head.
func (m *Merger) pipedSize() int {
	if m.batchSize() == smallBatch {
		return smallBatch
	}
	return MaxPiped
}

// A Splicer is a merger's writer that can take lines from a pipe.
type Splicer interface {
	// Splice is like Write, for a batch that the lines follow.
	// It takes them out of their pipe even if it fails.
	Splice(batch []byte, lines Piped) error
}

// emitPiped reads the lines only if it has to.
func (m *Merger) emitPiped(p Piece) {
	lines := p.Piped
	if s, ok := m.w.(Splicer); ok {
		m.batch = m.format(m.batch, p)
		for lines.Size > 0 && m.err == nil {
			slice := Piped{lines.Pipe, min(lines.Size, m.batchSize())}
			m.write(slice.Size, func(batch []byte) error { return s.Splice(batch, slice) })
			lines.Size -= slice.Size
		}
		_, _ = io.CopyN(io.Discard, lines.Pipe, int64(lines.Size)) // fails only with the link
		return
	}
	buf := takeBuffer()
	defer returnBuffer(buf)
	n, _ := io.ReadFull(lines.Pipe, buf[:lines.Size]) // fails only with the link
	m.emit(Piece{From: p.From, Data: buf[:n]})
}
