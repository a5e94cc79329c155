package pmix

import (
	"strconv"
	"strings"

	"github.com/golaunch/golaunch/pmi"
)

// job appends [string name] and the pairs that describe a job, which run to the
// end of their buffer. Only this host and its ranks are described, so that the
// length does not grow with the number of hosts.
func (m message) job(j *pmi.Job) message {
	m = m.one().string(j.Name).
		pair("pmix.job.size", u32Value(j.Size)).
		pair("pmix.max.size", u32Value(j.Size)).
		pair("pmix.univ.size", u32Value(max(j.Universe, j.Size))).
		pair("pmix.num.nodes", u32Value(j.Hosts)).
		pair("pmix.job.napps", u32Value(j.Apps))
	if len(j.Local) == 0 {
		return m // an empty list of local peers crashes the client
	}
	if j.TempDir != "" {
		// Otherwise Open MPI makes a folder of its own, and leaves it behind.
		m = m.pair("pmix.tmpdir", stringValue(j.TempDir)).
			pair("pmix.nsdir", stringValue(j.TempDir)).
			pair("pmix.tdir.rmclean", trueValue())
	}

	// Shared memory depends on these. Client 3.1 sees them only in an array.
	peers := make([]string, len(j.Local))
	for i, r := range j.Local {
		peers[i] = strconv.Itoa(r.Rank)
	}
	hostName, hostIndex := stringValue(j.HostName), u32Value(j.HostIndex)
	m = m.pair("pmix.node.arr", arrayValue(
		info{key: "pmix.hname", value: hostName},
		info{key: "pmix.nodeid", value: hostIndex},
		info{key: "pmix.lpeers", value: stringValue(strings.Join(peers, ","))},
		info{key: "pmix.local.size", value: u32Value(len(peers))},
	))

	var blob message
	for _, r := range j.Local {
		blob = blob[:0].one().u32(uint32(r.Rank)).
			pair("pmix.lrank", u16Value(r.Local)).
			pair("pmix.nrank", u16Value(r.HostRank)).
			pair("pmix.appnum", u32Value(r.App)).
			pair("pmix.hname", hostName).
			pair("pmix.nodeid", hostIndex)
		m = m.pair("pmix.pblob", bytesValue(blob))
	}
	return m
}
