package hostname

import (
	"context"
	"net/netip"
	"slices"
	"strings"

	"github.com/golaunch/golaunch/internal/hostlist"
	"github.com/golaunch/golaunch/internal/sshlogin"
)

// maxGuesses bounds the look-ups for a list such as w.1.example, w.2.example and
// so on, when the head is called w.
const maxGuesses = 4

// IsHead reports whether h is localhost, or the head's own name or address.
// Another user or port always needs a login. It reads no file, and asks nobody.
func (r *Resolver) IsHead(h hostlist.Host) bool {
	if h.User != "" || h.Port != 0 {
		return false
	}
	if addr, err := netip.ParseAddr(h.Name); err == nil {
		return r.own()[addr]
	}
	short, _, _ := strings.Cut(r.Head, ".")
	return strings.EqualFold(h.Name, "localhost") || strings.EqualFold(h.Name, r.Head) || strings.EqualFold(h.Name, short)
}

// IsHeadAlias reports whether h is the head's name with a domain, or another that
// /etc/hosts gives it, and the ssh config does not send it elsewhere. So is
// Slurm's name for it.
//
// People map the names of containers and virtual machines to loopback. Such a name
// is believed only with bySSH, which says that the ssh config has the last word.
func (r *Resolver) IsHeadAlias(h hostlist.Host, bySSH bool) bool {
	if h.User != "" || h.Port != 0 {
		return false
	}
	name := hostlist.Fold(h.Name)
	if name != "" && name == hostlist.Fold(r.node) { // only Slurm need know that name, but the variable may be another node's
		addrs := r.addrs(name)
		return len(addrs) == 0 || r.allOwn(addrs)
	}
	addrs := r.hostsFile()[name]
	if !strings.HasPrefix(name+".", hostlist.Fold(r.Head)+".") {
		if !bySSH && slices.ContainsFunc(addrs, netip.Addr.IsLoopback) {
			return false
		}
	} else if addrs == nil && r.guesses.Add(1) <= maxGuesses {
		addrs = r.addrs(h.Name)
	}
	if !r.allOwn(addrs) {
		return false
	}
	to, direct := r.ssh.Destination(context.Background(), sshlogin.Target{Host: h.Name})
	return direct && (strings.EqualFold(to, h.Name) || r.LeadsToHead(to))
}

// NamesHead is IsHead or IsHeadAlias, for a bare name and any way to log in.
func (r *Resolver) NamesHead(name string) bool {
	h := hostlist.Host{Name: name}
	return r.IsHead(h) || r.IsHeadAlias(h, false)
}

// LeadsToHead reports whether a name has no addresses but the head's. It may ask
// a name server.
func (r *Resolver) LeadsToHead(name string) bool { return r.allOwn(r.addrs(name)) }

// allOwn accepts of the loopback network only what an interface or the head's name
// has, like Debian's 127.0.1.1. The rest may be forwarded to containers.
func (r *Resolver) allOwn(addrs []netip.Addr) bool {
	return len(addrs) > 0 && !slices.ContainsFunc(addrs, func(a netip.Addr) bool {
		return !r.own()[a] && (!a.IsLoopback() || !slices.Contains(r.hostsFile()[hostlist.Fold(r.Head)], a))
	})
}
