package pmix

import "github.com/golaunch/golaunch/pmi"

// firstContext keeps the numbers of groups clear of 0, which Open MPI uses for
// its predefined communicators.
const firstContext = 1 << 31

// meet enters a fence, and answers r when it is over. On success, finish
// completes the reply, if there is more to it than the status.
func (s *Session) meet(r *request, members []pmi.Proc, tag string, finish func(m message, unique uint32) message) {
	if !r.hold(1) {
		return
	}
	s.backend.Fence(members, tag, func(unique uint32, err error) {
		r.release()
		m := statusOf(err).reply()
		if err == nil && finish != nil {
			m = finish(m, unique)
		}
		r.send(m)
	})
}

// fence serves LIST(proc) LIST(info), for a fence or a disconnect. The infos can
// ask for data to be collected, but a client that gets none asks for it later.
func (s *Session) fence(r *request, tag string) {
	s.meet(r, r.procs(), tag, nil)
}

// connect serves LIST(proc) LIST(info). The reply describes each job among the
// members that is not the client's own. Without that, Open MPI 5 hangs.
func (s *Session) connect(r *request) {
	members := r.procs()
	s.meet(r, members, "connect", func(m message, _ uint32) message {
		described := map[string]bool{s.self.Job.Name: true}
		for _, p := range members {
			if described[p.Job] {
				continue
			}
			described[p.Job] = true
			if job := s.backend.Job(p.Job); job != nil {
				m = m.one().bytes(message{}.job(job))
			}
		}
		return m
	})
}

// constructGroup serves [string name] LIST(proc) LIST(info), which is how MPI
// Sessions make a communicator. The reply gives the group a context number.
func (s *Session) constructGroup(r *request) {
	name, members := r.one().string(), r.procs()
	s.meet(r, members, "construct "+name, func(m message, unique uint32) message {
		s.groups[name] = members
		if s.version.atLeast(4, 2, 4) {
			m = m.procs(members)
		}
		if s.version.atLeast(6, 0, 0) {
			m = m.one().u8(1) // a context number follows
		}
		return m.one().u16(typeU64).u64(firstContext + uint64(unique))
	})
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
