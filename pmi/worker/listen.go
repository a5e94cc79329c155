package worker

import (
	"errors"
	"fmt"
	"net"
	"os"
)

// Listen listens on this rank's socket, to which the program that launched the job
// connects with Job.Dial. It needs no Join.
func Listen() (net.Listener, error) {
	path := os.Getenv("GOLAUNCH_SOCKET")
	if path == "" {
		return nil, errors.New("cannot listen, because GOLAUNCH_SOCKET is not set; start this program with golaunch")
	}
	l, err := net.Listen("unix", path)
	if err != nil {
		return nil, fmt.Errorf("rank %s cannot listen: %w", os.Getenv("GOLAUNCH_RANK"), err)
	}
	return l, nil
}
