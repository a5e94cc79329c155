//go:build linux

package cluster

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// The program's own executable plays every part, as this variable tells it.
const (
	roleVariable = "GOLAUNCH_TEST_CLUSTER_ROLE"
	roleHeadInit = "head-init"
	roleHostInit = "host-init"
	roleHead     = "head"
)

const (
	controlFD = 3
	ready     = "ready\n"
)

// Init must be called first in main or TestMain. In the first process of the
// head or of a host, it never returns.
func Init() {
	switch os.Getenv(roleVariable) {
	case roleHeadInit:
		os.Exit(reapUntil(boot(startHead)))
	case roleHostInit:
		boot(startHost)
		for { // a host outlives its sshd, and may have new orphans later
			reapUntil(0)
			time.Sleep(100 * time.Millisecond)
		}
	}
}

// An initProcess is process 1 of a new set of namespaces. It says on its
// control socket whether it came up, and exits when that closes.
type initProcess struct {
	cmd     *exec.Cmd
	control *os.File
}

func startInit(role string, args ...string) (*initProcess, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "control"), os.NewFile(uintptr(pair[1]), "control")
	cmd := self(role, args)
	cmd.ExtraFiles = []*os.File{theirs}
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC | unix.CLONE_NEWPID,
	}
	err = cmd.Start()
	theirs.Close()
	if err != nil {
		ours.Close()
		return nil, fmt.Errorf("making namespaces: %w", err)
	}
	p := &initProcess{cmd, ours}
	if word, _ := bufio.NewReader(ours).ReadString('\n'); word != ready {
		ours.Close()
		p.wait()
		return nil, fmt.Errorf("%s: %s", role, cmp.Or(strings.TrimSpace(word), "ended without a word"))
	}
	return p, nil
}

// wait returns the exit status, once every process in the namespace is gone.
func (p *initProcess) wait() int {
	defer p.control.Close()
	_ = p.cmd.Wait() // the status says it all
	return p.cmd.ProcessState.ExitCode()
}

func self(role string, args []string) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe", args...)
	cmd.Args[0] = os.Args[0]
	cmd.Env = append(os.Environ(), roleVariable+"="+role)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd
}

// boot is the far end of startInit. It returns the id of what start started.
func boot(start func() (*exec.Cmd, error)) int {
	if os.Getpid() != 1 {
		// A stray variable must not cover the real machine's folders.
		fmt.Fprintf(os.Stderr, "cluster: %s is set outside a cluster\n", roleVariable)
		os.Exit(1)
	}
	unix.CloseOnExec(controlFD)
	control := os.NewFile(controlFD, "control")
	cmd, err := start()
	if err != nil {
		fmt.Fprintln(control, strings.ReplaceAll(err.Error(), "\n", "; "))
		os.Exit(1)
	}
	fmt.Fprint(control, ready)
	go func() {
		_, _ = io.Copy(io.Discard, control) // any end means the same
		os.Exit(1)
	}()
	return cmd.Process.Pid
}

func startHead() (*exec.Cmd, error) {
	if err := isolateHead(); err != nil {
		return nil, err
	}
	cmd := self(roleHead, os.Args[1:])
	return cmd, cmd.Start()
}

// reapUntil collects orphans until child ends or no children remain, and
// returns an exit status for that.
func reapUntil(child int) int {
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, 0, nil)
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return 1
		case pid == child && status.Signaled():
			return 128 + int(status.Signal())
		case pid == child:
			return status.ExitStatus()
		}
	}
}
