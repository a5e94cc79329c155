//go:build !linux

package role

import "os"

// Self returns a path that runs this program.
func Self() (string, error) { return os.Executable() }
