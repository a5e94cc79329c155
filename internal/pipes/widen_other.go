//go:build !linux

package pipes

// Widen does nothing, since only Linux can resize a pipe.
func Widen(uintptr, int) bool { return false }
