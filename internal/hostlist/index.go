package hostlist

import (
	"iter"
	"net/netip"
	"slices"
	"strings"
	"sync"
)

// A Resolver tells where names lead. Its methods may take a while.
type Resolver interface {
	// NamesHead reports whether a name is the head's, and asks about no other.
	NamesHead(name string) bool

	// Addrs returns nothing if it cannot tell. It is called concurrently.
	Addrs(name string) []netip.Addr

	// Redirected reports whether a login to the name would not go to those.
	Redirected(name string) bool
}

// lookups is how many names are resolved at a time.
const lookups = 32

// noHost stands in an Index for a key that no host has, or that several have.
const noHost = -1

// An Index finds the hosts of a list by any of their names. It is not safe for
// concurrent use.
type Index struct {
	hosts    []Host
	resolver Resolver
	byName   map[string]int // the first of each name
	byLogin  map[Host]int   // and of each name and user, once that is needed

	// These are made when a name is first missing.
	byStart   map[string]int // by each short form
	head      *int
	byAddr    map[netip.Addr]int
	domains   map[string]bool // whether each may be left out of a name
	hasDomain bool            // one of them may, so no other is taken on trust
	found     map[string]int  // the results so far
}

// NewIndex returns an index of hosts. With a nil resolver it goes by spelling alone.
func NewIndex(hosts []Host, resolver Resolver) *Index {
	x := &Index{hosts: hosts, resolver: resolver, byName: make(map[string]int, len(hosts))}
	for i, h := range slices.Backward(hosts) {
		x.byName[Fold(h.Name)] = i
	}
	return x
}

// Fold returns the form in which names are compared.
func Fold(name string) string { return strings.TrimSuffix(strings.ToLower(name), ".") }

// Find returns the host of a name, or else the only one whose name is its long or
// short form, or else the only one that has its address.
func (x *Index) Find(name string) (Host, bool) {
	i, ok := x.byName[Fold(name)]
	if !ok && len(x.hosts) > 0 {
		i = x.findOther(name)
		ok = i != noHost
	}
	if !ok {
		return Host{}, false
	}
	return x.hosts[i], true
}

// FindLogin is like Find, but of several hosts with one name it prefers the user's.
func (x *Index) FindLogin(user, name string) (Host, bool) {
	h, ok := x.Find(name)
	if !ok || user == "" || user == h.User {
		return h, ok
	}
	if x.byLogin == nil {
		x.byLogin = make(map[Host]int)
		for i, h := range slices.Backward(x.hosts) {
			x.byLogin[Host{Name: Fold(h.Name), User: h.User}] = i
		}
	}
	if i, ok := x.byLogin[Host{Name: Fold(h.Name), User: user}]; ok {
		h = x.hosts[i]
	}
	return h, true
}

func (x *Index) findOther(name string) int {
	if x.found == nil {
		x.found, x.domains, x.byStart = make(map[string]int), make(map[string]bool), make(map[string]int)
		for name, i := range x.byName {
			for start := range shortForms(name) {
				claim(x.byStart, start, i)
			}
		}
	}
	i, known := x.found[name]
	if !known {
		i = x.byForm(name)
		if i == noHost && x.resolver != nil {
			i = x.byAddress(name)
		}
		x.found[name] = i
	}
	return i
}

// shortForms yields a name without its last label, without its last two, and so on.
func shortForms(name string) iter.Seq[string] {
	return func(yield func(string) bool) {
		if _, err := netip.ParseAddr(name); err == nil {
			return
		}
		for end := strings.LastIndexByte(name, '.'); end > 0 && yield(name[:end]); {
			end = strings.LastIndexByte(name[:end], '.')
		}
	}
}

func claim[K comparable](index map[K]int, key K, i int) {
	if other, taken := index[key]; taken && other != i {
		i = noHost
	}
	index[key] = i
}

func (x *Index) byForm(name string) int {
	folded := Fold(name)
	if i, ok := x.byStart[folded]; ok {
		return i
	}
	for start := range shortForms(folded) {
		if i, ok := x.byName[start]; ok && x.isDomain(folded[len(start):], name, x.hosts[i].Name) {
			return i
		}
	}
	return noHost
}

// isDomain reports whether the listed names may be written with a domain, since
// another site can have a node1 too. The addresses of one pair decide for all.
// Without those, one domain is taken on trust, so that w.1.example and w.2.example
// are never both w.
func (x *Index) isDomain(domain, long, short string) bool {
	ok, known := x.domains[domain]
	if known {
		return ok
	}
	var ours, theirs []netip.Addr
	if x.resolver != nil {
		ours, theirs = x.resolver.Addrs(short), x.resolver.Addrs(long)
	}
	if len(ours) > 0 && len(theirs) > 0 {
		ok = slices.ContainsFunc(ours, func(a netip.Addr) bool { return slices.Contains(theirs, a) })
	} else {
		ok = !x.hasDomain
	}
	x.domains[domain], x.hasDomain = ok, x.hasDomain || ok
	return ok
}

func (x *Index) byAddress(name string) int {
	if x.resolver.NamesHead(name) {
		return x.findHead()
	}
	addrs := x.resolver.Addrs(name)
	if len(addrs) == 0 {
		return noHost
	}
	if x.byAddr == nil {
		x.resolveAll()
	}
	var matches []int
	for _, a := range addrs {
		if i, ok := x.byAddr[a]; ok && !slices.Contains(matches, i) {
			matches = append(matches, i)
		}
	}
	// A host with a port of its own may be one of several behind its address.
	if len(matches) != 1 || matches[0] == noHost || x.hosts[matches[0]].Port != 0 || x.resolver.Redirected(name) {
		return noHost
	}
	return matches[0]
}

// findHead spares -H localhost the look-up of every node of an allocation.
func (x *Index) findHead() int {
	if x.head == nil {
		i := slices.IndexFunc(x.hosts, func(h Host) bool { return h.User == "" && h.Port == 0 && x.resolver.NamesHead(h.Name) })
		x.head = &i
	}
	return *x.head
}

func (x *Index) resolveAll() {
	addrs := make([][]netip.Addr, len(x.hosts))
	var workers sync.WaitGroup
	for first := range min(lookups, len(x.hosts)) {
		workers.Go(func() {
			for i := first; i < len(x.hosts); i += lookups {
				addrs[i] = x.resolver.Addrs(x.hosts[i].Name)
			}
		})
	}
	workers.Wait()
	x.byAddr = make(map[netip.Addr]int)
	for _, i := range x.byName {
		for _, a := range addrs[i] {
			claim(x.byAddr, a, i)
		}
	}
}
