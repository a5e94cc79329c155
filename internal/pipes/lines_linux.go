package pipes

import (
	"bytes"
	"os"

	"golang.org/x/sys/unix"
)

// A LineTaker takes whole lines out of pipes, and reads only the end of them.
//
// The pages themselves move on. That is wrong for a writer that lends its own with
// vmsplice, and takes an empty pipe as leave to use them again.
type LineTaker struct {
	// Taken holds the last lines. It must be emptied before the next Take.
	Taken *os.File

	size    int
	takenIn int
	peek    [2]int // a pipe for a second reference to the same pages
	null    int
	end     [pageSize]byte
}

// NewLineTaker returns one that takes up to size bytes at a time, and lasts as long
// as the process. The result is nil where a limit forbids its pipes.
func NewLineTaker(size int) *LineTaker {
	taken := [2]int{-1, -1}
	t := &LineTaker{size: size, peek: taken}
	t.null, _ = unix.Open(os.DevNull, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if t.null < 0 || !sizedPipe(&taken, size) || !sizedPipe(&t.peek, size) {
		for _, fd := range []int{taken[0], taken[1], t.peek[0], t.peek[1], t.null} {
			_ = unix.Close(fd) // fails for -1
		}
		return nil
	}
	t.Taken, t.takenIn = os.NewFile(uintptr(taken[0]), "taken lines"), taken[1]
	return t
}

func sizedPipe(fds *[2]int, size int) bool {
	if unix.Pipe2(fds[:], unix.O_CLOEXEC) != nil {
		*fds = [2]int{-1, -1}
		return false
	}
	return Widen(uintptr(fds[1]), size)
}

// Take moves whole lines from the pipe fd to Taken, and returns their size. It takes
// none if there are too few to be worth it, or the last is long. It does not wait.
func (t *LineTaker) Take(fd int) int {
	if held, _ := unix.IoctlGetInt(fd, unix.TIOCINQ); held < DefaultSize/2 {
		return 0
	}
	n, _ := unix.Tee(fd, t.peek[1], t.size, unix.SPLICE_F_NONBLOCK)
	skipped, whole := 0, 0
	if unseen := int(n) - len(t.end); unseen > 0 {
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
	return splice(t.takenIn, fd, whole) // all, since as much has fitted into peek
}
