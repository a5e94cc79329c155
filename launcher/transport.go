package launcher

import (
	"context"
	"io"
)

// A Transport runs a script on a host.
type Transport interface {
	Start(ctx context.Context, host Host, script string, stderr io.Writer) (io.ReadWriteCloser, error)
}
