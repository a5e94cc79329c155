package rankd

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/exchange"
	"github.com/golaunch/golaunch/internal/gpu"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/relay"
	"github.com/golaunch/golaunch/internal/setting"
	"github.com/golaunch/golaunch/internal/words"
	"github.com/golaunch/golaunch/pmi/pmix"
	"github.com/golaunch/golaunch/wire"
)

// setupTimeout applies until the parent has said what the timeout is.
const setupTimeout = 5 * time.Minute

// A daemon runs one host's ranks.
type daemon struct {
	*proto.Setup
	relay   *relay.Relay
	link    *wire.Link
	log     *slog.Logger
	cleaned chan struct{} // closed when finish has left nothing behind

	// These belong to the goroutine of run, which starts and reaps all ranks.
	jobs      map[int]*job
	unstarted []*rank
	running   map[int]*rank  // by pid
	draining  map[int]*exit  // by process group; see reaped
	stopping  syscall.Signal // with which the run is being ended
	suspended bool
	shm       string // a private folder in memory, if the host has one
	pmix      *pmix.Listener
	allowed   []int // our CPUs, once a job has needed them
	gpus      *gpu.Watcher
	oom       *oomCounter
	input     *input
	output    *outputs
	inspector inspector

	// mu guards what that goroutine shares with the poller's.
	mu      sync.Mutex
	node    *exchange.Node
	ranks   map[*exchange.Rank]*rank
	sockets map[int]*socket
	cleanup cleanupList
	readBuf []byte
	poller  *poller
}

// serve is the daemon's main function.
func serve(local bool) error {
	// Catching a signal, unlike ignoring it, leaves ranks its default action,
	// even if we inherited "ignore" from nohup.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGPIPE, syscall.SIGUSR1, syscall.SIGUSR2,
		syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU)
	ended, terminated := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(ended, syscall.SIGCHLD)
	signal.Notify(terminated, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM)
	adopts, err := becomeSubreaper()
	if err := errors.Join(err, sealDescriptors()); err != nil {
		return err
	}
	d, err := connect(local)
	if err != nil {
		return err
	}
	if !adopts {
		d.log.Warn("the daemon cannot be a subreaper here, as under some emulators, so the ranks' children may outlive the job")
	}
	messages, lost := make(chan proto.Message, 16), make(chan error, 1)
	go func() { // ends with the link
		for {
			var m proto.Message
			kind, payload, err := d.relay.Receive()
			if err == nil {
				_, m, err = proto.Decode(kind, payload)
			}
			if err != nil {
				lost <- err
				return
			}
			if s, ok := m.(*proto.Suspend); ok { // here, since run can be waiting for output
				d.link.SetPatient(!s.Resume)
			}
			messages <- m
		}
	}()
	go d.poller.run(d.ready)

	if err := d.run(messages, lost, ended, terminated); err != nil {
		d.relay.Drop()
		return errors.Join(fmt.Errorf("killed the ranks because %w", err), d.cleanUp())
	}
	go d.finish()
	// Leaving before the parent has answered could cut off what we sent.
	for {
		select {
		case m := <-messages:
			if _, ok := m.(*proto.Suspend); ok { // the last output can take a while
				d.handle(m)
			}
		case <-lost:
			d.relay.Drop()
			<-d.cleaned
			return nil
		}
	}
}

// sealDescriptors keeps whatever the login passed to us from reaching ranks.
func sealDescriptors() error {
	entries, err := os.ReadDir("/dev/fd")
	if err != nil {
		return fmt.Errorf("cannot list open descriptors; is /proc mounted? %w", err)
	}
	for _, e := range entries {
		if fd, err := strconv.Atoi(e.Name()); err == nil && fd > 2 {
			syscall.CloseOnExec(fd)
		}
	}
	return nil
}

// stdio is the connection to the parent.
type stdio struct {
	io.ReadCloser
	io.WriteCloser
}

func (s stdio) Close() error { return errors.Join(s.ReadCloser.Close(), s.WriteCloser.Close()) }

// takeStdio moves the link to new descriptors, out of the way of any stray
// print in the program that embeds us. Closing those interrupts a read.
func takeStdio() (stdio, error) {
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return stdio{}, err
	}
	defer closeAll(null)
	var files [2]*os.File
	for std := range files {
		fd, err := unix.FcntlInt(uintptr(std), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return stdio{}, err
		}
		if err := errors.Join(unix.SetNonblock(fd, true), unix.Dup2(null, std)); err != nil {
			return stdio{}, err
		}
		files[std] = os.NewFile(uintptr(fd), "link")
	}
	return stdio{files[0], files[1]}, nil
}

func connect(local bool) (*daemon, error) {
	conn, err := takeStdio()
	if err != nil {
		return nil, fmt.Errorf("cannot use standard input and output: %w", err)
	}
	poller, err := newPoller()
	if err != nil {
		return nil, fmt.Errorf("cannot watch sockets: %w", err)
	}
	timer := time.AfterFunc(setupTimeout, func() { _ = conn.Close() })
	defer timer.Stop()
	link, err := wire.Accept(conn)
	if err != nil {
		return nil, err
	}
	_, first, err := proto.Receive(link)
	if err != nil {
		return nil, err
	}
	setup, ok := first.(*proto.Setup)
	if !ok {
		return nil, fmt.Errorf("the first message was %T, not the setup", first)
	}
	if setup.Flags {
		setting.UseFlags()
	}
	link.Watch(setup.Timeout)
	if local {
		link.DivertStdout(os.NewFile(stdoutFD, "stdout"))
	}
	link.Stdout.Compress, link.Stderr.Compress = setup.Remote, setup.Remote
	d := &daemon{
		Setup:    setup,
		link:     link,
		cleaned:  make(chan struct{}),
		gpus:     gpu.Watch(),
		oom:      newOOMCounter(os.DirFS("/")),
		jobs:     make(map[int]*job),
		draining: make(map[int]*exit),
		running:  make(map[int]*rank),
		output:   newOutputs(link),
		ranks:    make(map[*exchange.Rank]*rank),
		sockets:  make(map[int]*socket),
		cleanup:  cleanupList{keeper: os.NewFile(keeperFD, "keeper")},
		readBuf:  make([]byte, 32<<10),
		poller:   poller,
	}
	d.log = slog.New(&logHandler{d: d})
	d.relay = relay.New(relay.Options{Host: d.Host, Parent: link, Mergers: d.output.mergers, Log: d.log})
	d.node = d.newNode()
	d.input = newInput(link.Stdin, func() { d.send(&proto.StdinClosed{}) })
	if setup.Reconnect > 0 {
		link.SetReconnect(setup.Reconnect)
		err = d.awaitAttach()
	}
	return d, err
}

func (d *daemon) newNode() *exchange.Node {
	name, _ := os.Hostname() // not the head's word for it, which may be an alias
	return exchange.NewNode(exchange.Host{Run: d.Pool, Index: d.Host, Name: cmp.Or(name, d.Name), Send: d.send})
}

// send may be called from any goroutine.
func (d *daemon) send(m proto.Message) { d.relay.Send(1, m) }

// run serves the parent until told to finish, or returns why the link was lost.
func (d *daemon) run(messages <-chan proto.Message, lost <-chan error, ended, terminated <-chan os.Signal) error {
	always := make(chan struct{})
	close(always)
	for {
		// Ranks start a few at a time, so that an order to stop gets through.
		var startSome <-chan struct{}
		if len(d.unstarted) > 0 && !d.suspended {
			startSome = always
		}
		select {
		case <-startSome:
			d.startSome()
		case <-ended:
			reap(d.reaped)
			d.releaseDrained()
		case sig := <-terminated:
			d.relay.Send(0, &proto.DaemonError{Text: "its daemon was sent " + words.Signal(sig.(syscall.Signal))})
		case err := <-lost:
			return err
		case m := <-messages:
			if _, ok := m.(*proto.Finish); ok {
				clear(d.running) // from here on, sweep reaps them
				return nil
			}
			d.handle(m)
		}
	}
}

func (d *daemon) handle(m proto.Message) {
	switch m := m.(type) {
	case *proto.Open, *proto.Close:
	case *proto.Prepare:
		d.prepare(m)
	case *proto.Start:
		j := d.jobs[m.Job]
		j.start = m
		d.unstarted = append(d.unstarted, j.ranks...)
		if len(j.ranks) == 0 {
			d.startInput(j)
		}
	case *proto.Clear:
		d.clear()
	case *proto.Signal:
		if sig := unix.SignalNum(m.Name); m.Stop {
			d.stop(sig)
		} else {
			d.signal(sig)
		}
	case *proto.Inspect:
		d.inspect(m)
	case *proto.Check:
		go d.describe(m)
	case *proto.AskTime:
		d.send(&proto.Time{UnixNano: time.Now().UnixNano()})
	case *proto.ChildFailed:
		d.childFailed(m)
	case *proto.Cancel:
		d.cancel(d.jobs[m.Job])
	case *proto.Suspend:
		d.suspended = !m.Resume
		if m.Resume {
			d.signal(syscall.SIGCONT)
		} else {
			d.signal(syscall.SIGSTOP)
			d.send(&proto.Suspended{})
		}
	default:
		d.mu.Lock()
		defer d.mu.Unlock()
		if !d.node.Deliver(m) {
			d.relay.Send(0, &proto.DaemonError{Text: fmt.Sprintf("its daemon did not expect a %T", m)})
		}
	}
}

func (d *daemon) signal(sig syscall.Signal) {
	for pid := range d.running {
		signalRank(pid, sig)
	}
	for group := range d.draining {
		_ = syscall.Kill(-group, sig)
	}
}

func (d *daemon) stop(sig syscall.Signal) {
	d.inspector.stopTracing()
	reap(d.reaped) // whoever is dead already did not die of this
	d.mu.Lock()
	d.stopping = sig
	d.mu.Unlock()
	d.signal(sig)
	d.signal(syscall.SIGCONT) // a stopped rank must wake to die
	d.releaseDrained()
}

func (d *daemon) cancel(j *job) {
	d.mu.Lock()
	j.cancelled = true
	d.mu.Unlock()
	for pid, r := range d.running {
		if r.job == j {
			signalRank(pid, syscall.SIGKILL)
		}
	}
}

// signalRank reaches a rank's process group, since a rank is often a script.
func signalRank(pid int, sig syscall.Signal) {
	if group, err := syscall.Getpgid(pid); err == nil && group != pid {
		_ = syscall.Kill(pid, sig) // it has left its group
	}
	_ = syscall.Kill(-pid, sig) // fails if nobody is left in it
}

// clear makes the daemon as good as new, for the next attempt at the run.
func (d *daemon) clear() {
	d.inspector.stopTracing()
	d.input.close()
	d.output.linger(d.link.Done())
	err := sweep()
	d.output.cutOff()
	clear(d.running)
	clear(d.draining)
	clear(d.jobs)
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, s := range d.sockets {
		s.close()
	}
	clear(d.ranks)
	if err = errors.Join(err, d.cleanup.remove()); err != nil {
		d.log.Warn("could not clean up", "error", err)
	}
	d.cleanup.paths, d.unstarted, d.stopping, d.node = nil, nil, 0, d.newNode()
	d.send(&proto.Cleared{})
}

// finish ends the run in order, and says the last message.
func (d *daemon) finish() {
	d.input.close()
	d.output.linger(d.link.Done())
	if err := d.cleanUp(); err != nil {
		d.log.Warn("could not clean up", "error", err)
	}
	close(d.cleaned)
	d.relay.Wait()
	d.output.close()
	d.link.End()
}

// cleanUp removes every process and file of the run.
func (d *daemon) cleanUp() error {
	d.inspector.stopTracing()
	err := sweep()
	d.poller.close()
	if d.pmix != nil {
		_ = d.pmix.Close()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return errors.Join(err, d.cleanup.remove())
}
