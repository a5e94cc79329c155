package call

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"

	"github.com/golaunch/golaunch/internal/pipes"
	"github.com/golaunch/golaunch/internal/proc"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/role"
)

// A login starts this program as roleLogin, which starts it again as roleAnswer
// and passes bytes both ways. Only the first ends with the login.
const (
	roleLogin  = "--golaunch-call"
	roleAnswer = "--golaunch-detached"

	answerFD = 3
)

// Main answers a call, if args say that this process was started to.
func Main(args []string, answer func(*Answer)) (code int, ok bool) {
	var err error
	switch {
	case len(args) == 1 && args[0] == roleLogin:
		err = passOn()
	case len(args) == 1 && args[0] == roleAnswer:
		proc.Rename()
		var a *Answer
		if a, err = Accept(answerFD); err == nil {
			answer(a)
		}
	default:
		return 0, false
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "golaunch:", err)
		return proto.CodeLauncher, true
	}
	return 0, true
}

func passOn() error {
	conn, err := startAnswerer(false)
	if err != nil {
		return err
	}
	ended := make(chan struct{}, 2) // either end has its own words for a broken link
	go func() { _, _ = io.Copy(conn, os.Stdin); ended <- struct{}{} }()
	go func() { _, _ = io.Copy(os.Stdout, conn); ended <- struct{}{} }()
	<-ended
	return nil
}

// startAnswerer starts a process that holds nothing of ours but, if asked, stdin.
// Whoever waits for the end of one of our pipes would otherwise wait for it too.
func startAnswerer(stdin bool) (*os.File, error) {
	_ = proc.SealDescriptors() // ranks need /dev/fd too, and their daemon has the words
	self, err := role.Self()
	if err != nil {
		return nil, fmt.Errorf("cannot find this program, to start it again: %w", err)
	}
	ours, theirs, err := pipes.SocketPair()
	if err != nil {
		return nil, fmt.Errorf("cannot start a detached process: %w", err)
	}
	defer theirs.Close()
	cmd := &exec.Cmd{
		Path: self, Args: []string{os.Args[0], roleAnswer},
		ExtraFiles: []*os.File{theirs}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if stdin {
		cmd.Stdin = os.Stdin
	}
	if err := cmd.Start(); err != nil {
		_ = ours.Close()
		return nil, fmt.Errorf("cannot start a detached process: %w", err)
	}
	return ours, cmd.Process.Release() // we end first, and leave it to init
}
