package daemonconn

import (
	"context"
	"io"

	"github.com/golaunch/golaunch/internal/tail"
	"github.com/golaunch/golaunch/wire"
)

// Call starts the program as Dial does, but in another role than a daemon's, and
// sends it nothing. Of Setup it uses only Name and Timeout.
func (d *Daemon) Call(ctx context.Context, role string) (link *wire.Link, err error) {
	err = d.start(ctx, role, tail.New(32<<10), func(conn io.ReadWriteCloser) (err error) {
		link, err = wire.Connect(conn)
		return err
	})
	return link, err
}
