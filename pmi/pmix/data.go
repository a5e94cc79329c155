package pmix

import (
	"iter"
	"slices"
	"strings"

	"github.com/golaunch/golaunch/pmi"
)

// Who may see committed data. What is meant for all arrives in both scopes.
const (
	scopeLocal  = 1
	scopeRemote = 2
)

// Limits on what a reply to a get carries beyond what was asked for.
const (
	maxExtraBytes = 256 << 10
	readAhead     = 64 // ranks of other hosts
)

// commit serves pairs of [u8 scope] [buffer]. Each commit repeats all earlier ones.
func (s *Session) commit(r *request) {
	var local, remote string
	for r.more() {
		scope := r.one().u8()
		r.one().u8() // the buffer type, which the handshake has settled
		switch data := r.bytes(); scope {
		case scopeLocal:
			local = string(data)
		case scopeRemote:
			remote = string(data)
		}
	}
	if r.err == nil {
		r.answer(statusOf(s.backend.Commit(local, remote)))
	}
}

// get serves [string job] [rank] LIST(info) and, from client 3.2 on, [string key].
// The reply holds all of the rank's data, and the client looks for the key.
func (s *Session) get(r *request) {
	p := pmi.Proc{Job: r.one().string(), Rank: r.one().rank()}
	options := r.infos()
	var key string
	if r.more() {
		key = r.one().string()
	}
	if r.err != nil {
		return
	}
	if context, ok := options.find("pmix.grp.ctxid"); ok {
		s.getGroupInfo(r, p, context.number())
		return
	}
	if p.Rank < 0 || strings.HasPrefix(key, "pmix.") {
		s.getReserved(r, p, key, options)
		return
	}
	if data, ok := s.backend.Committed(p); ok {
		r.send(s.dataReply(p, data))
		return
	}
	if options.flag("pmix.immediate") {
		r.answer(statusNotFound)
		return
	}
	if !r.hold(1) {
		return
	}
	s.backend.Fetch(p, func(data string, err error) {
		r.release()
		if err != nil {
			r.answer(statusNotFound)
			return
		}
		r.send(s.dataReply(p, data))
	})
}

// dataReply returns p's data, even if the client has had it, since p may have
// committed again. It adds that of ranks which the client is about to ask for.
// What the job data left out comes too, since errors name a peer's host without asking.
func (s *Session) dataReply(p pmi.Proc, data string) message {
	m := statusOK.reply().committed(p, string(s.leftOut(p))+data)
	s.sent[p] = true
	limit := len(m) + maxExtraBytes
	for rank := range s.likelyNext(p) {
		q := pmi.Proc{Job: p.Job, Rank: rank}
		if s.sent[q] || rank == s.self.Rank {
			continue
		}
		if data, ok := s.backend.Committed(q); ok {
			if len(m)+len(data) > limit {
				break
			}
			m = m.committed(q, string(s.leftOut(q))+data)
			s.sent[q] = true
		}
	}
	return m
}

// likelyNext yields the ranks whose data tends to be wanted after p's.
// Open MPI asks for every rank on its own host, to set up shared memory. Of the
// others it asks for the few that it talks to or, on some networks, for all in order.
func (s *Session) likelyNext(p pmi.Proc) iter.Seq[int] {
	return func(yield func(int) bool) {
		job := s.self.Job
		if p.Job != job.Name {
			return
		}
		_, local := slices.BinarySearchFunc(job.Local, p.Rank, func(r pmi.Rank, rank int) int { return r.Rank - rank })
		if local {
			for _, r := range job.Local {
				if !yield(r.Rank) {
					return
				}
			}
		} else if s.sent[pmi.Proc{Job: p.Job, Rank: p.Rank - 1}] {
			for rank := p.Rank + 1; rank < min(p.Rank+1+readAhead, job.Size); rank++ {
				if !yield(rank) {
					return
				}
			}
		}
	}
}

// committed appends [bytes] that hold [proc] and then data.
func (m message) committed(p pmi.Proc, data string) message {
	owner := message{}.one().proc(p)
	return append(m.one().size(len(owner)+len(data)), owner...).raw(data)
}
