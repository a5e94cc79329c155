package topology

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/golaunch/golaunch/internal/gpu"
	"github.com/golaunch/golaunch/internal/setting"
)

// A plan is an assignment under way.
type plan struct {
	Request
	host  *Host
	ranks int

	leaf   string  // what one rank occupies: a core or a hardware thread
	target string  // what ranks are bound to; empty if nothing
	homes  [][]int // the CPUs of each unit that ranks are mapped by

	sequence [][]int // the CPUs of each rank, where the request lists them

	homeOf []int       // by rank
	load   map[int]int // ranks bound to each part of the target
	held   map[int]int // and those that do not count against its room
}

func newPlan(h *Host, r Request, ranks int) *plan {
	p := &plan{
		Request: r, host: h, ranks: ranks, leaf: core, target: r.BindTo, homes: h.parts[r.Unit],
		load: make(map[int]int), held: make(map[int]int),
	}
	if r.Threads || r.BindTo == hwthread || r.Unit == hwthread && (r.Width == 0 || r.BindTo != core) {
		p.leaf = hwthread
	}
	switch {
	case r.BindTo == "none" || r.Slots != nil || r.inSequence():
		p.target = ""
	case r.Width > 0:
		p.target = p.leaf
	}
	// Several cores fit in no single one, so core:PE=n means the next n cores.
	narrow := r.Width > 0 && r.PerUnit == 0 && (r.Unit == p.leaf || r.Unit == hwthread)
	if p.homes == nil || narrow {
		p.homes = [][]int{h.cpus}
	} else if r.MapCount > 1 {
		p.homes = joined(p.homes, r.MapCount)
	}
	r.Earlier.count(p)
	for _, cpus := range r.Held {
		for _, part := range h.touching(p.target, cpus) {
			p.held[part]++
		}
	}
	return p
}

// joined returns each run of n parts as one. The runs go round the parts until
// one ends at the last.
func joined(parts [][]int, n int) (runs [][]int) {
	for next := 0; next == 0 || next%len(parts) != 0; next += n {
		var run []int
		for i := range n {
			run = append(run, parts[(next+i)%len(parts)]...)
		}
		runs = append(runs, run)
	}
	return runs
}

// A sharing says which parts of the target a rank may be bound to.
type sharing int

const (
	unusedParts   sharing = iota // those that no rank is bound to
	partsWithRoom                // those that the job has not filled
	allParts
)

// sharings returns those that are allowed, best first.
func (p *plan) sharings() (list []sharing) {
	if p.MapCount > 0 || p.BindCount > 0 {
		return []sharing{allParts}
	}
	if len(p.held) > 0 {
		list = append(list, unusedParts)
	}
	list = append(list, partsWithRoom)
	if p.Overload {
		list = append(list, allParts)
	}
	return list
}

// assignRank places the next rank.
func (p *plan) assignRank(rank int) (Binding, error) {
	// Homes differ in size under a cpuset, so one that is full loses its turn.
	// Only when all are full may one be overloaded.
	for _, s := range p.sharings() {
		first, tries := p.homesToTry(rank, s)
		for i := range tries {
			n := (first + i) % len(p.homes)
			gpus := p.chooseGPUs(rank, p.homes[n])
			binding := Binding{}
			for _, g := range gpus {
				binding.GPUs = append(binding.GPUs, p.host.gpus[g])
			}
			var err error
			binding.CPUs, err = p.chooseCPUs(rank, p.homes[n], binding.GPUs, s)
			if err != nil {
				return Binding{}, err
			}
			if binding.CPUs == nil && p.target != "" {
				continue
			}
			if binding.CPUs == nil && p.CPUSet != "" {
				binding.CPUs = union(p.host.cpus)
			}
			for _, g := range gpus {
				p.Earlier.gpus[g]++
			}
			if p.PerUnit > 0 {
				p.Earlier.passed[p.Group] += i
			}
			p.Earlier.turns[p.Unit], p.homeOf = n+1, append(p.homeOf, n)
			return binding, nil
		}
	}
	return Binding{}, p.noRoom()
}

// homesToTry returns the first home that a rank may have, and how many in a row.
func (p *plan) homesToTry(rank int, s sharing) (first, tries int) {
	if p.PerUnit == 0 {
		return p.Earlier.turns[p.Unit], len(p.homes)
	}
	rank += p.Earlier.ranks[p.Group]
	first = p.Earlier.passed[p.Group] + rank/p.PerUnit
	switch {
	case p.fillsGPUs() || s == allParts:
	case first >= len(p.homes):
		return first, 0
	case s == partsWithRoom && rank%p.PerUnit == 0 && len(p.Earlier.taken) > 0:
		return first, len(p.homes) - first // as in mpirun, past those that earlier programs have filled
	}
	return first, 1
}

// homeByHome returns the ranks' bindings in the order of their homes.
func (p *plan) homeByHome(bindings []Binding) []Binding {
	if p.target == "" && p.GPUs == 0 { // then the homes have chosen nothing
		return bindings
	}
	homes := make([][]Binding, len(p.homes))
	for rank, n := range p.homeOf {
		homes[n] = append(homes[n], bindings[rank])
	}
	return slices.Concat(homes...)
}

// chooseGPUs returns the indices of a rank's GPUs: the least used, and of
// those the ones near its home.
func (p *plan) chooseGPUs(rank int, home []int) []int {
	if p.GPUs == 0 && p.Unit != device && p.BindTo != device {
		return nil
	}
	n := max(p.GPUs, 1)
	order := make([]int, len(p.host.gpus))
	for g := range order {
		order[g] = g
	}
	load := p.Earlier.gpus
	if p.fillsGPUs() {
		if p.Earlier.gpuOrders[p.Group] == nil {
			slices.SortStableFunc(order, func(a, b int) int { return load[a] - load[b] })
			p.Earlier.gpuOrders[p.Group] = order
		}
		return union(p.Earlier.gpuOrders[p.Group][(p.Earlier.ranks[p.Group]+rank)/p.sharers()*n%len(order):][:n])
	}
	far := make([]int, len(order))
	for g, d := range p.host.gpus {
		if len(p.homes) > 1 && !slices.ContainsFunc(home, func(cpu int) bool { return slices.Contains(d.CPUs, cpu) }) {
			far[g] = 1
		}
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Or(load[a]-load[b], far[a]-far[b]) })
	return union(order[:n])
}

// chooseCPUs returns a rank's CPUs and counts them as used. It returns nil if
// the rank is not to be bound, or if home has no room.
func (p *plan) chooseCPUs(rank int, home []int, gpus []gpu.Device, s sharing) ([]int, error) {
	if p.Slots != nil && p.BindTo != "none" {
		cpus, err := p.host.resolve(p.Slots[rank], p.leaf)
		if err != nil {
			return nil, &SlotError{rank, err}
		}
		return cpus, nil
	}
	if p.sequence != nil {
		return p.nextInSequence()
	}
	if p.target == "" {
		return nil, nil
	}
	if p.Unit == device || p.BindTo == device {
		var err error
		home, err = p.host.nearest(gpus)
		if err != nil {
			return nil, err
		}
	}
	if p.target == device {
		key := Format(home)
		if s != allParts && p.Earlier.crowds[key] >= len(p.host.touching(p.leaf, home)) {
			return nil, nil
		}
		p.Earlier.crowds[key]++
		return home, nil
	}

	parts := p.host.touching(p.target, home)
	switch s {
	case unusedParts:
		parts = slices.DeleteFunc(parts, func(part int) bool { return p.users(part) > 0 })
	case partsWithRoom:
		parts = slices.DeleteFunc(parts, p.full)
	case allParts:
	}
	n := max(p.Width, p.BindCount, 1)
	if len(parts) < p.BindCount { // as in Hydra, a rank reaches from its home into the next
		first := p.host.owner[p.target][home[0]]
		parts = nil
		for i := range n {
			parts = append(parts, (first+i)%len(p.host.parts[p.target]))
		}
	}
	if len(parts) < n {
		return nil, nil
	}
	slices.SortStableFunc(parts, func(a, b int) int { return p.users(a) - p.users(b) })
	for _, part := range parts[:n] {
		p.load[part]++
	}
	return p.host.cpusOf(p.target, parts[:n]), nil
}

func (p *plan) users(part int) int { return p.load[part] + p.held[part] }

// full reports whether a part of the target has a rank for each of its leaves.
func (p *plan) full(part int) bool {
	return p.load[part] > 0 && p.load[part] >= len(p.host.touching(p.leaf, p.host.parts[p.target][part]))
}

// nearest returns the allowed CPUs that are near any of gpus.
func (h *Host) nearest(gpus []gpu.Device) ([]int, error) {
	var near []int
	for _, d := range gpus {
		if d.CPUs == nil {
			return nil, h.refuse(fmt.Sprintf("bind near GPU %s, whose nearest CPUs are unknown", d.ID), "map and bind by another unit, or try "+unbound())
		}
		near = union(near, d.CPUs)
	}
	cpus := h.cpusOf(hwthread, h.touching(hwthread, near))
	if len(cpus) == 0 {
		asked := fmt.Sprintf("bind near GPU %s, whose nearest CPUs are %s", gpus[0].ID, Format(gpus[0].CPUs))
		return nil, h.refuse(asked, "allow the job some of those CPUs, or try "+unbound())
	}
	return cpus, nil
}

// noRoom returns the error for a rank that no home has CPUs for.
func (p *plan) noRoom() error {
	asked := fmt.Sprintf("bind %s to %s each", amount(p.ranks, "rank"), amount(max(p.Width, 1), p.target))
	if p.target != p.leaf {
		asked = fmt.Sprintf("bind %s to %ss with a %s for each", amount(p.ranks, "rank"), noun(p.target), noun(p.leaf))
	}
	switch {
	case p.Unit != "" && p.PerUnit > 0:
		asked += fmt.Sprintf(", at %d per %s", p.PerUnit, noun(p.Unit))
	case p.Unit == device || p.Width > 0 && p.BindTo == device:
		asked += ", near their GPUs"
	case p.Width > 1 && len(p.homes) > 1:
		asked += ", within one " + noun(p.Unit)
	}
	if len(p.Earlier.taken) > 0 {
		asked += ", beside the ranks of earlier programs"
	}
	advice := fmt.Sprintf("run fewer ranks there, or try %s or %s", unbound(), setting.BindTo.With(cmp.Or(p.BindTo, p.target)+":overload-allowed"))
	if p.Width > 1 {
		advice = fmt.Sprintf("lower PE=%d, run fewer ranks there with %s, or try %s", p.Width, setting.MapBy.With(fmt.Sprintf("ppr:N:node:PE=%d", p.Width)), unbound())
	}
	return p.host.refuse(asked, advice)
}
