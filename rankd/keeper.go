package rankd

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/golaunch/golaunch/internal/role"
	"github.com/golaunch/golaunch/internal/words"
)

// keeperFD is where the daemon finds its pipe to the keeper. It writes each
// path that must not outlive it there, followed by a NUL.
const keeperFD = 3

// stdoutFD is where a local daemon finds the pipe that its keeper got as 3.
const stdoutFD = 4

// keep runs the daemon and cleans up after it. The keeper holds the link open
// until then, so that the parent's EOF means that the host is clean.
func keep(local bool) error {
	if _, err := becomeSubreaper(); err != nil {
		return err
	}
	self, err := role.Self()
	if err != nil {
		return fmt.Errorf("cannot find the daemon's program: %w", err)
	}
	r, w, err := os.Pipe()
	if err != nil {
		return fmt.Errorf("cannot start the daemon: %w", err)
	}
	args := []string{os.Args[0], role.Daemon}
	attr := &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2, keeperFD: w.Fd()}, Sys: &syscall.SysProcAttr{Setsid: true}}
	if local {
		args, attr.Files = append(args, role.Local), append(attr.Files, 3)
	}
	daemon, err := syscall.ForkExec(self, args, attr)
	_ = w.Close()
	if err != nil {
		return fmt.Errorf("cannot start the daemon: %w", err)
	}

	// Only now, because this takes a while and the daemon can start meanwhile.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGPIPE, syscall.SIGUSR1, syscall.SIGUSR2)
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

	var cleanup cleanupList
	for paths := bufio.NewReader(r); ; {
		path, err := paths.ReadString(0)
		if err != nil {
			break
		}
		cleanup.paths = append(cleanup.paths, strings.TrimSuffix(path, "\x00"))
	}
	dying.Store(true)
	var status syscall.WaitStatus
	for {
		if _, err := syscall.Wait4(daemon, &status, 0, nil); !errors.Is(err, syscall.EINTR) {
			break
		}
	}
	if status.Exited() && status.ExitStatus() == 0 {
		return nil
	}
	err = errors.Join(sweep(), cleanup.remove())
	if status.Signaled() {
		return errors.Join(fmt.Errorf("the daemon died of %s", words.Signal(status.Signal())), err)
	}
	return errors.Join(fmt.Errorf("the daemon exited with code %d", status.ExitStatus()), err)
}
