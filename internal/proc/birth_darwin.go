package proc

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// Birth returns a text that tells a process from any other that has had or will
// have its id, or "" if it has ended.
func Birth(pid int) string {
	const zombie = 5
	info, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	if err != nil || int(info.Proc.P_pid) != pid || info.Proc.P_stat == zombie {
		return ""
	}
	return fmt.Sprintf("%d.%06d", info.Proc.P_starttime.Sec, info.Proc.P_starttime.Usec)
}
