package pipes

import (
	"cmp"
	"io"
	"os"
)

// pageSize is the least that fills one of a pipe's buffers.
const pageSize = 4 << 10

// Splice moves n bytes that the pipe src holds to the pipe dst, and copies few of
// them. It takes them all, even if dst fails. Nothing else may write to dst meanwhile.
func Splice(dst, src *os.File, n int) error {
	for page := make([]byte, pageSize); ; {
		if n -= spliceSome(dst, src, n); n == 0 {
			return nil
		}
		// An ordinary write waits for room, or says what is wrong.
		read, readErr := io.ReadFull(src, page[:min(n, len(page))])
		_, err := Inherited{dst}.Write(page[:read])
		if n -= read; n == 0 || err != nil || readErr != nil {
			_, _ = io.CopyN(io.Discard, src, int64(n)) // the first error says enough
			return cmp.Or(err, readErr)
		}
	}
}
