package worker

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"strings"
)

// Finish ends this rank's part in the job. Defer it in main, right after Join,
// with a pointer to the error that tells how the work went, or with nil.
//
// After a panic, it reports the value and the stack to the launcher, and lets
// the panic go on. After an error, it reports that, prints it, and exits with
// status 1. Otherwise it calls Close, whose error counts in the same way.
//
// An error that prints more under %+v has that as its stack. Any other gets the
// place where the deferring function returned. A panic in another goroutine
// passes Finish by, but golaunch finds it on stderr.
func (w *Worker) Finish(errp *error) {
	if value := recover(); value != nil {
		report("panic", fmt.Sprint(value), callerStack())
		panic(value)
	}
	var err error
	if errp != nil {
		err = *errp
	}
	if err == nil {
		err = w.Close()
		if err == nil {
			return
		}
	}
	stack := fmt.Sprintf("%+v", err)
	if stack == err.Error() {
		stack = callerStack()
	}
	report("error", err.Error(), stack)
	fmt.Fprintf(os.Stderr, "rank %d: %v\n", w.rank, err)
	os.Exit(1)
}

// Abort prints the message, has the launcher end every rank of the job, and
// exits. The code becomes the job's status; one outside 1 to 255 counts as 1.
// Unlike other methods, it does not wait for a call that is in progress.
func (w *Worker) Abort(code int, message string) {
	if code < 1 || code > 255 {
		code = 1
	}
	fmt.Fprintf(os.Stderr, "rank %d aborts the job: %s\n", w.rank, message)
	if w.conn != nil {
		// A request is one line, of at most 1024 bytes under Hydra. If it is
		// lost, our exit still fails the job.
		line := strings.Join(strings.Fields(message), " ")
		_, _ = io.WriteString(w.conn.file, fmt.Sprintf("cmd=abort exitcode=%d message=%.200s\n", code, line))
	}
	os.Exit(code)
}

// report writes the rank's error file. Where there is none, as under other
// launchers, or it cannot be written, stderr has to do.
func report(kind, message, stack string) {
	if path := os.Getenv("GOLAUNCH_ERROR_FILE"); path != "" {
		data, _ := json.Marshal(map[string]string{"type": kind, "message": message, "stack": stack})
		_ = os.WriteFile(path, data, 0o600)
	}
}

// callerStack returns the goroutine's stack below Finish, and below the call
// to panic if there was one. A frame takes two lines.
func callerStack() string {
	heading, frames, _ := strings.Cut(string(debug.Stack()), "\n")
	lines := strings.SplitAfter(frames, "\n")
	const ours = 3 // debug.Stack, callerStack and Finish
	lines = lines[min(2*ours, len(lines)):]
	if len(lines) > 2 && strings.HasPrefix(lines[0], "panic(") {
		lines = lines[2:]
	}
	return heading + "\n" + strings.Join(lines, "")
}
