package scheduler

import (
	"maps"
	"slices"

	"github.com/golaunch/golaunch/internal/hostlist"
)

// Index finds the job's nodes by their other names too, which srun does not know.
func (j *SlurmJob) Index(names hostlist.Resolver) *hostlist.Index {
	var nodes []hostlist.Host
	for _, name := range slices.Sorted(maps.Values(j.nodes)) {
		nodes = append(nodes, hostlist.Host{Name: name})
	}
	return hostlist.NewIndex(nodes, names)
}
