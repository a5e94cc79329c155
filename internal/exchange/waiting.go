package exchange

import "github.com/golaunch/golaunch/internal/proto"

// Waiting returns the ranks of this host that are in a barrier, and the members
// of those barriers. The hub cannot tell, since it hears of a host's part in a
// barrier only when that is complete.
func (n *Node) Waiting() (ranks map[proto.Proc]bool, barriers []proto.Set) {
	ranks = make(map[proto.Proc]bool)
	for _, queue := range n.fences {
		barriers = append(barriers, queue[0].members)
		for _, f := range queue {
			for _, e := range f.entered {
				ranks[e.rank.Proc] = true
			}
		}
	}
	return ranks, barriers
}
