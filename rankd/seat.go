package rankd

import (
	"errors"

	"github.com/golaunch/golaunch/internal/proto"
)

func (d *daemon) seat(j *job, _ *proto.Prepared) error {
	if j.NeedsTopology() {
		return errors.ErrUnsupported
	}
	return nil
}

func (d *daemon) bound(_ *rank, start func() error) error { return start() }

func gpuMask(*rank) []string { return nil }
