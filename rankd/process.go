package rankd

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/golaunch/golaunch/internal/hostname"
	"github.com/golaunch/golaunch/internal/proc"
	"github.com/golaunch/golaunch/internal/relay"
	"github.com/golaunch/golaunch/internal/role"
)

// A daemonProcess is what lasts from one link to the next. Only a lent daemon has more than one.
type daemonProcess struct {
	local, lent bool
	unkept      bool // its parent is the head
	adopts      bool // its orphaned descendants
	identity    func() hostname.Identity
	keeper      keeperPipe
	oom         *proc.OOMCounter
	limits      proc.RankLimits

	machine      machine
	relayOptions relay.Options // zero, but in the simulation

	childSignals, terminated chan os.Signal
	catching                 sync.WaitGroup // done once those get their signals

	stepSignals atomic.Pointer[io.PipeWriter] // to the job that a lent daemon serves

	current atomic.Pointer[daemon] // whose sockets the pollers watch, and whose mu guards the rest
	pollers []*poller
	turn    int // among those
	readBuf []byte
}

// serve is the daemon's main function.
func serve(place string) error {
	p := &daemonProcess{
		local: place == role.Local || place == role.Unkept, unkept: place == role.Unkept,
		lent:    place == role.Lent || place == role.LentInStep,
		machine: realMachine{}, identity: sync.OnceValue(hostname.Identify), keeper: openKeeperPipe(), readBuf: make([]byte, readSize),
		childSignals: make(chan os.Signal, 1), terminated: make(chan os.Signal, 1),
	}
	p.catching.Go(p.catchSignals) // during the handshake, since each signal costs a trip to another thread
	go p.identity()               // likewise
	p.oom = proc.NewOOMCounter(os.DirFS("/"))
	var err error
	p.adopts, err = proc.BecomeSubreaper()
	if err := errors.Join(err, proc.SealDescriptors()); err != nil {
		return err
	}
	if err := p.addPoller(); err != nil {
		return fmt.Errorf("cannot watch sockets: %w", err)
	}
	files, err := takeStdio()
	if err != nil {
		return fmt.Errorf("cannot use standard input and output: %w", err)
	}
	if p.lent {
		return p.serveJobs(files[0], place == role.LentInStep)
	}
	conns := newConnections()
	d, err := newDaemon(p, conns, conns.add(files[0], files[1]))
	if err != nil {
		return err
	}
	var task io.Reader
	if place == role.Step {
		task = os.NewFile(inheritedFD, "signals")
	}
	return d.run(task)
}

func (p *daemonProcess) addPoller() error {
	poller, err := newPoller()
	if err != nil {
		return err
	}
	p.pollers = append(p.pollers, poller)
	buf := make([]byte, readSize)
	go poller.run(func(fd int) {
		if d := p.current.Load(); d != nil {
			d.ready(poller, fd, buf)
		}
	})
	return nil
}

// nextPoller returns the one for a new socket, beside so many others. A single
// poller would be what many ranks wait for, while other CPUs are idle.
func (p *daemonProcess) nextPoller(sockets int) *poller {
	const socketsEach, most = 16, 4
	if len(p.pollers) < min(1+sockets/socketsEach, runtime.NumCPU()+1, most) {
		_ = p.addPoller() // the others can do it all
	}
	p.turn++
	return p.pollers[p.turn%len(p.pollers)]
}

func (p *daemonProcess) catchSignals() {
	signal.Notify(p.terminated, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM)
	signal.Notify(p.childSignals, syscall.SIGCHLD)
	// Catching a signal, unlike ignoring it, leaves ranks its default action,
	// even if we inherited "ignore" from nohup.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGPIPE, syscall.SIGUSR1, syscall.SIGUSR2,
		syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU)
	proc.Rename()
}
