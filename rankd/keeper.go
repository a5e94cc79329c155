package rankd

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/bootstrap"
	"github.com/golaunch/golaunch/internal/proc"
	"github.com/golaunch/golaunch/internal/role"
)

// keeperFD is where the daemon finds its pipe to the keeper. It writes notes
// there, each a byte for its kind, a text and a NUL.
const keeperFD = 3

// The kinds of note.
const (
	noteFolder    = '+' // a private folder is about to be made
	noteRemoved   = '-' // it is gone, or was not made
	noteResumable = 'r' // the link may outlive its first connection
	noteLends     = 'l' // the daemon has others below it
)

// notePause is how long the keeper lets notes gather.
const notePause = 50 * time.Millisecond

// inheritedFD is where a daemon finds the pipe that its keeper got as 3.
const inheritedFD = 4

// keep runs the daemon and cleans up after it. The keeper holds the link open
// until then, so that the parent's EOF means that the host is clean.
// Place is the argument that follows the role, if any.
func keep(place string) error {
	if _, err := proc.BecomeSubreaper(); err != nil {
		return err
	}
	self, err := role.Self()
	if err != nil {
		return fmt.Errorf("cannot find the daemon's program: %w", err)
	}
	var pipe [2]int // an os.File would start Go's poller, for nothing
	if err := syscall.Pipe(pipe[:]); err != nil {
		return fmt.Errorf("cannot start the daemon: %w", err)
	}
	r, w := pipe[0], pipe[1]
	syscall.CloseOnExec(r)
	syscall.CloseOnExec(w)
	args := []string{os.Args[0], role.Daemon}
	attr := &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2, keeperFD: uintptr(w)}, Sys: &syscall.SysProcAttr{Setsid: true}}
	if place != "" {
		args = append(args, place)
	}
	if place == role.Local || place == role.Step {
		attr.Files = append(attr.Files, 3)
	}
	if place == role.Step || place == role.LentInStep {
		if attr.Env, err = proc.TakeLimits(attr.Env); err != nil {
			return err
		}
	}
	var daemon int
	proc.WithSlack(proc.DaemonSlack, func() { daemon, err = syscall.ForkExec(self, args, attr) })
	closeAll(w)
	if err != nil {
		return fmt.Errorf("cannot start the daemon: %w", err)
	}

	// Only now, because this takes a while and the daemon can start meanwhile.
	proc.Rename()
	signal.Ignore(syscall.SIGHUP, syscall.SIGPIPE, syscall.SIGUSR1, syscall.SIGUSR2)
	terminated := make(chan os.Signal, 1)
	signal.Notify(terminated, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM)
	var dying atomic.Bool // the daemon's id is about to be free for reuse
	go func() {
		for sig := range terminated {
			if !dying.Load() {
				_ = syscall.Kill(daemon, sig.(syscall.Signal))
				_ = syscall.Kill(daemon, syscall.SIGCONT)
			}
		}
	}()

	var trustCopy func()
	if place == "" { // it came by a login
		trustCopy = bootstrap.WatchCopy(lastOutput())
	}
	notes := &notes{pipe: r, killDaemon: func() { syscall.Kill(daemon, syscall.SIGKILL) }}
	notes.readAll(notes)
	closeAll(r)
	dying.Store(true)
	var status syscall.WaitStatus
	for {
		if _, err := syscall.Wait4(daemon, &status, 0, nil); !errors.Is(err, syscall.EINTR) {
			break
		}
	}
	if status.Exited() && status.ExitStatus() == 0 {
		if trustCopy != nil {
			within(fileWait, trustCopy)
		}
		return nil
	}
	return errors.Join(proc.DaemonFailure(status), proc.Sweep(), notes.removeFolders())
}

// removeNoted takes a keeper's last step, for a head that has taken the others.
// The dead daemon's notes are its standard input.
func removeNoted() error {
	_ = syscall.SetNonblock(0, true) // a child that is stuck before its exec may hold the pipe open
	var n notes
	n.readAll(rawReader(0))
	n.incomplete = true // nobody has read the pipe, so it may have filled
	return n.removeFolders()
}

type rawReader int

func (r rawReader) Read(p []byte) (int, error) {
	if n, _ := syscall.Read(int(r), p); n > 0 {
		return n, nil
	}
	return 0, io.EOF
}

// A keeperPipe is the daemon's end of the pipe for notes.
type keeperPipe int

func openKeeperPipe() keeperPipe {
	_ = syscall.SetNonblock(keeperFD, true)
	return keeperFD
}

// tell never blocks, since the daemon can do without a keeper that is stopped or
// dead. A pipe takes a write of this size whole, or not at all.
func (k keeperPipe) tell(kind byte, text string) {
	if note := string(kind) + text + "\x00"; len(note) <= 4096 {
		_, _ = syscall.Write(int(k), []byte(note))
	}
}

// mark puts m on the keeper, so that a later daemon ends that too. A note would
// not do, since the keeper may be stopped before it has read it.
func (k keeperPipe) mark(m proc.Mark) {
	parent := os.Getppid()
	if gone, _ := unix.Poll([]unix.PollFd{{Fd: int32(k)}}, 0); gone == 0 { // or the parent is whoever has adopted us
		_ = m.Set(parent) // it fails as it did for the daemon
	}
}

// notes is what a keeper has been told.
type notes struct {
	pipe       int
	killDaemon func()

	folders    []*folder
	resumable  bool
	incomplete bool      // there may be other folders
	hasRead    bool      // all that there was, just now
	deadline   time.Time // for the daemon's end, once its link has closed
}

// readAll returns when the daemon has ended.
func (n *notes) readAll(pipe io.Reader) {
	for r := bufio.NewReader(pipe); ; {
		note, err := r.ReadString(0)
		if err != nil {
			return
		}
		switch text := note[min(1, len(note)-1) : len(note)-1]; note[0] {
		case noteFolder:
			n.folders = append(n.folders, &folder{path: text})
		case noteRemoved:
			n.folders = slices.DeleteFunc(n.folders, func(f *folder) bool { return f.path == text })
		case noteResumable:
			n.resumable = true
		case noteLends: // the sweep takes the keepers that would have removed theirs
			n.incomplete = true
		}
	}
}

func (n *notes) removeFolders() error {
	err := removeFolders(n.folders, func(f *folder) error {
		if !isPrivateFolder(f.path) {
			return nil
		}
		return errors.Join(removePaths(f.registered()), f.remove())
	})
	if n.incomplete {
		within(fileWait, reclaimFolders)
	}
	return err
}

// Read waits for the pipe, and meanwhile kills a daemon that outlives its link.
// That ends the notes, because a child that is stuck before its exec may hold
// the pipe open.
func (n *notes) Read(buf []byte) (int, error) {
	for {
		if n.hasRead { // a job's notes come in a burst, and each wake-up would slow its launch
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(n.pipe)}}, int(notePause.Milliseconds())) // returns as the pipe closes
			n.hasRead = false
		}
		fds, timeout := []unix.PollFd{{Fd: int32(n.pipe), Events: unix.POLLIN}}, -1
		switch {
		case n.resumable:
		case n.deadline.IsZero():
			fds = append(fds, unix.PollFd{Fd: 0, Events: pollPeerClosed})
		default:
			timeout = max(0, int(time.Until(n.deadline).Milliseconds()))
		}
		switch ready, err := unix.Poll(fds, timeout); {
		case err != nil: // a signal
		case ready == 0:
			n.killDaemon()
			return 0, io.EOF
		case fds[0].Revents == 0:
			n.deadline = time.Now().Add(proc.FrozenAfter)
		default:
			count, err := rawReader(n.pipe).Read(buf)
			n.hasRead = count < len(buf)
			return count, err
		}
	}
}
