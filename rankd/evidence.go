package rankd

import (
	"io"
	"strings"
	"syscall"

	"github.com/golaunch/golaunch/internal/exception"
	"github.com/golaunch/golaunch/internal/exchange"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/tail"
)

const (
	// keptStderr is enough for a deep stack, or a panic with many goroutines.
	keptStderr = 64 << 10

	// sentStderr is what goes into the report.
	sentStderr = 4 << 10
)

// evidence collects what a rank has said about why it is failing.
// The code is its exit code, or 0 if it still runs.
func (d *daemon) evidence(r *rank, code int) proto.Evidence {
	e := proto.Evidence{StopRequested: d.stopRequested(r)}
	if r.stderr == nil {
		return e
	}
	e.GPUErrors = describeXids(d.gpus.Errors(), r)
	text := r.stderr.stderrTail()
	clues := text
	if killedExternally(code) && !e.StopRequested {
		clues = ""
	}
	found := exception.Find(clues)
	if reported, err := exception.ReadFile(errorFile(r)); err != nil {
		d.log.Warn("ignored an error file", "rank", r.Rank, "error", err)
	} else if reported != (exception.Exception{}) {
		found = reported
		found.Type = strings.Join(strings.Fields(found.Type), " ") // it goes in a headline
	}
	e.Exception = found
	e.Consequence = exception.IsConsequence(found, clues)
	if len(text) > sentStderr {
		text = text[len(text)-sentStderr:]
		if _, lines, ok := strings.Cut(text, "\n"); ok && lines != "" {
			text = lines
		}
	}
	e.Stderr = strings.ToValidUTF8(text, "")
	return e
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

// stopRequested reports whether we have begun to end r. The caller holds daemon.mu,
// or is the goroutine of run.
func (d *daemon) stopRequested(r *rank) bool { return d.stopping != 0 || r.job.cancelled }

// A backend serves a rank's PMI requests: from the exchange, but for those
// that concern the process.
type backend struct {
	*exchange.Rank
	d *daemon
	r *rank
}

func (b backend) Abort(code int, message string) {
	e := b.d.evidence(b.r, 0)
	message = tail.Clean(message[:min(len(message), sentStderr)])
	e.Consequence = e.Consequence || e.Exception == proto.Exception{} && exception.IsConsequence(exception.Exception{}, message)
	b.d.send(&proto.RankFault{Proc: b.Proc, Kind: proto.FaultAbort, Code: code, Text: message, Evidence: e})
}

// Log also counts as stderr, since Open MPI 5 reports its fatal errors this way.
func (b backend) Log(topic, text string) {
	b.r.stderr.stderrTail() // so that what the rank wrote before comes first
	_, _ = io.WriteString(b.r.stderr.tail, text)
	b.d.send(&proto.Notice{Proc: b.Proc, Topic: topic, Text: text})
}

func (b backend) RemoveLater(path string) { b.d.cleanup.add(path) }
