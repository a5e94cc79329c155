package pmi

import (
	"strconv"
	"strings"
)

// A topologyBackend yields the path of hwloc's description of the host, or "".
type topologyBackend interface{ TopologyFile(done func(path string)) }

// get looks among the keys that Hydra defines, then among those that ranks have put.
func (s *Session) get(key string, reply func(value string, ok bool)) error {
	switch job := s.self.Job; key {
	case "PMI_process_mapping":
		// An empty mapping is fatal to MPICH 4, but a missing one is not.
		reply(job.Mapping, job.Mapping != "")
	case "universeSize":
		reply(strconv.Itoa(job.Universe), true)
	case "PMI_dead_processes":
		reply("", true) // these clients are never told of deaths
	case "PMI_hwloc_xmlfile":
		b, ok := s.backend.(topologyBackend)
		if !ok {
			reply("", false)
			break
		}
		return s.later(func(end func()) {
			b.TopologyFile(func(path string) {
				end()
				// Clients cannot parse these within a value.
				reply(path, path != "" && !strings.ContainsAny(path, " \n\\;"))
			})
		})
	default:
		reply(s.backend.Get(key))
	}
	return nil
}
