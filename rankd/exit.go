package rankd

import (
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/words"
)

// reaped takes the status of any child, which may be a rank's orphan.
func (d *daemon) reaped(pid int, status syscall.WaitStatus) {
	r := d.running[pid]
	if r == nil {
		return
	}
	delete(d.running, pid)
	m := &proto.Exited{Proc: r.Proc, Code: status.ExitStatus(), Runtime: time.Since(r.started)}
	if status.Signaled() {
		m.Code, m.Signal, m.Core = 128+int(status.Signal()), words.Signal(status.Signal()), status.CoreDump()
	}
	if m.Evidence.StopRequested = d.stopRequested(r); m.Code != 0 {
		m.Evidence = d.evidence(r, m.Code)
		// A shell passes on the death of its child as an exit code.
		killed := m.Code == 128+int(syscall.SIGKILL)
		m.KilledByUs = m.Evidence.StopRequested && (killed || m.Code == 128+int(d.stopping) || d.stopping == syscall.SIGINT || d.stopping == syscall.SIGQUIT)
		m.OOM = killed && !m.KilledByUs && d.oom.claim()
	}
	// A wrapper script dies at once of SIGTERM. The program inside it still
	// deserves the grace period, so the rank lasts as long as its group.
	if sig := status.Signal(); sig == d.stopping && (sig == syscall.SIGTERM || sig == syscall.SIGHUP) {
		d.draining[pid] = &exit{r, m}
	} else {
		d.exited(r, m)
	}
}

// An exit is the end of a rank that has yet to be reported.
type exit struct {
	rank    *rank
	message *proto.Exited
}

func (d *daemon) releaseDrained() {
	for group, e := range d.draining {
		if d.stopping == syscall.SIGKILL || syscall.Kill(-group, 0) != nil {
			delete(d.draining, group)
			d.exited(e.rank, e.message)
		}
	}
}

func (d *daemon) exited(r *rank, m *proto.Exited) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, s := range r.sockets {
		s.drain()
		s.close()
	}
	d.send(m)
	r.member.Exit()
	if r.stderr != nil {
		r.stderr.tail.Reset()
	}
	delete(d.ranks, r.member)
	if r.stdin != nil && r.job.Stdin == proto.StdinAll {
		_ = r.stdin.Close() // or an idle child of it would hold up the other readers
	}
}
