package proc

import (
	"errors"
	"fmt"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// BecomeSubreaper reports whether this process now adopts its orphaned
// descendants. Some emulators, such as QEMU 7.2, do not know the request.
func BecomeSubreaper() (adopts bool, err error) {
	err = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
	if err != nil && !errors.Is(err, unix.EINVAL) {
		return false, fmt.Errorf("cannot become a subreaper: %w", err)
	}
	return err == nil, nil
}

// Rename keeps a process that was started as /proc/self/exe from showing as "exe" in top.
func Rename() {
	if fd, err := syscall.Open("/proc/self/comm", syscall.O_WRONLY|syscall.O_CLOEXEC, 0); err == nil {
		_, _ = syscall.Write(fd, []byte(processName))
		_ = syscall.Close(fd)
	}
}

func unblockSignals() error { return unix.PthreadSigmask(unix.SIG_SETMASK, new(unix.Sigset_t), nil) }

func nameThread(name string) {
	var buf [16]byte
	copy(buf[:len(buf)-1], name)
	_, _, _ = unix.RawSyscall(unix.SYS_PRCTL, unix.PR_SET_NAME, uintptr(unsafe.Pointer(&buf)), 0) // fails only for a bad address
}

func timerSlack() time.Duration {
	slack, _, _ := unix.RawSyscall(unix.SYS_PRCTL, unix.PR_GET_TIMERSLACK, 0, 0)
	return time.Duration(slack)
}

func setTimerSlack(d time.Duration) {
	_, _, _ = unix.RawSyscall(unix.SYS_PRCTL, unix.PR_SET_TIMERSLACK, uintptr(d), 0) // cannot fail
}

// pin returns a function that kills the process that has this id now. Before
// Linux 5.3 it kills whichever has it then.
func pin(pid int) (kill, release func()) {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return func() { syscall.Kill(pid, syscall.SIGKILL) }, func() {}
	}
	return func() { _ = unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0) }, func() { _ = unix.Close(fd) }
}

// Set puts m on a process. It fails where RLIMIT_LOCKS has a hard limit.
func (m Mark) Set(pid int) error {
	return unix.Prlimit(pid, unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: uint64(m), Max: unix.RLIM_INFINITY}, nil)
}

// CanMark reports whether our children can carry a [Mark], and be found by it.
func CanMark() bool {
	var limit unix.Rlimit
	return unix.Getrlimit(unix.RLIMIT_LOCKS, &limit) == nil && limit.Max == unix.RLIM_INFINITY && unix.Access("/proc/self/limits", unix.R_OK) == nil
}

// ContinueWhenOrphaned returns the attributes of a child that, should it have
// been stopped, wakes when this process dies.
func ContinueWhenOrphaned() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGCONT}
}

// markOf returns 0 for a process that has ended or has no mark.
func markOf(pid int) (m Mark) {
	_, _ = fmt.Sscan(SoftLimit(pid, "Max file locks"), &m) // fails for "unlimited"
	return m
}

// setFileLimit is unlike [syscall.Setrlimit] in that Go remembers the limit that we started with.
func setFileLimit(limit syscall.Rlimit) {
	_, _, _ = unix.RawSyscall6(unix.SYS_PRLIMIT64, 0, unix.RLIMIT_NOFILE, uintptr(unsafe.Pointer(&limit)), 0, 0, 0) // the hard one is unchanged
}
