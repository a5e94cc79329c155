package pool

import (
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/golaunch/golaunch/internal/hostlist"
)

// A Self recognises the names of the head's own host. It asks no name server,
// which would delay every launch.
type Self struct {
	Name  string
	addrs func() []net.Addr
}

// NewSelf looks up what the host is called.
func NewSelf() Self {
	name, _ := os.Hostname()
	if hostlist.CheckName(name) != nil {
		name = "localhost"
	}
	return Self{name, sync.OnceValue(func() []net.Addr {
		addrs, _ := net.InterfaceAddrs() // without them, SSH is tried
		return addrs
	})}
}

// Is reports whether h needs no login. Another user or port always does.
func (s Self) Is(h hostlist.Host) bool {
	if h.User != "" || h.Port != 0 {
		return false
	}
	if addr, err := netip.ParseAddr(h.Name); err == nil {
		return slices.ContainsFunc(s.addrs(), func(a net.Addr) bool {
			prefix, err := netip.ParsePrefix(a.String())
			return err == nil && prefix.Addr() == addr
		})
	}
	short, _, _ := strings.Cut(s.Name, ".")
	return strings.EqualFold(h.Name, "localhost") || strings.EqualFold(h.Name, s.Name) || strings.EqualFold(h.Name, short)
}
