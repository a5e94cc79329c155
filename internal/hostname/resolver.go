// Package hostname tells which names are those of one host: by a [Resolver] before
// any login, and by each daemon's [Identity] after it.
//
// An ordinary launch asks no name server. Where one must be asked, the wait is
// bounded, and a name that gets no answer is left for the login to judge.
package hostname

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/golaunch/golaunch/internal/hostlist"
	"github.com/golaunch/golaunch/internal/sshlogin"
)

const (
	// lookupWait is how long a name server may take to answer. One that does
	// not is asked no more.
	lookupWait = 2 * time.Second

	// totalWait ends the look-ups of a Resolver whose server is only slow.
	totalWait = 10 * time.Second
)

// A Resolver serves the planning of one job. It may be used from many goroutines.
type Resolver struct {
	Head string // what this host calls itself
	node string // what Slurm calls it, if Slurm has started this process

	own       func() map[netip.Addr]bool // the addresses of its interfaces
	hostsFile func() map[string][]netip.Addr
	lookup    func(ctx context.Context, network, name string) ([]netip.Addr, error)
	deadline  func() time.Time
	silent    atomic.Bool  // the name server has failed to answer
	guesses   atomic.Int32 // names that were looked up for starting as the head's does
	ssh       *sshlogin.Client
}

// New returns a Resolver, which must be closed. It reads nothing until it has to.
func New() *Resolver {
	name, _ := os.Hostname()
	if hostlist.CheckName(name) != nil {
		name = "localhost"
	}
	return &Resolver{
		Head: name, node: os.Getenv("SLURMD_NODENAME"),
		own: sync.OnceValue(interfaceAddrs), lookup: net.DefaultResolver.LookupNetIP,
		hostsFile: sync.OnceValue(func() map[string][]netip.Addr {
			text, _ := os.ReadFile("/etc/hosts") // it only saves a login
			return parseHostsFile(string(text))
		}),
		deadline: sync.OnceValue(func() time.Time { return time.Now().Add(totalWait) }),
		ssh:      sshlogin.New(sshlogin.Options{Timeout: totalWait}),
	}
}

// Close releases what it has needed to read the ssh config.
func (r *Resolver) Close() {
	_ = r.ssh.Close() // it has no connection
}

func interfaceAddrs() map[netip.Addr]bool {
	own := make(map[netip.Addr]bool)
	addrs, _ := net.InterfaceAddrs() // without them, SSH is tried
	for _, a := range addrs {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil {
			own[prefix.Addr()] = true
		}
	}
	return own
}

// parseHostsFile is needed since package net cannot read that file alone.
func parseHostsFile(text string) map[string][]netip.Addr {
	table := make(map[string][]netip.Addr)
	for line := range strings.Lines(text) {
		line, _, _ = strings.Cut(line, "#")
		words := strings.Fields(line)
		if len(words) < 2 {
			continue
		}
		if addr, err := netip.ParseAddr(words[0]); err == nil {
			for _, name := range words[1:] {
				name = hostlist.Fold(name)
				table[name] = append(table[name], addr.Unmap())
			}
		}
	}
	return table
}

// addrs returns those of a name, or none if they cannot be had in time.
func (r *Resolver) addrs(name string) []netip.Addr {
	if addr, err := netip.ParseAddr(name); err == nil {
		return []netip.Addr{addr.Unmap()}
	}
	if addrs := r.hostsFile()[hostlist.Fold(name)]; addrs != nil || r.silent.Load() {
		return addrs
	}
	ctx, cancel := context.WithTimeout(context.Background(), min(lookupWait, time.Until(r.deadline())))
	defer cancel()
	addrs, err := r.lookup(ctx, "ip", name)
	if e, ok := errors.AsType[net.Error](err); ok && e.Timeout() || ctx.Err() != nil {
		r.silent.Store(true)
	}
	for i, a := range addrs {
		addrs[i] = a.Unmap()
	}
	return addrs
}

// Addrs returns the addresses of a name. For any name of the head that is the
// same one, so that they all match.
func (r *Resolver) Addrs(name string) []netip.Addr {
	if !r.IsHead(hostlist.Host{Name: name}) {
		if addrs := r.addrs(name); !r.allOwn(addrs) {
			return addrs
		}
	}
	return []netip.Addr{netip.IPv6Loopback()}
}

// Redirected reports whether the ssh config keeps a login to a name from simply
// going to its addresses.
func (r *Resolver) Redirected(name string) bool {
	to, direct := r.ssh.Destination(context.Background(), sshlogin.Target{Host: name})
	return !direct || !strings.EqualFold(to, name)
}
