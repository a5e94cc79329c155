package launcher

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/golaunch/golaunch/internal/hostlist"
)

// A Host is a machine on which ranks can run.
type Host struct {
	// Name is a host name, an address or an alias from the user's ssh config.
	// The caller's own host needs no SSH, unless User or Port is set.
	Name string

	// User and Port, if set, override the ssh config.
	User string
	Port int

	// Slots is how many ranks the host takes before the next is used.
	// Zero means one.
	Slots int

	// MaxSlots, if set, is the most ranks that the host may be given.
	MaxSlots int
}

// ParseHosts parses a list such as "node1:2,kim@node2,gpu[01-16]:8", where
// the number after a colon is a host's slots. The slots of a repeated host add
// up, and a host with none is left out.
func ParseHosts(list string) ([]Host, error) {
	hosts, _, err := ChooseHosts(list, nil)
	return hosts, err
}

// ChooseHosts parses a list as [ParseHosts] does, and completes its hosts from
// those of a host file or an [Allocation]: each gets its login, its MaxSlots and,
// if the list gives no count, its slots. Hosts that from lacks stay as the list
// has them, and their names are also returned in missing. The command refuses
// those with a host file, and with an allocation it reaches them over SSH.
func ChooseHosts(list string, from []Host) (hosts []Host, missing []string, err error) {
	var l hostlist.List
	if err := l.AddList(list); err != nil {
		return nil, nil, fmt.Errorf("host list %.80q: %w", list, err)
	}
	missing = l.Narrow(internalHosts(from))
	chosen, err := l.Hosts()
	if err != nil {
		return nil, nil, fmt.Errorf("host list %.80q: %w", list, err)
	}
	return publicHosts(chosen), missing, nil
}

// ReadHostFile reads a host file in the form of Open MPI or of MPICH, with
// lines such as "node1 slots=4" or "node1:4".
func ReadHostFile(path string) ([]Host, error) {
	var hosts []hostlist.Host
	err := hostlist.ReadFile("host file", path, func(r io.Reader) (err error) {
		hosts, err = hostlist.Read(r)
		return err
	})
	if err != nil {
		return nil, err
	}
	return publicHosts(hosts), nil
}

// ReadRankFile reads an Open MPI rankfile, with lines such as
// "rank 0=node1 slot=0:0-3", and returns a pin for each rank in order.
// If hosts is not empty, the file may name no others, and +n0 is the first.
func ReadRankFile(path string, hosts []Host) ([]Pin, error) {
	var pins []Pin
	err := hostlist.ReadFile("rankfile", path, func(r io.Reader) error {
		lines, err := hostlist.ReadRanks(r, internalHosts(hosts))
		for _, p := range lines {
			pins = append(pins, Pin{Host: Host(p.Host), CPUs: p.CPUs})
		}
		return err
	})
	return pins, err
}

func internalHosts(hosts []Host) []hostlist.Host {
	list := make([]hostlist.Host, len(hosts))
	for i, h := range hosts {
		list[i] = hostlist.Host(h)
	}
	return list
}

func publicHosts(list []hostlist.Host) []Host {
	hosts := make([]Host, len(list))
	for i, h := range list {
		hosts[i] = Host(h)
	}
	return hosts
}

// uniqueHosts merges the entries that name one host, so that it gets one
// daemon. It also returns the index of the caller's own host, or -1.
func uniqueHosts(given []Host) (hosts []Host, local int, err error) {
	self := newSelf()
	if len(given) == 0 {
		given = []Host{{Name: self.name}}
	}
	var list hostlist.List
	localName := ""
	for _, h := range given {
		if h.Slots < 0 || h.Slots > hostlist.MaxSlots || h.MaxSlots < 0 || h.MaxSlots > 0 && h.MaxSlots < h.Slots {
			return nil, 0, fmt.Errorf("host %s cannot have %d slots and a ceiling of %d", h.Name, h.Slots, h.MaxSlots)
		}
		h.Slots = max(h.Slots, 1)
		if h.User == "" && h.Port == 0 && self.is(h.Name) {
			localName = cmp.Or(localName, h.Name)
			h.Name = localName
		}
		if err := list.Add(hostlist.Host(h)); err != nil {
			return nil, 0, err
		}
	}
	merged, err := list.Hosts()
	hosts = publicHosts(merged)
	return hosts, slices.IndexFunc(hosts, func(h Host) bool { return h.Name == localName && h.User == "" && h.Port == 0 }), err
}

// A self recognises the names of the caller's host. It asks no name server,
// which would delay every launch.
type self struct {
	name  string
	addrs func() []net.Addr
}

func newSelf() self {
	name, _ := os.Hostname()
	if hostlist.CheckName(name) != nil {
		name = "localhost"
	}
	return self{name, sync.OnceValue(func() []net.Addr {
		addrs, _ := net.InterfaceAddrs() // without them, SSH is tried
		return addrs
	})}
}

func (s self) is(name string) bool {
	if addr, err := netip.ParseAddr(name); err == nil {
		return slices.ContainsFunc(s.addrs(), func(a net.Addr) bool {
			prefix, err := netip.ParsePrefix(a.String())
			return err == nil && prefix.Addr() == addr
		})
	}
	short, _, _ := strings.Cut(s.name, ".")
	return strings.EqualFold(name, "localhost") || strings.EqualFold(name, s.name) || strings.EqualFold(name, short)
}
