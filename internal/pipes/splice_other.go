//go:build !linux

package pipes

import "os"

func spliceSome(_, _ *os.File, _ int) int { return 0 }
