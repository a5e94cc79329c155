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

// CopyGrowing is [io.Copy] with a buffer that grows with the flow. It is for many
// connections, of which most carry little and some all that the link can.
func CopyGrowing(w io.Writer, r io.Reader) error {
	for buf := make([]byte, 4<<10); ; {
		n, err := r.Read(buf)
		if n > 0 {
			if _, err := w.Write(buf[:n]); err != nil {
				return err
			}
		}
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
		if n == len(buf) && n < 4*DefaultSize {
			buf = make([]byte, 4*n)
		}
	}
}
