//go:build !linux

package ship

import "golang.org/x/sys/unix"

const noexecFlag = unix.MNT_NOEXEC
