package rankd

import (
	"errors"
	"net"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/pmi/pmix"
)

// listenPMIx starts the PMIx server, unless it is running.
func (d *daemon) listenPMIx() error {
	if d.pmix != nil {
		return nil
	}
	l, err := pmix.Listen(d.log)
	if err != nil {
		return err
	}
	d.pmix = l
	go func() { // ends when cleanUp closes the listener
		var err error
		for err == nil {
			var fd int
			if fd, err = l.Accept(); err == nil {
				err = d.servePMIx(fd)
			}
		}
		if !errors.Is(err, net.ErrClosed) {
			d.relay.Send(0, &proto.DaemonError{Text: "its daemon cannot accept a rank's PMIx connection: " + err.Error() + "; check ulimit -n"})
		}
	}()
	return nil
}

func (d *daemon) servePMIx(fd int) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	s, err := d.newSocket(fd)
	if err != nil {
		return err
	}
	s.session = pmix.NewSession(func(job string, rank int) pmix.Backend {
		r := d.ranks[d.node.Find(job, rank)]
		if r == nil || r.stderr == nil { // or it has yet to start
			return nil
		}
		s.rank, r.sockets = r, append(r.sockets, s)
		return backend{r.member, d, r}
	}, s)
	return nil
}
