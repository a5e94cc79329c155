package output

import (
	"io"
	"os"
)

// MaxPiped is the size limit of a [Piped].
const MaxPiped = readSize

// A Piped is whole lines that wait in a pipe. Within one host, a flood of output
// can so go from a rank's pipe to the head's without being copied.
type Piped struct {
	Pipe *os.File
	Size int
}

// A Splicer is a merger's writer that can take lines from a pipe.
type Splicer interface {
	// Splice is like Write, for a batch whose last piece was lines.
	// It takes them out of their pipe even if it fails.
	Splice(batch []byte, lines Piped) error
}

// emitPiped reads the lines only if it has to. They cannot be written in slices,
// so a slow writer does not get them as they are.
func (m *Merger) emitPiped(p Piece) {
	lines := p.Piped
	if s, ok := m.w.(Splicer); ok && m.err == nil && m.batchSize() >= lines.Size {
		m.batch = m.format(m.batch, p)
		m.write(lines.Size, func(batch []byte) error { return s.Splice(batch, lines) })
		return
	}
	buf := readBuffers.Get().(*[readSize]byte)
	defer readBuffers.Put(buf)
	n, _ := io.ReadFull(lines.Pipe, buf[:lines.Size]) // fails only with the link
	m.emit(Piece{From: p.From, Data: buf[:n]})
}
