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

// A tail keeps the last max bytes written to it.
type tail struct {
	max  int
	data []byte
}

func (t *tail) Write(p []byte) (int, error) {
	t.data = append(t.data, p...)
	t.data = t.data[max(0, len(t.data)-t.max):]
	return len(p), nil
}

func (t *tail) String() string { return string(t.data) }
