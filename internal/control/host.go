package control

import (
	"strings"

	"github.com/golaunch/golaunch/internal/hostlist"
)

// A Host is a machine that a run may use.
type Host struct {
	hostlist.Host
	Local bool // it is the head's own
}

// A host is what lasts of a Host from one attempt to the next.
type host struct {
	Host
	index  int
	state  hostState
	loss   error // why it is down, leaving or released, if that is a failure
	broken bool  // its connection is being sought again
	ending bool  // its daemon has said so, unasked
	relay  *host // through which its daemon is reached, if any

	listed  bool  // it has a place in the job's host list, as a spare does only while in use
	reached bool  // it has been up
	spareOf *host // whose place it has taken, until it has run a rank

	joining      bool // it has been added to the list, and has yet to run a rank
	waiting      bool // the list names it, and the job has had no place for it
	keepsFiles   bool // its daemon ends with a relay's, and leaves its directory to the next
	endsWhenIdle bool // its last daemon has been told to, which cannot be taken back

	isHead     bool  // it is Local, or has turned out to be the head all the same
	mergedInto *host // if it has turned out to be another name of that

	daemons  int // how many it has had, which tells one from the next
	clearing int // Clear messages that its daemon has yet to answer
}

// A hostTable holds a run's hosts, and keeps counts of their states.
type hostTable struct {
	all    []*host
	named  int // how many of them the caller has named
	byName map[hostlist.Host]*host
	local  *host

	notDown int
	broken  map[*host]bool
	changes int // of any link, between broken and whole
}

func newHostTable(hosts []Host, spares int) hostTable {
	t := hostTable{named: len(hosts), byName: make(map[hostlist.Host]*host), broken: make(map[*host]bool)}
	for i, h := range hosts {
		t.add(h).listed = i < len(hosts)-spares
	}
	return t
}

func (t *hostTable) add(spec Host) *host {
	h := &host{Host: spec, index: len(t.all), state: hostDown, isHead: spec.Local}
	t.all = append(t.all, h)
	if h.Local {
		t.local = h
	}
	t.byName[nameKey(h.Host.Host)] = h
	t.alias(h, h.Name)
	return h
}

// alias makes h known by a bare name, unless another host is.
func (t *hostTable) alias(h *host, name string) {
	if key := nameKey(hostlist.Host{Name: name}); t.byName[key] == nil {
		t.byName[key] = h
	}
}

func nameKey(h hostlist.Host) hostlist.Host {
	return hostlist.Host{Name: strings.ToLower(h.Name), User: h.User, Port: h.Port}
}

func (t *hostTable) move(h *host, next hostState) {
	if h.state == hostDown {
		t.notDown++
	}
	move(&h.state, next, hostTransitions)
	if next == hostDown {
		t.notDown--
		t.setBroken(h, false)
		h.clearing, h.ending, h.relay = 0, false, nil
	}
}

func (t *hostTable) setBroken(h *host, broken bool) {
	if h.broken == broken {
		return
	}
	h.broken = broken
	t.changes++
	if broken {
		t.broken[h] = true
	} else {
		delete(t.broken, h)
	}
}

// connected reports whether messages may reach h. A host that has been released
// can be a relay for some time yet.
func (h *host) connected() bool {
	return h.state == hostUp || h.state == hostLeaving || h.state == hostReleased
}

func (t *hostTable) connected() []*host { return t.where((*host).connected) }

func (t *hostTable) up() []*host { return t.where(func(h *host) bool { return h.state == hostUp }) }

func (t *hostTable) where(match func(*host) bool) []*host { return filter(t.all, match) }

func filter[T any](all []T, match func(T) bool) (found []T) {
	for _, v := range all {
		if match(v) {
			found = append(found, v)
		}
	}
	return found
}

func reachable(hosts []*host) []int { return indexes(filter(hosts, (*host).connected)) }

func indexes(hosts []*host) []int {
	list := make([]int, len(hosts))
	for i, h := range hosts {
		list[i] = h.index
	}
	return list
}

func names(hosts []*host) []string {
	list := make([]string, len(hosts))
	for i, h := range hosts {
		list[i] = h.Name
	}
	return list
}

// connect dials those of the hosts that are down.
func (r *Run) connect(hosts ...*host) {
	hosts = filter(hosts, func(h *host) bool { return h.state == hostDown })
	for _, h := range hosts {
		r.hosts.move(h, hostDialing)
	}
	if len(hosts) > 0 {
		r.do(Connect{indexes(hosts)})
	}
}

// release ends the daemons of those of the hosts that have one, or are getting one.
func (r *Run) release(whenIdle bool, hosts ...*host) {
	hosts = filter(hosts, func(h *host) bool { return h.state != hostDown && h.state != hostDropped })
	for _, h := range hosts {
		if h.state != hostReleased {
			r.hosts.move(h, hostReleased)
		}
	}
	if len(hosts) > 0 {
		r.do(Release{indexes(hosts), whenIdle})
	}
}

// drop gives up on a host that is connected. Its loss arrives as any other does.
func (r *Run) drop(h *host, err error) {
	r.warn("dropping host "+h.Name, "error", err)
	r.hosts.move(h, hostDropped)
	r.do(Drop{h.index, err})
}

// watchLinks returns a function that tells whether a link that the run
// needs has been broken at any time since the function was last called.
func (r *Run) watchLinks() func() bool {
	changes := r.hosts.changes
	return func() bool {
		changed := changes != r.hosts.changes
		changes = r.hosts.changes
		for h := range r.hosts.broken {
			changed = changed || h.listed || r.attempt.uses[h] != nil || r.awaitsResults()
		}
		return changed
	}
}
