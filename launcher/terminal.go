package launcher

import (
	"context"
	"io"
	"sync/atomic"

	"github.com/golaunch/golaunch/internal/control"
	"github.com/golaunch/golaunch/internal/hook"
	"github.com/golaunch/golaunch/internal/proto"
)

// A terminalLender opens the stream for the interactive rank's terminal, once to
// each daemon that is to run that rank.
type terminalLender struct {
	*hook.Interactive
	unasked map[int]bool // hosts that are up

	read      atomic.Int64
	showing   atomic.Int32 // streams that are being served, and are not within a Read
	abandoned bool
}

// progress lets the rank's output keep the run waiting, as other output does.
func (t *terminalLender) progress() (read int64, busy bool) {
	if t == nil || t.abandoned {
		return 0, false
	}
	return t.read.Load(), t.showing.Load() > 0
}

// abandon ends that. Whoever stops the job may be escaping a flood, of which megabytes are on their way.
func (t *terminalLender) abandon() {
	if t != nil {
		t.abandoned = true
	}
}

// A terminalStream is busy except while it waits in Read: the terminal is then taking the last bytes.
type terminalStream struct {
	io.ReadWriter
	lender *terminalLender
}

func (s terminalStream) Read(p []byte) (int, error) {
	s.lender.showing.Add(-1)
	defer s.lender.showing.Add(1)
	n, err := s.ReadWriter.Read(p)
	s.lender.read.Add(int64(n))
	return n, err
}

// newTerminalLender returns nil for a job with no interactive rank.
func newTerminalLender(j *Job) *terminalLender {
	if in := hook.From(j.ctx).Interactive; in != nil {
		return &terminalLender{Interactive: in, unasked: make(map[int]bool)}
	}
	return nil
}

// stepped follows each step of the run, since any may have placed the rank anew.
func (t *terminalLender) stepped(d *driver, e control.Event) {
	if t == nil {
		return
	}
	if up, ok := e.(control.HostUp); ok {
		t.unasked[up.Host] = true
	}
	k, host := d.run.Locate(t.Rank)
	if k == nil || !t.unasked[host] {
		return
	}
	delete(t.unasked, host)
	name := k.Host()
	go func() { // ends with the host's link
		// After a failure the host is lost, or says that its rank could not start.
		if conn, err := d.pool.OpenStream(context.Background(), host, proto.TerminalService); err == nil {
			defer conn.Close()
			t.showing.Add(1)
			defer t.showing.Add(-1)
			t.Serve(name, terminalStream{conn, t})
		}
	}()
}
