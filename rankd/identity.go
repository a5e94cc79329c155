package rankd

import (
	"os"

	"github.com/golaunch/golaunch/internal/hostname"
	"github.com/golaunch/golaunch/internal/proto"
)

// identify tells the head which host this is.
func (d *daemon) identify(id hostname.Identity) {
	node := ""
	if d.Remote { // a local daemon has only the head's variables
		node = os.Getenv("SLURMD_NODENAME")
	}
	if id != "" {
		d.relay.Send(0, &proto.Identity{ID: id.Digest(d.Pool, node)})
	}
}
