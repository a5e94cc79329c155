// Package pipes makes and tunes the pipes and sockets between processes.
package pipes

import (
	"io/fs"
	"os"
	"syscall"
)

// DefaultSize is what a pipe holds until it is widened. A read or write of that
// much shows that the pipe is what limits the flow.
const DefaultSize = 64 << 10

// IsPipe reports whether f is one.
func IsPipe(f *os.File) bool {
	info, err := f.Stat()
	return err == nil && info.Mode().Type() == fs.ModeNamedPipe
}

// A Widening writes to a file, and if that is a pipe widens it at the first large
// write. It is for the one writer of a file.
type Widening struct {
	File    *os.File
	widened bool
}

func (w *Widening) Write(p []byte) (int, error) {
	if len(p) >= DefaultSize && !w.widened {
		w.widened = true
		WidenFile(w.File, 1<<20)
	}
	return Inherited{w.File}.Write(p)
}

// WidenFile is [Widen] for a file.
func WidenFile(f *os.File, size int) { withFD(f, func(fd int) { Widen(uintptr(fd), size) }) }

// withFD is for a file that Fd must not make blocking. It does nothing for a closed one.
func withFD(f *os.File, use func(fd int)) {
	if raw, err := f.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) })
	}
}

// WakeMonitor makes an ordinary system call. After calls through [Direct] alone, the
// runtime's monitor sleeps until the next timer, and preempts no goroutine that spins.
func WakeMonitor() { _ = syscall.Close(-1) }
