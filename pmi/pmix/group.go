package pmix

import "github.com/golaunch/golaunch/pmi"

// firstContext keeps the numbers of groups clear of 0, which Open MPI uses for
// its predefined communicators.
const firstContext = 1 << 31

// flagQualifier marks an info that narrows down another.
const flagQualifier = 8

// A gatherer is a Backend whose fences can carry data from each member.
type gatherer interface {
	// Gather is like Fence, and needs a tag.
	Gather(members []pmi.Proc, tag, data string, done func(unique uint32, err error))

	// Gathered returns what p gave to the fence that yielded a number.
	Gathered(unique uint32, p pmi.Proc) (data string, ok bool)
}

// constructGroup serves [string name] LIST(proc) LIST(info), which is how MPI
// Sessions make a communicator. The reply gives the group a context number.
func (s *Session) constructGroup(r *request) {
	name, members := r.one().string(), r.procs()
	// Client 6 ends the list with its committed data, whose types may be unknown.
	rest := r.decoder
	shared, _ := rest.infos().find("pmix.grp.info")
	if !r.hold(1) {
		return
	}
	done := r.afterFence(func(m message, unique uint32) message {
		s.groups[name] = members
		if s.version.atLeast(4, 2, 4) {
			m = m.procs(members)
		}
		if s.version.atLeast(6, 0, 0) {
			m = m.one().u8(1) // a context number follows
		}
		return m.one().u16(typeU64).u64(firstContext + uint64(unique))
	})
	if b, ok := s.backend.(gatherer); ok && shared.kind == typeArray {
		b.Gather(members, "construct "+name, string(shared.item), done)
	} else {
		s.backend.Fence(members, "construct "+name, done)
	}
}

// getGroupInfo serves a get for what a member gave to the construction of the
// group with a context number. Open MPI's UCX layer needs that.
func (s *Session) getGroupInfo(r *request, p pmi.Proc, context uint64) {
	var data string
	if b, ok := s.backend.(gatherer); ok {
		data, _ = b.Gathered(uint32(context-firstContext), p)
	}
	d := decoder{rest: []byte(data)}
	if d.u16() != typeInfo {
		r.answer(statusNotFound)
		return
	}
	qualifier := info{"pmix.grp.ctxid", flagQualifier, sizeValue(context)}
	var pairs message
	for _, i := range repeat(&d, d.size(), maxItems, d.info) {
		pairs = pairs.pair("pmix.qual.val", arrayValue(i, qualifier))
	}
	r.send(statusOK.reply().committed(p, string(pairs)))
}

// destructGroup serves [string name]. Not every release goes on to list the
// members, so the session remembers them.
func (s *Session) destructGroup(r *request) {
	name := r.one().string()
	if r.err != nil {
		return
	}
	members, ok := s.groups[name]
	if !ok {
		r.answer(statusNotFound)
		return
	}
	delete(s.groups, name)
	s.meet(r, members, "destruct "+name, nil)
}
