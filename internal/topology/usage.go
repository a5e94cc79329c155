package topology

// A Usage is what the ranks of a job have been given on a host so far. It lets
// programs that are mapped and bound in different ways keep off each other's
// CPUs and GPUs.
type Usage struct {
	taken  map[int]int // by CPU, the ranks that have it as a core or thread of their own
	shared map[int]int // and those that have it as part of something larger

	gpus   map[int]int    // ranks given each GPU
	crowds map[string]int // ranks bound to each neighbourhood of GPUs

	// These are by Request.Group.
	ranks     map[int]int   // those that fill units
	passed    map[int]int   // the units that they have found full
	gpuOrders map[int][]int // the GPUs that they fill, the least used first

	turns     map[string]int // by unit, the home that is dealt the next rank
	sequences map[string]int // by list of CPUs, the ranks that have taken from it
}

// NewUsage returns that of a job with no ranks yet.
func NewUsage() *Usage {
	return &Usage{
		taken: make(map[int]int), shared: make(map[int]int), gpus: make(map[int]int), crowds: make(map[string]int),
		ranks: make(map[int]int), passed: make(map[int]int), gpuOrders: make(map[int][]int),
		turns: make(map[string]int), sequences: make(map[string]int),
	}
}

// add records the bindings that a plan has made.
func (u *Usage) add(p *plan, bindings []Binding) {
	if p.PerUnit > 0 {
		u.ranks[p.Group] += len(bindings)
	}
	users := u.shared
	if p.target == p.leaf {
		users = u.taken
	}
	for _, b := range bindings {
		for _, cpu := range b.CPUs {
			users[cpu]++
		}
	}
}

// count starts a plan off with the ranks that its target's parts have already.
func (u *Usage) count(p *plan) {
	most := func(users map[int]int, cpus []int) (n int) {
		for _, cpu := range cpus {
			n = max(n, users[cpu])
		}
		return n
	}
	for part, cpus := range p.host.parts[p.target] {
		for _, leaf := range p.host.touching(p.leaf, cpus) {
			p.load[part] += most(u.taken, p.host.parts[p.leaf][leaf])
		}
		if n := most(u.shared, cpus); n > 0 {
			p.held[part] += n
		}
	}
}
