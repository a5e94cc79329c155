//go:build !linux

package topology

import (
	"errors"
	"fmt"
)

// Allowed returns the CPUs that the calling thread may run on. Only Linux says.
func Allowed() ([]int, error) {
	return nil, fmt.Errorf("CPU binding needs Linux: %w", errors.ErrUnsupported)
}

// Bind confines the calling thread to cpus. Only Linux can.
func Bind(cpus []int) error {
	_, err := Allowed()
	return err
}
