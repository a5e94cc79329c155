package pipes

import (
	"io"
	"sync"
)

var buffers = sync.Pool{New: func() any { return new([DefaultSize]byte) }}

// Copy is [io.Copy] with a buffer that is used again, since a short job in a pool
// makes several copies for each host, of a few kilobytes each.
func Copy(w io.Writer, r io.Reader) (int64, error) {
	buf := buffers.Get().(*[DefaultSize]byte)
	defer buffers.Put(buf)
	return io.CopyBuffer(struct{ io.Writer }{w}, struct{ io.Reader }{r}, buf[:])
}
