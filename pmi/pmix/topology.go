package pmix

import "github.com/golaunch/golaunch/pmi"

// withTopology calls done with the pairs that tell the client its host's topology.
func (s *Session) withTopology(done func(pairs message)) { done(nil) }

// locality returns the pairs that say where on this host a rank runs.
func (s *Session) locality(pmi.Rank) message { return nil }

// getTopology reports whether a get asks for a key about this host's topology,
// and answers it if so.
func (s *Session) getTopology(*request, pmi.Proc, string) bool { return false }
