package pmi

import (
	"strconv"
	"strings"
)

// A Backend may have these methods too.
type (
	// TopologyFile yields the path of hwloc's description of the host, or "".
	topologyBackend interface{ TopologyFile(done func(path string)) }

	// Dead returns the job's ranks that are known to have failed.
	deadBackend interface{ Dead() []int }
)

// get looks among the keys that Hydra defines, then among those that ranks have put.
func (s *Session) get(key string, reply func(value string, ok bool)) error {
	switch job := s.self.Job; key {
	case "PMI_process_mapping":
		// An empty mapping is fatal to MPICH 4, but a missing one is not.
		reply(job.Mapping, job.Mapping != "")
	case "universeSize":
		reply(strconv.Itoa(job.Universe), true)
	case "PMI_dead_processes":
		reply(s.dead(), true)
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

// dead lists failed ranks, as many as a value has room for.
func (s *Session) dead() string {
	b, ok := s.backend.(deadBackend)
	if !ok {
		return ""
	}
	var list []byte
	for _, rank := range b.Dead() {
		item := "," + strconv.Itoa(rank)
		if len(list)+len(item) > maxValue {
			break
		}
		list = append(list, item...)
	}
	return strings.TrimPrefix(string(list), ",")
}
