//go:build !linux

package pmix

import (
	"errors"
	"net"
)

func owner(_, _ *net.TCPAddr) (uid int, err error) { return 0, errors.ErrUnsupported }
