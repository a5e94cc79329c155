package pipes

import (
	"bytes"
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

// A LineTaker takes whole lines out of pipes, and reads only the end of them.
type LineTaker struct {
	// Lines holds what was taken last. It must be emptied before the next Take.
	Lines *os.File

	linesIn int
	peek    [2]int // a pipe for a second reference to the same pages
	null    int
	end     [pageSize]byte
}

// NewLineTaker returns one that takes up to size bytes at a time, and lasts as long as
// the process. Onward is a pipe that is to hold its lines, of which it makes room for
// several lots. The result is nil where a limit forbids any of that.
func NewLineTaker(size int, onward *os.File) *LineTaker {
	var t LineTaker
	lines, roomy := [2]int{-1, -1}, false
	t.peek = lines
	withFD(onward, func(fd int) { roomy = Widen(uintptr(fd), 4*size) })
	t.null, _ = unix.Open(os.DevNull, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if !roomy || t.null < 0 || !sizedPipe(&lines, size) || !sizedPipe(&t.peek, size) {
		for _, fd := range append(append(lines[:], t.peek[:]...), t.null) {
			_ = unix.Close(fd) // fails for -1
		}
		return nil
	}
	t.Lines, t.linesIn = os.NewFile(uintptr(lines[0]), "lines"), lines[1]
	return &t
}

func sizedPipe(fds *[2]int, size int) bool {
	if unix.Pipe2(fds[:], unix.O_CLOEXEC) != nil {
		*fds = [2]int{-1, -1}
		return false
	}
	_, err := unix.FcntlInt(uintptr(fds[1]), unix.F_SETPIPE_SZ, size)
	return err == nil
}

// Take moves whole lines from the pipe fd to Lines, and returns their size. It takes
// none if there are too few to be worth it, or the last is long. It does not wait.
func (t *LineTaker) Take(fd int) int {
	if held, _ := unix.IoctlGetInt(fd, unix.TIOCINQ); held < DefaultSize/2 {
		return 0
	}
	n, _ := unix.Tee(fd, t.peek[1], 1<<30, unix.SPLICE_F_NONBLOCK)
	unseen := max(0, int(n)-len(t.end))
	skipped, whole := 0, 0
	if unseen > 0 {
		skipped = splice(t.null, t.peek[0], unseen)
	}
	for skipped < int(n) { // once, unless /dev/null is something else
		read, err := unix.Read(t.peek[0], t.end[:])
		if err != nil {
			continue // a signal
		}
		if i := bytes.LastIndexByte(t.end[:read], '\n'); i >= 0 {
			whole = skipped + i + 1
		}
		skipped += read
	}
	if whole == 0 {
		return 0
	}
	return splice(t.linesIn, fd, whole) // all, since as much has fitted into peek
}
