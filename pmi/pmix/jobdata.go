package pmix

import (
	"strconv"
	"strings"

	"github.com/golaunch/golaunch/internal/jobmap"
	"github.com/golaunch/golaunch/pmi"
)

// A mapper is a Backend that knows where all of a job's ranks run. Of any
// other's jobs, clients learn only about their own host.
type mapper interface {
	// Map returns nil for a job that has ended.
	Map(job string) *jobmap.Map
}

func (s *Session) mapOf(job string) *jobmap.Map {
	if b, ok := s.backend.(mapper); ok {
		return b.Map(job)
	}
	return nil
}

// jobData serves the one request whose reply has no status.
func (s *Session) jobData(r *request) {
	s.withTopology(func(pairs message) { r.send(append(s.describe(s.self.Job), pairs...)) })
}

// describe returns [string name] and the pairs that describe a job, which run
// to the end of their buffer.
func (s *Session) describe(j *pmi.Job) message {
	universe := u32Value(max(j.Universe, j.Size))
	m := message{}.one().string(j.Name).
		pair("pmix.jobid", stringValue(j.Name)).
		pair("pmix.job.size", u32Value(j.Size)).
		pair("pmix.max.size", universe).
		pair("pmix.univ.size", universe).
		pair("pmix.num.nodes", u32Value(j.Hosts)).
		pair("pmix.job.napps", u32Value(j.Apps))
	whole := s.mapOf(j.Name)
	if len(j.Local) > 0 { // an empty list of local peers crashes the client
		m = s.describeLocal(m, j, whole)
	}
	if whole == nil {
		return m
	}
	mapBy := "BYSLOT"
	if whole.Cyclic() {
		mapBy = "BYNODE" // by which Open MPI chooses the ranks that write a file
	}
	m = m.pair("pmix.offset", rankValue(whole.Offset)).pair("pmix.mapby", stringValue(mapBy))
	var sizes, firsts []string
	for i, app := range whole.Apps {
		sizes, firsts = append(sizes, strconv.Itoa(app.Ranks)), append(firsts, strconv.Itoa(app.First))
		m = m.pair("pmix.app.arr", arrayValue(
			info{key: "pmix.appnum", value: u32Value(i)},
			info{key: "pmix.app.size", value: u32Value(app.Ranks)},
			info{key: "pmix.aldr", value: rankValue(app.First)},
			info{key: "pmix.wdir", value: stringValue(app.Dir)},
			info{key: "pmix.app.argv", value: stringValue(strings.Join(app.Args, " "))},
		))
	}
	// Open MPI 5 puts these in MPI_INFO_ENV.
	m = m.pair("OMPI_APP_SIZES", stringValue(strings.Join(sizes, " "))).pair("OMPI_FIRST_RANKS", stringValue(strings.Join(firsts, " ")))
	return m.remote(j, whole)
}

// describeLocal appends the pairs about this host and its ranks.
func (s *Session) describeLocal(m message, j *pmi.Job, whole *jobmap.Map) message {
	if j.TempDir != "" {
		// Otherwise Open MPI makes a folder of its own, and leaves it behind.
		m = m.pair("pmix.tmpdir", stringValue(j.TempDir)).
			pair("pmix.nsdir", stringValue(j.TempDir)).
			pair("pmix.tdir.rmclean", trueValue())
	}
	host, procs := &jobmap.Host{Index: j.HostIndex, Name: j.HostName}, message{}.u16(typeProc).size(len(j.Local))
	for _, r := range j.Local {
		host.Ranks, procs = append(host.Ranks, r.Rank), procs.proc(pmi.Proc{Job: j.Name, Rank: r.Rank})
	}
	m = m.host(host, info{key: "pmix.lprocs", value: value{typeArray, procs}})

	var blob message
	for _, r := range j.Local {
		blob = blob[:0].one().u32(uint32(r.Rank)).place(host, r.Local, r.HostRank, r.App).identity(j, whole, r.Rank)
		m = m.pair("pmix.pblob", bytesValue(append(blob, s.locality(r)...)))
	}
	return m
}

// remote appends the pairs about other hosts and their ranks.
func (m message) remote(j *pmi.Job, whole *jobmap.Map) message {
	if whole.Large() {
		return m
	}
	m = m.maps(whole)
	var blob message
	for i := range whole.Hosts {
		h := &whole.Hosts[i]
		if h.Index == j.HostIndex && len(j.Local) > 0 {
			continue
		}
		m = m.host(h)
		for _, rank := range h.Ranks {
			blob = blob[:0].one().u32(uint32(rank)).remoteRank(j, whole, rank)
			m = m.pair("pmix.pblob", bytesValue(blob))
		}
	}
	return m
}

// host appends the pair that describes a host. Shared memory depends on it, and
// client 3.1 sees these keys only in an array.
func (m message) host(h *jobmap.Host, more ...info) message {
	return m.pair("pmix.node.arr", arrayValue(append([]info{
		{key: "pmix.hname", value: stringValue(h.Name)},
		{key: "pmix.nodeid", value: u32Value(h.Index)},
		{key: "pmix.lpeers", value: stringValue(peers(h))},
		{key: "pmix.local.size", value: u32Value(len(h.Ranks))},
		{key: "pmix.node.size", value: u32Value(len(h.Ranks))},
		{key: "pmix.lldr", value: rankValue(h.Ranks[0])},
	}, more...)...))
}

// maps appends the pairs that list the hosts, and the ranks on each.
func (m message) maps(whole *jobmap.Map) message {
	ranks := make([]string, len(whole.Hosts))
	for i := range whole.Hosts {
		ranks[i] = peers(&whole.Hosts[i])
	}
	names := stringValue(hostNames(whole))
	return m.pair("pmix.nlist", names).pair("pmix.nmap.raw", names).pair("pmix.pmap.raw", stringValue(strings.Join(ranks, ";")))
}

func hostNames(whole *jobmap.Map) string {
	names := make([]string, len(whole.Hosts))
	for i, h := range whole.Hosts {
		names[i] = h.Name
	}
	return strings.Join(names, ",")
}

func peers(h *jobmap.Host) string {
	ranks := make([]string, len(h.Ranks))
	for i, rank := range h.Ranks {
		ranks[i] = strconv.Itoa(rank)
	}
	return strings.Join(ranks, ",")
}

// remoteRank appends the pairs of a rank on another host. Only that host knows
// the rank's number among those of all its jobs, so that among its own job's stands in.
func (m message) remoteRank(j *pmi.Job, whole *jobmap.Map, rank int) message {
	h, local := whole.HostOf(rank)
	return m.place(h, local, local, whole.AppOf(rank)).identity(j, whole, rank)
}

func (m message) place(h *jobmap.Host, local, hostRank, app int) message {
	return m.pair("pmix.lrank", u16Value(local)).
		pair("pmix.nrank", u16Value(hostRank)).
		pair("pmix.appnum", u32Value(app)).
		pair("pmix.hname", stringValue(h.Name)).
		pair("pmix.nodeid", u32Value(h.Index))
}

func (m message) identity(j *pmi.Job, whole *jobmap.Map, rank int) message {
	if whole == nil {
		return m
	}
	m = m.pair("pmix.grank", rankValue(whole.Offset+rank)).
		pair("pmix.apprank", rankValue(rank-whole.Apps[whole.AppOf(rank)].First)).
		pair("pmix.reinc", u32Value(0))
	if j.Parent != "" {
		m = m.pair("pmix.parent", procValue(pmi.Proc{Job: j.Parent, Rank: whole.Spawner}))
	}
	return m
}
