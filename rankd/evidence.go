package rankd

import (
	"strings"
	"syscall"

	"github.com/golaunch/golaunch/internal/exception"
	"github.com/golaunch/golaunch/internal/proto"
)

const (
	// keptStderr is enough for a deep stack, or a panic with many goroutines.
	keptStderr = 64 << 10

	// sentStderr is what goes into the report.
	sentStderr = 4 << 10
)

// evidence collects what a rank has said about why it is failing. The code is its
// exit code, or 0 if it still runs, and sig the signal of which it died itself, if any.
// The caller does not hold daemon.mu.
func (r *rank) evidence(code int, sig syscall.Signal, stopRequested bool) proto.Evidence {
	a := r.job.attempt
	e := proto.Evidence{StopRequested: stopRequested, GPUErrors: describeXids(a.d.gpus.Errors(r.began), r)}
	text := r.stderr.readTail()
	if code != 0 && exception.Find(r.ownStderr).Type != "" {
		// What its children have written since must not hide that, unless it is a fault of their own.
		if later := exception.Find(text); later.Type == "" || exception.IsConsequence(later, text) {
			text = r.ownStderr
		}
	}
	text = exception.WithoutSummary(text)
	clues := exception.OwnWords(text)
	if killedExternally(code) && !e.StopRequested {
		clues = ""
	}
	find := exception.Find
	if sig == syscall.SIGABRT { // after a script's 134, the exception may be an earlier command's
		find = exception.FindAborted
	}
	found := find(clues)
	reported, err := bounded(a.scratch, func() (exception.Exception, error) { return exception.ReadFile(r.errorFile()) })
	if err != nil {
		a.d.log.Warn("ignored an error file", "rank", r.Rank, "error", err)
	} else if reported != (exception.Exception{}) {
		found = exception.Merge(reported, found)
		found.Type = strings.Join(strings.Fields(found.Type), " ") // it goes in a headline
	}
	e.Exception = found
	e.Consequence = exception.IsConsequence(found, clues)
	e.Stderr = endToSend(text)
	return e
}

// endToSend returns as much of a rank's stderr as goes into the report.
func endToSend(text string) string {
	if len(text) > sentStderr {
		text = text[len(text)-sentStderr:]
		if _, lines, ok := strings.Cut(text, "\n"); ok && lines != "" {
			text = lines
		}
	}
	return strings.ToValidUTF8(text, "")
}

// noteAborts is called before the ranks get a stop's signal, whose handlers may abort too.
func (a *attempt) noteAborts() {
	for _, r := range a.running {
		if r.job.usesPMI && r.stderr != nil {
			r.abortCodeAtStop = exception.AbortCode(r.stderr.readTail())
		}
	}
}

// killedExternally reports whether an exit code stands for a signal that no runtime
// raises to end a failing program. An exception on such a rank's stderr is one
// that it had handled, and says nothing of its death.
func killedExternally(code int) bool {
	switch syscall.Signal(code - 128) {
	case syscall.SIGKILL, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGXCPU:
		return true
	}
	return false
}
