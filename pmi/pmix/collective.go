package pmix

import "github.com/golaunch/golaunch/pmi"

// meet enters a fence, and answers r when it is over.
func (s *Session) meet(r *request, members []pmi.Proc, tag string, finish func(m message, unique uint32) message) {
	if r.hold(1) {
		s.backend.Fence(members, tag, r.afterFence(finish))
	}
}

// afterFence returns the function that answers a request which is held for a
// fence. On success, finish completes the reply, if there is more to it than the status.
func (r *request) afterFence(finish func(m message, unique uint32) message) func(uint32, error) {
	return func(unique uint32, err error) {
		r.release()
		m := statusOf(err).reply()
		if err == nil && finish != nil {
			m = finish(m, unique)
		}
		r.send(m)
	}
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
				m = m.one().bytes(s.describe(job))
			}
		}
		return m
	})
}
