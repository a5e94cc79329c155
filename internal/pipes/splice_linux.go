package pipes

import (
	"os"

	"golang.org/x/sys/unix"
)

// spliceSome moves as many of n bytes as it can without waiting.
func spliceSome(dst, src *os.File, n int) (moved int) {
	withFD(src, func(from int) {
		withFD(dst, func(to int) {
			count, _ := unix.Splice(from, nil, to, nil, n, unix.SPLICE_F_NONBLOCK) // the caller goes on by writing
			moved = max(0, int(count))
		})
	})
	return moved
}
