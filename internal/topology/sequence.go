package topology

import (
	"cmp"
	"fmt"

	"github.com/golaunch/golaunch/internal/setting"
	"github.com/golaunch/golaunch/internal/topology/cpulist"
)

// This file binds ranks to CPUs that the request lists, one item for each rank.

// The values of Request.BindTo that go by the kernel's numbers.
const (
	roundRobin = "rr"
	userList   = "user"
)

func (r Request) inSequence() bool {
	return r.Ordered || r.BindTo == roundRobin || r.BindTo == userList
}

// readSequence returns the items, or nil if the request lists none. An ordered
// CPU set has the numbers of the whole host.
func (p *plan) readSequence(whole *Host) (sets [][]int, err error) {
	switch {
	case p.Ordered:
		return whole.listed(p.CPUSet, leafOf(p.ThreadSet))
	case p.BindTo == userList:
		return cpulist.ParseSets(p.UserCPUs)
	case p.BindTo == roundRobin:
		for _, cpu := range union(p.host.cpus) {
			sets = append(sets, []int{cpu})
		}
	}
	return sets, nil
}

// nextInSequence returns the CPUs of the next rank, or nil if it is not bound.
func (p *plan) nextInSequence() ([]int, error) {
	list := cmp.Or(p.UserCPUs, p.CPUSet)
	n := p.Earlier.sequences[list]
	p.Earlier.sequences[list]++
	switch {
	case n < len(p.sequence):
	case p.BindTo == userList:
		return nil, nil
	case p.Ordered && !p.Overload:
		asked := fmt.Sprintf("give more than %s an item each of the CPU list %.80s", amount(n, "rank"), p.CPUSet)
		return nil, p.host.refuse(asked, "list more, run fewer ranks there, or try "+setting.BindTo.With(p.leaf+":overload-allowed"))
	}
	cpus := p.sequence[n%len(p.sequence)]
	for _, cpu := range cpus {
		if _, allowed := p.host.owner[hwthread][cpu]; !allowed {
			return nil, p.host.refuse(fmt.Sprintf("bind to CPU %d of user:%.80s", cpu, p.UserCPUs), "that list has the kernel's numbers; choose from the allowed CPUs")
		}
	}
	return cpus, nil
}
