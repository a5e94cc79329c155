package pmix

import (
	"github.com/golaunch/golaunch/internal/hwloc"
	"github.com/golaunch/golaunch/pmi"
)

// A Backend that has these methods too describes the host's hardware.
type topologyBackend interface {
	// Topology yields hwloc's XML, or "" if the rank has to discover it. If the
	// rank is not bound and wants to know its CPUs all the same, it yields those.
	Topology(done func(xml, unboundCPUs string))

	// Locality is for any rank of this host, once Topology has called back.
	Locality(pmi.Rank) hwloc.Locality
}

// withTopology calls done with the pairs that tell the client its host's topology.
// They cannot wait for a get, since libpmix looks for them only in the job data.
func (s *Session) withTopology(done func(pairs message)) {
	b, ok := s.backend.(topologyBackend)
	if !ok {
		done(nil)
		return
	}
	b.Topology(func(xml, unboundCPUs string) {
		var m message
		if xml != "" {
			m = m.pair("pmix.hwlocxml2", stringValue(xml))
		}
		if unboundCPUs != "" {
			own := message{}.one().u32(uint32(s.self.Rank)).pair("pmix.cpuset", stringValue(unboundCPUs))
			m = m.pair("pmix.pblob", bytesValue(own))
		}
		done(m)
	})
}

// locality returns the pairs that say where on this host a rank runs. The first two
// go together: Open MPI 5 takes a rank with a cpuset for bound, and then needs the other.
//
// There are no distances to devices, since encoding v3 has no type for them.
// Open MPI 5 then works them out from the topology.
func (s *Session) locality(r pmi.Rank) message {
	b, ok := s.backend.(topologyBackend)
	if !ok {
		return nil
	}
	l := b.Locality(r)
	if l.CPUs == "" {
		return nil
	}
	return message{}.
		pair("pmix.cpuset", stringValue(l.CPUs)).
		pair("pmix.locstr", stringValue(l.Parts)).
		pair("pmix.pkgrank", u16Value(l.SocketRank))
}
