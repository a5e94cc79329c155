package rankd

import (
	"crypto/rand"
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
	if id == "" { // the host is then like no other
		id = hostname.Identity(rand.Text())
	}
	d.relay.Send(0, &proto.Identity{ID: id.Digest(d.Pool, node)})
}
