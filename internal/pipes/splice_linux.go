package pipes

import (
	"os"

	"golang.org/x/sys/unix"
)

// spliceSome moves as many of n bytes as it can without waiting.
func spliceSome(dst, src *os.File, n int) (moved int) {
	withFD(src, func(from int) {
		withFD(dst, func(to int) { moved = splice(to, from, n) })
	})
	return moved
}

func splice(to, from, n int) int {
	moved, _ := unix.Splice(from, nil, to, nil, n, unix.SPLICE_F_NONBLOCK) // callers go on by reading
	return max(0, int(moved))
}
