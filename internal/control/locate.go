package control

import "github.com/golaunch/golaunch/internal/proto"

// Locate returns a rank of the present attempt's first job, and the number of
// its host. It returns nil if there is no such rank, or none has been placed yet.
func (r *Run) Locate(rank int) (k *Rank, host int) {
	if k = r.attempt.rank(proto.Proc{Rank: rank}); k == nil {
		return nil, 0
	}
	return k, k.host.index
}
