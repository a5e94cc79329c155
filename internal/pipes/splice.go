package pipes

import (
	"io"
	"os"
)

// Splice moves n bytes that the pipe src holds to the pipe dst, and copies few of
// them. It takes them all, even if dst fails.
func Splice(dst, src *os.File, n int) (err error) {
	for page := make([]byte, pageSize); n > 0; {
		if err == nil {
			n -= spliceSome(dst, src, n)
		}
		// An ordinary write waits for room, or says what is wrong.
		part := page[:min(n, len(page))]
		if _, err := io.ReadFull(src, part); err != nil {
			return err
		}
		if err == nil && len(part) > 0 {
			_, err = dst.Write(part)
		}
		n -= len(part)
	}
	return err
}

// pageSize is the least that fills one of a pipe's buffers.
const pageSize = 4 << 10
