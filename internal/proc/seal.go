package proc

import (
	"fmt"
	"os"
	"strconv"
	"syscall"
)

// SealDescriptors keeps whatever this process has inherited, beyond stdio, from its children.
func SealDescriptors() error {
	entries, err := os.ReadDir("/dev/fd")
	if err != nil {
		return fmt.Errorf("cannot list open descriptors; is /proc mounted? %w", err)
	}
	for _, e := range entries {
		if fd, err := strconv.Atoi(e.Name()); err == nil && fd > 2 {
			syscall.CloseOnExec(fd)
		}
	}
	return nil
}
