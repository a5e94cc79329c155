//go:build linux

package proc

import (
	"os/exec"
	"syscall"
	"testing"
	"time"
)

func TestSuspendedProcessIsNotTakenForIdle(t *testing.T) {
	cmd := exec.CommandContext(t.Context(), "sleep", "3600")
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() }) // it has been killed
	if err := cmd.Process.Signal(syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	AwaitStop(cmd.Process.Pid, time.Minute)
	if doing := Look(cmd.Process.Pid); doing != Busy {
		t.Errorf("it is taken for %d", doing)
	}
}
