package step

import (
	"math"
	"unsafe"

	"golang.org/x/sys/unix"
)

// maxNUMANodes is the most that a kernel can be built for.
const maxNUMANodes = 1024

// threadSettings are what nice, setarch and numactl change.
type threadSettings struct {
	Nice         int
	Personality  uintptr
	MemoryPolicy int32
	MemoryNodes  [maxNUMANodes / 64]uint64
}

func readThreadSettings() (s threadSettings) {
	if priority, err := unix.Getpriority(unix.PRIO_PROCESS, 0); err == nil {
		s.Nice = 20 - priority // the system call's own scale
	}
	if personality, _, errno := unix.RawSyscall(unix.SYS_PERSONALITY, math.MaxUint32, 0, 0); errno == 0 {
		s.Personality = personality
	}
	_, _, _ = unix.RawSyscall6(unix.SYS_GET_MEMPOLICY,
		uintptr(unsafe.Pointer(&s.MemoryPolicy)), uintptr(unsafe.Pointer(&s.MemoryNodes)), maxNUMANodes+1, 0, 0, 0) // fails without NUMA
	return s
}

// apply changes the calling thread. It keeps Slurm's settings where s has the
// default, and where the kernel refuses.
func (s *threadSettings) apply() {
	if s.Nice != 0 {
		_ = unix.Setpriority(unix.PRIO_PROCESS, 0, s.Nice)
	}
	if s.Personality != 0 {
		_, _, _ = unix.RawSyscall(unix.SYS_PERSONALITY, s.Personality, 0, 0)
	}
	if s.MemoryPolicy != 0 {
		_, _, _ = unix.RawSyscall(unix.SYS_SET_MEMPOLICY, uintptr(s.MemoryPolicy), uintptr(unsafe.Pointer(&s.MemoryNodes)), maxNUMANodes+1)
	}
}
