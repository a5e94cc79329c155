package rankd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/gpu"
	"github.com/golaunch/golaunch/internal/hostname"
	"github.com/golaunch/golaunch/internal/proc"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/relay"
	"github.com/golaunch/golaunch/internal/role"
	"github.com/golaunch/golaunch/internal/setting"
	"github.com/golaunch/golaunch/internal/words"
	"github.com/golaunch/golaunch/wire"
)

// A daemon is what the sessions of one host have in common.
type daemon struct {
	*proto.Setup
	hostName  string // not the head's word for it, which may be an alias
	link      *wire.Link
	conns     *connections
	relay     *relay.Relay
	log       *slog.Logger
	keeper    keeperPipe
	poller    *poller
	input     *input
	output    *outputs
	gpus      *gpu.Watcher
	oom       *proc.OOMCounter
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
	sockets  map[int]*socket
	readBuf  []byte
}

type daemonState int

const (
	serving   daemonState = iota
	finishing             // delivering the last output
	leaving               // cleaning up, with no parent
)

// serve is the daemon's main function.
func serve(place string) error {
	ended, terminated := make(chan os.Signal, 1), make(chan os.Signal, 1)
	var catching sync.WaitGroup
	catching.Go(func() { // during the handshake, since each signal costs a trip to another thread
		signal.Notify(terminated, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM)
		signal.Notify(ended, syscall.SIGCHLD)
		// Catching a signal, unlike ignoring it, leaves ranks its default action,
		// even if we inherited "ignore" from nohup.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGPIPE, syscall.SIGUSR1, syscall.SIGUSR2,
			syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU)
		proc.Rename()
	})
	identity := make(chan hostname.Identity, 1)
	go func() { identity <- hostname.Identify() }() // likewise
	adopts, err := proc.BecomeSubreaper()
	if err := errors.Join(err, sealDescriptors()); err != nil {
		return err
	}
	d, err := newDaemon(place == role.Local)
	if err != nil {
		return err
	}
	d.identify(<-identity)
	if !adopts {
		d.log.Warn("the daemon cannot be a subreaper here, as under some emulators, so the ranks' children may outlive the job")
	}
	catching.Wait()
	var ending <-chan os.Signal = terminated
	if place == role.Step {
		ending = d.joinStep(terminated)
	}
	lost := make(chan error, 1)
	go func() {
		if err := d.receive(); !d.step.outlivesHead() {
			lost <- err
		}
	}()
	go d.poller.run(d.ready)

	err = d.watch(lost, ended, ending)
	d.leave()
	if err != nil {
		return fmt.Errorf("killed the ranks because %w", err)
	}
	return nil
}

func newDaemon(local bool) (*daemon, error) {
	poller, err := newPoller()
	if err != nil {
		return nil, fmt.Errorf("cannot watch sockets: %w", err)
	}
	conns := newConnections()
	link, setup, err := connect(conns, local)
	if err != nil {
		return nil, err
	}
	if setup.Flags {
		setting.UseFlags()
	}
	name, _ := os.Hostname()
	d := &daemon{
		Setup:    setup,
		hostName: cmp.Or(name, setup.Name),
		link:     link,
		conns:    conns,
		keeper:   openKeeperPipe(),
		poller:   poller,
		input:    newInput(link.Stdin),
		output:   newOutputs(link),
		gpus:     gpu.Watch(),
		oom:      proc.NewOOMCounter(os.DirFS("/")),
		sessions: make(map[int]*session),
		sockets:  make(map[int]*socket),
		readBuf:  make([]byte, 32<<10),
	}
	d.linked, d.unlink = context.WithCancel(context.Background())
	d.log = slog.New(&logHandler{d: d})
	d.relay = relay.New(relay.Options{Host: d.Host, Parent: link, Mergers: d.output.mergers, Log: d.log})
	d.takeOver()
	if setup.Reconnect > 0 {
		d.keeper.tell(noteResumable, "")
		link.SetReconnect(setup.Reconnect)
		err = d.awaitAttach()
	}
	return d, err
}

// takeOver begins to end what earlier generations have left on this machine, and
// to remove the files of dead jobs.
func (d *daemon) takeOver() {
	mark := proc.NewMark(fmt.Sprint(d.Host, " ", d.Pool), d.Generation)
	markErr := mark.Set()
	d.keeper.tell(noteMark, fmt.Sprint(uint64(mark)))
	clean, reclaimed := make(chan struct{}), make(chan struct{})
	d.clean, d.reclaimed = clean, reclaimed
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
			d.fail("%v", signalled)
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
func (d *daemon) reap() {
	if d.sweeping {
		return
	}
	proc.Reap(func(pid int, status syscall.WaitStatus) {
		for _, s := range d.sessions {
			s.attempt.reaped(pid, status)
		}
	})
	for _, s := range d.sessions {
		s.attempt.releaseDrained()
	}
}

// sweep kills every descendant, so no session may have a rank meanwhile.
// The caller does not hold mu.
func (d *daemon) sweep() error {
	d.locked(func() { d.sweeping = true })
	defer d.locked(func() { d.sweeping = false })
	return proc.Sweep()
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
	case len(d.sessions) > 0: // a sweep cannot tell the descendants of two apart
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
		d.relay.Wait()
		d.output.close()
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
	<-clean
}
