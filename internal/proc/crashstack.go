package proc

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// CrashStack returns the frames of a process that waits in a signal handler, one a
// line, from where the signal came. Gdb is the path of that program, or "".
func CrashStack(ctx context.Context, gdb string, pid int) (string, error) {
	if gdb == "" {
		return "", errors.New("gdb is not on the host's PATH; install it there")
	}
	if isTraced(pid) {
		return "", errors.New("it ran under a debugger or strace, so gdb could not attach")
	}
	out, err := runGdb(ctx, gdb, pid)
	if err != nil && ctx.Err() != nil {
		syscall.Kill(pid, syscall.SIGCONT) // gdb was killed, perhaps with its SIGSTOP still on the way
		err = context.Cause(ctx)
	}
	if err != nil {
		return "", err
	}
	frames := allGdbFrames(out)
	if len(frames) == 0 {
		return "", toolError("gdb", out, strconv.Itoa(pid))
	} else if !slices.Contains(frames[:len(frames)-1], signalFrame) {
		if last := frames[len(frames)-1]; strings.HasSuffix(last, replacedNote) {
			return "", errors.New("gdb could not see past a frame" + strings.TrimPrefix(last, "??") + "; run the job again")
		}
		return "", errors.New("gdb could not see past the signal handler, as with musl or an emulator; ask for a core with ulimit -c unlimited")
	}
	return joinFrames(crashFrames(frames)), nil
}

func isTraced(pid int) bool {
	status, _ := fs.ReadFile(procFS, strconv.Itoa(pid)+"/status") // if it has ended, gdb will say so
	_, tracer, found := strings.Cut(string(status), "\nTracerPid:\t")
	return found && !strings.HasPrefix(tracer, "0")
}

const (
	signalFrame = "<signal handler called>"

	// maxRaising is more frames than libraries put between two of those in raisers.
	maxRaising = 8
)

// raisers are the functions through which a program asks to die.
var raisers = []string{"raise", "gsignal", "kill", "pthread_kill", "abort", "assert_fail", "cxa_throw", "cxa_rethrow"}

// crashFrames drops the frames of signal handlers and of raising the signal,
// so that the first is the place of the fault, the abort or the throw.
func crashFrames(frames []string) []string {
	frames = frames[slices.Index(frames, signalFrame)+1:]
	for {
		rest := afterRaising(frames)
		// A program's own handler may have raised the signal again, or called abort.
		handled := slices.Index(rest, signalFrame)
		raised := len(rest) < len(frames) && handled < maxRaising
		// Or it has crashed in printing a stack, as on a damaged heap.
		if handled < 0 || !raised && !slices.ContainsFunc(rest[:handled], func(f string) bool { return functionOf(f) == "backtrace" }) {
			return foldRecursion(rest)
		}
		frames = rest[handled+1:]
	}
}

func foldRecursion(frames []string) (folded []string) {
	for i, frame := range frames {
		if i == 0 || frame != frames[i-1] {
			folded = append(folded, frame)
		} else if folded[len(folded)-1] != repeatedFrames {
			folded = append(folded, repeatedFrames)
		}
	}
	return folded
}

func afterRaising(frames []string) []string {
	start := 0
	for i := 0; i < min(start+maxRaising, len(frames)-1) && frames[i] != signalFrame; i++ {
		if slices.Contains(raisers, functionOf(frames[i])) {
			start = i + 1
		}
	}
	return frames[start:]
}

// functionOf returns a frame's function, without the prefixes that it has within glibc.
func functionOf(frame string) string {
	name, _, _ := strings.Cut(frame, " ")
	return strings.TrimLeft(strings.TrimPrefix(strings.TrimPrefix(name, "__cxxabiv1::"), "__GI_"), "_")
}
