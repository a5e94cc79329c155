package pool

import (
	"errors"
	"slices"

	"github.com/golaunch/golaunch/internal/control"
	"github.com/golaunch/golaunch/internal/hostname"
)

// identities holds what each host's last daemon has said of itself. That outlasts
// the daemon, so another name of a lost host is known for what it is.
type identities struct {
	head  string // the digest that a daemon on the head would give
	of    map[*host]string
	hosts map[string][]*host // in the order in which they said so
}

// findNode is like nodeOf, but also knows a node by another name, as a spawn may
// give one. That may take a look-up.
func (p *Pool) findNode(h control.Host) string {
	if node := p.nodeOf(h); node != "" || p.config.Slurm == nil || h.Local || h.User != "" || h.Port != 0 {
		return node
	}
	names := hostname.New()
	defer names.Close()
	node, _ := p.config.Slurm.Index(names).Find(h.Name)
	return node.Name
}

// identify records a daemon's identity, and tells the sessions if another host has it.
func (p *Pool) identify(d *daemon, id string) error {
	if d.identified || id == "" {
		return errors.New("a daemon has exactly one identity")
	}
	d.identified = true
	if p.config.UpWhenIdentified {
		defer p.tellUp(d)
	}
	known, h := &p.identities, d.host
	if known.of == nil {
		known.of, known.hosts = make(map[*host]string), make(map[string][]*host)
	}
	if known.head == "" && !h.Local { // which a launch on the head alone is spared
		known.head = hostname.Identify().Digest(p.config.ID, "")
	}
	if !h.Local && id == known.head {
		p.emit(control.HostIsHead{Host: h.index})
	}
	old := known.of[h]
	if old == id {
		return nil
	}
	// The host has booted again, or the name has moved to another.
	known.hosts[old] = slices.DeleteFunc(known.hosts[old], func(g *host) bool { return g == h })
	if len(known.hosts[old]) == 0 {
		delete(known.hosts, old)
	}
	known.of[h], known.hosts[id] = id, append(known.hosts[id], h)
	if first := known.hosts[id][0]; first != h {
		p.emit(control.SameHost{Host: h.index, Other: first.index})
	}
	return nil
}
