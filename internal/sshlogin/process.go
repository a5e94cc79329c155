package sshlogin

import (
	"os/exec"
	"syscall"
	"time"
)

// detach puts a helper program in a session of its own. There it cannot prompt,
// and Ctrl-C does not end it while the job still needs it. When the command's
// context ends, it and its children are hung up on, and it is killed if it stays.
func detach(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGHUP) }
	cmd.WaitDelay = 500 * time.Millisecond
}
