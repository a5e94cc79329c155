//go:build linux

package cluster

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// CPUs returns the number of hardware threads.
func (m Machine) CPUs() int { return m.Sockets * m.Nodes * m.Caches * m.Cores * m.Threads }

// ImitateAffinity lets processes be bound to any CPU of m, which has at most 64.
// It holds for all that the calling goroutine starts from now on, and their
// descendants: a seccomp filter passes their sched_getaffinity and
// sched_setaffinity to this process, which keeps the masks in the kernel's place.
// The goroutine stays locked to its thread, and may call this only once.
func (m Machine) ImitateAffinity() error {
	runtime.LockOSThread()
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // the call's number
		{Code: unix.BPF_JMP | unix.BPF_JEQ, K: unix.SYS_SCHED_GETAFFINITY, Jt: 2},
		{Code: unix.BPF_JMP | unix.BPF_JEQ, K: unix.SYS_SCHED_SETAFFINITY, Jt: 1},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_USER_NOTIF},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	listener, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return fmt.Errorf("cannot install a seccomp filter: %w", errno)
	}
	go serveAffinity(listener, 1<<m.CPUs()-1)
	return nil
}

// A trappedCall is the kernel's seccomp_notif.
type trappedCall struct {
	id                  uint64
	thread, _, trap, _  uint32
	_                   uint64
	target, size, where uint64
	_                   [3]uint64
}

// serveAffinity answers calls until no thread has the filter.
func serveAffinity(listener uintptr, all uint64) {
	defer unix.Close(int(listener))
	for {
		ready := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
		if _, err := unix.Poll(ready, -1); err != nil {
			continue // interrupted
		}
		if ready[0].Revents&unix.POLLIN == 0 {
			return
		}
		// Either request fails if the caller has been interrupted. It then calls again.
		var call trappedCall
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, listener, unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(&call))); errno != 0 {
			continue
		}
		reply := struct {
			id       uint64
			value    int64
			errno, _ int32
		}{id: call.id}
		var err error
		if reply.value, err = call.answer(all); errors.Is(err, unix.EINVAL) {
			reply.errno = -int32(unix.EINVAL)
		} else if err != nil {
			reply.errno = -int32(unix.ESRCH)
		}
		_, _, _ = unix.Syscall(unix.SYS_IOCTL, listener, unix.SECCOMP_IOCTL_NOTIF_SEND, uintptr(unsafe.Pointer(&reply)))
	}
}

// A thread's timer slack is inherited just as its affinity is, and a few more
// nanoseconds do no harm. So firstSlack+i marks a thread that has masks.list[i].
const firstSlack = 50_001

var masks struct {
	sync.Mutex
	list []uint64
}

func (c *trappedCall) answer(all uint64) (result int64, err error) {
	caller := fmt.Sprint("/proc/", c.thread)
	slackFile := caller + "/timerslack_ns"
	if id := int32(c.target); id != 0 { // in the caller's PID namespace
		slackFile = fmt.Sprint(caller, "/root/proc/", id, "/timerslack_ns")
	}
	memory, err := os.OpenFile(caller+"/mem", os.O_RDWR, 0)
	if err != nil {
		return 0, err
	}
	defer memory.Close()
	masks.Lock()
	defer masks.Unlock()

	word := make([]byte, 8)
	if uint32(c.size) < 8 {
		return 0, unix.EINVAL
	}
	if c.trap == unix.SYS_SCHED_SETAFFINITY {
		if _, err := memory.ReadAt(word, int64(c.where)); err != nil {
			return 0, err
		}
		mask := binary.NativeEndian.Uint64(word) & all
		if mask == 0 {
			return 0, unix.EINVAL
		}
		if !slices.Contains(masks.list, mask) {
			masks.list = append(masks.list, mask)
		}
		return 0, os.WriteFile(slackFile, []byte(strconv.Itoa(firstSlack+slices.Index(masks.list, mask))), 0)
	}
	text, err := os.ReadFile(slackFile)
	if err != nil {
		return 0, err
	}
	mask := all
	if slack, _ := strconv.Atoi(strings.TrimSpace(string(text))); slack >= firstSlack && slack < firstSlack+len(masks.list) {
		mask = masks.list[slack-firstSlack]
	}
	binary.NativeEndian.PutUint64(word, mask)
	n, err := memory.WriteAt(word, int64(c.where))
	return int64(n), err
}
