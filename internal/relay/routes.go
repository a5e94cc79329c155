package relay

// routes is the part of the tree that lies below a relay, by host.
type routes map[int]*route

type route struct {
	child  *child // through which the host is reached
	parent *route // nil for the child itself
	below  map[int]bool
}

// to returns the child through which host is reached, or nil.
func (rs routes) to(host int) *child {
	if r := rs[host]; r != nil {
		return r.child
	}
	return nil
}

// add puts a new host behind a known one.
func (rs routes) add(host, parent int) {
	p := rs[parent]
	if p.below == nil {
		p.below = make(map[int]bool)
	}
	p.below[host] = true
	rs[host] = &route{child: p.child, parent: p}
}

// remove forgets a host and all behind it.
func (rs routes) remove(host int) {
	r := rs[host]
	if r == nil {
		return
	}
	delete(rs, host)
	if r.parent != nil {
		delete(r.parent.below, host)
	}
	for below := range r.below {
		rs.remove(below)
	}
}
