package rankd

import (
	"bytes"
	"io"
	"net/netip"
	"os"
	"sync"
	"syscall"

	"github.com/golaunch/golaunch/internal/hostname"
	"github.com/golaunch/golaunch/internal/output"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/simulated"
	"github.com/golaunch/golaunch/pmi"
)

func init() { simulated.Serve = serveSimulated }

// maxPID is the kernel's limit. Simulated ranks have ids above it, so the signals
// that a session sends them reach no process.
const maxPID = 1 << 22

// A simulatedMachine has no files, and its ranks are functions.
type simulatedMachine struct {
	simulated.Host
	childSignals chan<- os.Signal

	cpu   queue // runs the programs
	swept bool  // for its tasks only

	mu      sync.Mutex
	started int
	running int
	ended   []int // and not yet reaped
}

func serveSimulated(conn io.ReadWriteCloser, h simulated.Host) error {
	p := &daemonProcess{
		adopts: true, keeper: -1, relayOptions: h.Relay, childSignals: make(chan os.Signal, 1),
		identity: func() hostname.Identity { return "" },
	}
	p.machine = &simulatedMachine{Host: h, childSignals: p.childSignals}
	d, err := newDaemon(p, newConnections(), conn)
	if err != nil {
		return err
	}
	defer d.link.Close() // as the end of a process would
	return d.run(nil)
}

func (*simulatedMachine) takeOver(d *daemon) {
	done := make(chan struct{})
	close(done)
	d.clean, d.reclaimed, d.hostName = done, done, d.Name
}

func (*simulatedMachine) plan(j *job, _ *plan, reply *proto.Prepared, _, _ int) proto.PrepareError {
	n := j.attempt.d.Host
	addr := netip.AddrFrom4([4]byte{10, byte(n >> 16), byte(n >> 8), byte(n)}).String()
	reply.Addrs, reply.LoginAddr = []string{"127.0.0.1/8", addr + "/8"}, addr
	return proto.PrepareError{}
}

func (*simulatedMachine) withStarters(_ int, work func()) { work() }

func (m *simulatedMachine) start(r *rank) (int, error) {
	p := &simulatedProcess{machine: m, rank: r, program: m.Start(r.self)}
	p.session = pmi.NewSession(backend{r.member, r}, p)
	m.mu.Lock()
	m.started++
	m.running++
	p.pid = maxPID + m.started
	m.mu.Unlock()
	m.cpu.add(func() { p.step(nil) })
	return p.pid, nil
}

func (m *simulatedMachine) reap(ended func(int, syscall.WaitStatus)) bool {
	m.mu.Lock()
	pids, left := m.ended, m.running > 0
	m.ended = nil
	m.mu.Unlock()
	for _, pid := range pids {
		ended(pid, 0)
	}
	return left
}

// sweep returns when no program runs, or ever will again.
func (m *simulatedMachine) sweep() error {
	done := make(chan struct{})
	m.cpu.add(func() {
		m.swept = true
		close(done)
	})
	<-done
	return nil
}

type simulatedProcess struct {
	machine *simulatedMachine
	rank    *rank
	pid     int
	program simulated.Program
	session *pmi.Session
}

// Write takes a whole reply.
func (p *simulatedProcess) Write(reply []byte) (int, error) {
	reply = bytes.Clone(reply)
	p.machine.cpu.add(func() { p.step(reply) })
	return len(reply), nil
}

func (p *simulatedProcess) step(reply []byte) {
	m, r, d := p.machine, p.rank, p.rank.job.attempt.d
	if m.swept {
		return
	}
	text, done := p.program(reply)
	if !done {
		d.locked(func() {
			if err := p.session.Feed(text); err != nil {
				r.send(&proto.RankFault{Proc: r.Proc, Kind: proto.FaultProtocol, Code: 1, Text: err.Error()})
			}
		})
		return
	}
	piece := output.Piece{From: output.Origin{Job: r.Job, Rank: r.Rank, FD: 1}, Data: text, End: true}
	_ = d.output.mergers[0].NewFeed().Put([]output.Piece{piece}) // a daemon never abandons output
	m.mu.Lock()
	m.running--
	m.ended = append(m.ended, p.pid)
	m.mu.Unlock()
	select {
	case m.childSignals <- syscall.SIGCHLD:
	default:
	}
}
