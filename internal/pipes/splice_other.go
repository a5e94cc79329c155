//go:build !linux

package pipes

import "os"

func spliceSome(_, _ *os.File, _ int) int { return 0 }

// A LineTaker has no use where no daemon runs.
type LineTaker struct{ Taken *os.File }

// NewLineTaker returns nil.
func NewLineTaker(int) *LineTaker { return nil }

// Take takes nothing.
func (*LineTaker) Take(int) int { return 0 }
