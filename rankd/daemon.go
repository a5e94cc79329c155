package rankd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/gpu"
	"github.com/golaunch/golaunch/internal/proc"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/relay"
	"github.com/golaunch/golaunch/internal/setting"
	"github.com/golaunch/golaunch/internal/words"
	"github.com/golaunch/golaunch/wire"
)

// A daemon is what the sessions of one link have in common.
type daemon struct {
	*proto.Setup
	*daemonProcess
	hostName  string // not the head's word for it, which may be an alias
	link      *wire.Link
	conns     *connections
	relay     *relay.Relay
	log       *slog.Logger
	lender    *lender
	transfer  *transfer
	terminal  *userTerminal
	loginEnv  func() ([]string, error)
	input     *input
	output    *outputs
	gpus      *gpu.Watcher
	inspector proc.Inspector
	step      *slurmStep // nil outside one

	linked    context.Context // ends when the daemon gives up on its parent
	unlink    context.CancelFunc
	reclaimed <-chan struct{} // closed when the files of dead jobs need not be waited for
	survivors error           // of earlier generations; set before the first clean is closed

	// mu guards the rest, and all sessions with what they hold. Whoever has it
	// neither blocks, nor touches a file, nor starts a process.
	mu       sync.Mutex
	state    daemonState
	sessions map[int]*session // the open ones
	attempts int              // ever made
	clean    <-chan struct{}  // closed when all that has been ended so far is gone
	sweeping bool             // a sweep does the reaping
	oneSweep sync.Mutex       // held during it, and taken before mu
	sockets  map[int]*socket
	dialed   int // connections to the ranks' own sockets
	commands map[*command]bool
	streams  sync.WaitGroup // to the ranks' sockets and entered commands; added to only while serving
	wasTold  bool           // to end, by a signal
}

type daemonState int

const (
	serving   daemonState = iota
	finishing             // delivering the last output
	leaving               // cleaning up, with no parent
)

// newDaemon makes the link to the parent on the first of its connections, and takes its first message.
func newDaemon(p *daemonProcess, conns *connections, first io.ReadWriteCloser) (*daemon, error) {
	link, setup, err := p.connect(first)
	if err != nil {
		return nil, err
	}
	if setup.Flags {
		setting.UseFlags()
	}
	name, _ := os.Hostname()
	d := &daemon{
		Setup:         setup,
		daemonProcess: p,
		hostName:      cmp.Or(name, setup.Name),
		link:          link,
		conns:         conns,
		input:         newInput(link),
		output:        newOutputs(link, p.local),
		gpus:          gpu.Watch(),
		sessions:      make(map[int]*session),
		sockets:       make(map[int]*socket),
		commands:      make(map[*command]bool),
		terminal:      newUserTerminal(),
	}
	d.linked, d.unlink = context.WithCancel(context.Background())
	d.log, d.lender = slog.New(&logHandler{d: d}), newLender(d)
	d.transfer, d.loginEnv = newTransfer(d), sync.OnceValues(d.readLoginEnv)
	o := p.relayOptions
	o.Host, o.Parent, o.Mergers, o.Log, o.Services = d.Host, link, d.output.mergers, d.log, d.lender.services()
	o.Services[proto.TransferService] = d.transfer.serve
	o.Services[proto.CommandService], o.Services[proto.TerminalService] = d.serveCommand, d.terminal.serve
	o.Services[proto.SocketService] = d.serveSocket
	d.relay = relay.New(o)
	d.machine.takeOver(d)
	if setup.Reconnect > 0 {
		d.keeper.tell(noteResumable, "")
		link.SetReconnect(setup.Reconnect)
		err = d.awaitAttach()
	}
	return d, err
}

// run serves the link to its end, and leaves the host clean. Under Slurm, task
// tells of the signals of the step's task.
func (d *daemon) run(task io.Reader) error {
	d.identify(d.identity())
	if !d.adopts {
		d.log.Warn("the daemon cannot be a subreaper here, as under some emulators, so the ranks' children may outlive the job")
	}
	d.catching.Wait()
	var ending <-chan os.Signal = d.terminated
	if task != nil {
		ending = d.joinStep(task)
	}
	d.current.Store(d)
	defer d.current.Store(nil)
	d.lender.begin()
	lost := make(chan error, 1)
	go func() {
		if err := d.receive(); !d.step.outlivesHead() {
			lost <- err
		}
	}()
	err := d.watch(lost, d.childSignals, ending)
	d.leave()
	if err != nil {
		return fmt.Errorf("killed the ranks because %w", err)
	}
	return nil
}

// takeOver begins to end what earlier generations have left on this machine, and
// to remove the files of dead jobs.
func (d *daemon) takeOver() {
	clean, reclaimed := make(chan struct{}), make(chan struct{})
	d.clean, d.reclaimed = clean, reclaimed
	d.followLimits()
	if d.lent { // the lender has done both, and we keep its mark
		close(clean)
		close(reclaimed)
		return
	}
	mark := proc.NewMark(d.Pool, d.Host, d.Generation)
	markErr := mark.Set(os.Getpid())
	if !d.unkept {
		d.keeper.mark(mark)
	}
	if d.Generation == 0 {
		close(clean)
	} else if markErr != nil {
		d.log.Warn("cannot recognise what the host's previous daemon has left running; lift the hard limit on file locks (ulimit -Hx)", "error", markErr)
	}
	go func() {
		defer close(reclaimed)
		if d.Generation > 0 {
			defer close(clean)
			if err := mark.KillEarlier(); err != nil {
				d.survivors = fmt.Errorf("what the host's previous daemon started has not ended: %w", err)
			}
		}
		within(fileWait, reclaimFolders)
	}()
}

// watch reaps children and takes signals until the daemon is to exit. It returns
// why, unless the parent has seen it finish.
func (d *daemon) watch(lost <-chan error, ended, terminated <-chan os.Signal) error {
	var signalled error
	var graceOver <-chan time.Time
	for {
		select {
		case <-ended:
			d.locked(d.childEnded)
		case err := <-lost:
			return d.unlessFinishing(err)
		case sig := <-terminated:
			signalled = errors.New("its daemon was sent " + words.Signal(sig.(syscall.Signal)))
			if d.step != nil {
				signalled = fmt.Errorf("%w, as by scancel or Slurm's time limit; see sacct", signalled)
			}
			d.fail("%v", signalled)
			d.locked(func() { d.wasTold = true })
			if d.step != nil {
				close(d.step.announced) // it has only one signal for us
			}
			d.lender.signal(sig.(syscall.Signal))
		case <-d.conns.closed:
		case <-graceOver:
			return d.unlessFinishing(signalled)
		}
		if signalled != nil && d.conns.none() { // no head is there to stop the ranks
			grace, left := d.stopRanks()
			if !left {
				return d.unlessFinishing(signalled)
			} else if graceOver == nil {
				graceOver = time.After(grace)
			}
		}
	}
}

// stopRanks sends SIGTERM to the ranks that have not been told to end. It
// reports whether any are left, and how long those may take.
func (d *daemon) stopRanks() (grace time.Duration, left bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, s := range d.sessions {
		a := s.attempt
		if a.state == attemptRunning {
			a.stop(syscall.SIGTERM)
		}
		if len(a.running)+len(a.draining) > 0 {
			grace, left = max(grace, s.grace), true
		}
	}
	return grace, left
}

// unlessFinishing returns err, or nil if the end of the link is expected.
func (d *daemon) unlessFinishing(err error) error {
	if d.isFinishing() {
		return nil
	}
	return err
}

func (d *daemon) locked(f func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f()
}

func (d *daemon) isFinishing() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.state == finishing
}

// fail tells the head that this host cannot go on as it should.
func (d *daemon) fail(format string, args ...any) {
	d.relay.Send(0, &proto.DaemonError{Text: fmt.Sprintf(format, args...)})
}

func (d *daemon) childEnded() {
	for _, s := range d.sessions {
		if a := s.attempt; a.batch != nil && a.state == attemptRunning {
			a.catchUpSoon()
			return
		}
	}
	d.reap()
}

// reap takes the status of every child that has ended, which may be a rank's orphan.
// It reports whether any may be left.
func (d *daemon) reap() (left bool) {
	if d.sweeping {
		return true
	}
	left = d.machine.reap(func(pid int, status syscall.WaitStatus) {
		d.lender.reaped(pid, status)
		for c := range d.commands {
			c.reaped(pid, status)
		}
		for _, s := range d.sessions {
			s.attempt.reaped(pid, status)
		}
	})
	for _, s := range d.sessions {
		s.attempt.releaseDrained()
	}
	return left
}

// sweep kills every descendant, so no session may have a rank meanwhile.
// The caller does not hold mu.
func (d *daemon) sweep() error {
	d.oneSweep.Lock()
	defer d.oneSweep.Unlock()
	d.locked(func() { d.sweeping = true })
	defer d.locked(func() { d.sweeping = false })
	return d.machine.sweep()
}

// receive handles the parent's messages, and returns why there are no more.
func (d *daemon) receive() error {
	for {
		kind, payload, err := d.relay.Receive()
		if err != nil {
			return err
		}
		h, m, err := proto.Decode(kind, payload)
		if err != nil {
			return err
		}
		d.locked(func() { d.handle(h.Session, m) })
	}
}

func (d *daemon) handle(number int, m proto.Message) {
	reply := func(m proto.Message) { d.relay.Send(number, m) }
	s := d.sessions[number]
	if m, ok := m.(*proto.Suspend); ok { // in any state, since the last output can take a while
		d.link.SetPatient(!m.Resume)
		d.relay.SetPatient(!m.Resume)
		if s != nil {
			s.suspend(m)
		}
		if !m.Resume {
			reply(&proto.Suspended{})
		}
		return
	}
	if d.state != serving {
		return
	}
	switch m := m.(type) {
	case *proto.Open:
		d.open(number, m)
	case *proto.Finish:
		d.finish()
	case *proto.Collect:
		go d.transfer.finishEarly() // ends with the link
	case *proto.Check:
		go func() { reply(d.check(m)) }()
	case *proto.AskTime:
		reply(tellTime())
	case *proto.Survey:
		if s != nil {
			s.attempt.survey(m)
		} else {
			go func() { reply(d.survey(m)) }()
		}
	default:
		if s != nil {
			s.handle(m)
		} else if needsSession(m) {
			d.fail("its daemon got a %T for session %d, which is not open", m, number)
		}
	}
}

// needsSession reports whether the head would wait in vain if m were ignored.
func needsSession(m proto.Message) bool {
	switch m.(type) {
	case *proto.Prepare, *proto.Clear:
		return true
	}
	return false
}

func (d *daemon) open(number int, m *proto.Open) {
	switch run := m.Run; {
	case number <= 0 || run == "" || strings.ContainsAny(run, "/\x00"):
		d.fail("its daemon cannot open session %d for a run named %q", number, run)
	case len(d.sessions) > 0 || d.lender.used(): // a sweep cannot tell the descendants of two apart
		d.fail("its daemon cannot open session %d while another is open", number)
	default:
		d.sessions[number] = newSession(d, number, m)
	}
}

func (d *daemon) closeSessions() {
	for _, s := range d.sessions {
		s.close()
	}
}

// finish ends all in order, and says the last message. The daemon stays until
// the parent has answered, since leaving sooner could cut off what it sent.
func (d *daemon) finish() {
	d.state = finishing
	d.closeSessions()
	clean := d.clean
	go func() { // ends with the link
		<-clean
		<-d.reclaimed
		d.transfer.finish()
		within(failingWait, d.streams.Wait) // for what was written last, which the link's end would cut off
		d.lender.close()
		d.relay.Wait()
		within(failingWait, d.relay.AwaitSockets)
		d.output.close()
		d.terminal.finish()
		d.link.End()
	}()
}

// leave removes every process and file, and waits for nothing else.
func (d *daemon) leave() {
	d.unlink()
	d.mu.Lock()
	d.state = leaving
	d.closeSessions()
	clean := d.clean
	d.mu.Unlock()
	d.relay.Drop()
	d.lender.close()
	<-clean
	if d.Transfers {
		within(removeWait, d.transfer.finish)
	}
}
